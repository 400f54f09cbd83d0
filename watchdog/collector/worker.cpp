#include "collector/worker.h"

#include <system_error>
#include <thread>

namespace nccl_diag {

std::shared_future<void> Worker::post(std::function<void()> job) {
    const auto done = std::make_shared<std::promise<void>>();
    const auto run = [before = last_, job = std::move(job), done] {
        if (before.valid()) before.wait();
        job();
        done->set_value();
    };
    last_ = done->get_future().share();
    try {
        std::thread(run).detach();
    } catch (const std::system_error&) {
        run();  // Login nodes limit a user's threads.
    }
    return last_;
}

bool Worker::drain(Seconds limit) const {
    return is_done_within(last_, limit);
}

bool is_done_within(const std::shared_future<void>& job, Seconds limit) {
    return !job.valid() || job.wait_for(std::chrono::duration<double>(limit)) == std::future_status::ready;
}

}  // namespace nccl_diag
