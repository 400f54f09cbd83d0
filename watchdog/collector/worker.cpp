#include "collector/worker.h"

#include <deque>
#include <mutex>
#include <system_error>
#include <thread>

#include "util/signal_timer.h"

namespace nccl_diag {

struct Worker::Queue {
    struct Entry {
        std::function<void()> job;
        std::promise<void> done;
    };

    std::mutex mutex;
    std::deque<Entry> entries;
    bool has_thread = false;

    void work_until_empty() {
        for (;;) {
            std::unique_lock lock(mutex);
            has_thread = !entries.empty();
            if (!has_thread) return;
            Entry entry = std::move(entries.front());
            entries.pop_front();
            lock.unlock();
            entry.job();
            entry.done.set_value();
        }
    }
};

bool Worker::enqueue(const std::function<void()>& job) {
    if (!queue_) queue_ = std::make_shared<Queue>();
    const std::lock_guard lock(queue_->mutex);
    try {
        if (!queue_->has_thread) std::thread([queue = queue_] { queue->work_until_empty(); }).detach();
    } catch (const std::system_error&) {
        return false;  // Login nodes limit a user's threads.
    }
    queue_->has_thread = true;
    last_ = queue_->entries.emplace_back(Queue::Entry{job}).done.get_future().share();
    return true;
}

std::shared_future<void> Worker::post(const std::function<void()>& job, long inline_timeout) {
    if (enqueue(job)) return last_;
    SignalTimer end(SIGKILL);
    end.fire_in(inline_timeout);
    job();
    return {};
}

std::shared_future<void> Worker::post_optional(const std::function<void()>& job) {
    return enqueue(job) ? last_ : std::shared_future<void>();
}

bool Worker::drain(Seconds timeout) const {
    return is_done_within(last_, timeout);
}

bool is_done_within(const std::shared_future<void>& job, Seconds timeout) {
    return !job.valid() || job.wait_for(std::chrono::duration<double>(timeout)) == std::future_status::ready;
}

}  // namespace nccl_diag
