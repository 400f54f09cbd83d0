#include "util/detached.h"

#include <fcntl.h>
#include <sys/wait.h>

#include <array>
#include <stdexcept>
#include <system_error>

#include "util/clock.h"
#include "util/counted_texts.h"
#include "util/descriptor.h"
#include "util/files.h"
#include "util/signal_timer.h"

namespace nccl_diag {
namespace {

constexpr int link_number = 3;

[[noreturn]] void detach_and_work(int link, const std::function<void(int)>& work) noexcept {
    setsid();
    dup2(link, link_number);
    closefrom(link_number + 1);
    for (int standard = 0; standard < link_number; ++standard) {
        close(standard);
        open("/dev/null", O_RDWR);
    }
    try {
        work(link_number);
    } catch (...) {
        _exit(1);
    }
    _exit(0);
}

/// The result and the error, of which one is empty.
std::vector<std::string> outcome_of(const std::function<std::string()>& work) try {
    return {work(), ""};
} catch (const std::exception& error) {
    return {"", error.what()};
}

}  // namespace

void start_detached(int link, const std::function<void(int)>& work) {
    const pid_t go_between = fork();
    if (go_between < 0) throw std::system_error(errno, std::generic_category(), "fork");
    if (go_between == 0) {
        if (fork() == 0) detach_and_work(link, work);
        _exit(0);
    }
    while (waitpid(go_between, nullptr, 0) < 0 && errno == EINTR) {
    }
}

std::string run_with_timeout(long seconds, const std::string& what,
                             const std::function<std::string()>& work) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category(), "pipe");
    const Descriptor answer(ends[0]);
    Descriptor other_end(ends[1]);
    start_detached(other_end.get(), [&](int link) {
        SignalTimer end(SIGKILL);
        end.fire_in(seconds);
        write_all(link, counted_texts(outcome_of(work)));
    });
    other_end.reset();

    const double deadline = monotonic_seconds() + static_cast<double>(seconds);
    std::string received;
    std::array<char, 16384> block;
    while (wait_until(answer.get(), POLLIN, deadline)) {
        const ssize_t size = read(answer.get(), block.data(), block.size());
        if (size <= 0) break;
        received.append(block.data(), size);
        const std::vector<std::string> outcome = uncounted_texts(received);
        if (outcome.size() < 2) continue;
        if (!outcome[1].empty()) throw std::runtime_error(outcome[1]);
        return outcome[0];
    }
    throw std::runtime_error(what + " did not answer in " + std::to_string(seconds) + " s");
}

}  // namespace nccl_diag
