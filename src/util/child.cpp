#include "util/child.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <array>
#include <cmath>
#include <system_error>

#include "util/clock.h"
#include "util/files.h"
#include "util/signal_timer.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

constexpr char draft_mark = 'd', result_mark = 'r', error_mark = 'e';

/// The size comes first, so that the parent can distinguish a whole message from part of one.
void send_to_parent(int pipe, char mark, const std::string& text) {
    if (write_all(pipe, mark + std::to_string(text.size()) + "\n")) write_all(pipe, text);
}

/// Closes every descriptor but `link` first: a process that is stuck in a driver must not hold the job's
/// output or the collector's connection open.
[[noreturn]] void work_and_exit(int link, const std::function<void(int)>& work) noexcept {
    constexpr int link_number = 3;
    dup2(link, link_number);
    fcntl(link_number, F_SETFD, FD_CLOEXEC);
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

/// Never waits: a killed child may take any time to go.
void reap_eventually(int pid) {
    static std::vector<int> killed;
    killed.push_back(pid);
    std::erase_if(killed, [](int child) { return waitpid(child, nullptr, WNOHANG) != 0; });
}

}  // namespace

Child::Child(double timeout, const std::function<std::string()>& work, Mode mode)
    : Child(
          timeout, [&](const SendDraft& /*unused*/) { return work(); }, mode) {}

Child::Child(double timeout, const std::function<std::string(const SendDraft&)>& work, Mode mode)
    : deadline_(monotonic_seconds() + timeout) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) {
        error_ = std::string("pipe: ") + std::strerror(errno);
        return;
    }
    pipe_.reset(ends[0]);
    const Descriptor write_end(ends[1]);
    fcntl(pipe_.get(), F_SETFL, O_NONBLOCK);
    const auto answer = [&](int pipe) {
        // The process keeps its own deadline too: if it were stopped along with its parent, it would keep a
        // thread that it traces stopped.
        SignalTimer end(SIGKILL);
        end.fire_in(std::lround(timeout) + (mode == Mode::attached ? 1 : 0));
        const rlimit no_core{0, 0};
        setrlimit(RLIMIT_CORE, &no_core);
        try {
            const SendDraft send = [pipe](const std::string& draft) {
                send_to_parent(pipe, draft_mark, draft);
            };
            send_to_parent(pipe, result_mark, work(send));
        } catch (const std::exception& error) {
            send_to_parent(pipe, error_mark, error.what());
        }
    };
    if (mode == Mode::detached) {
        start_detached(write_end.get(), answer);
        return;
    }
    const int parent = getpid();
    pid_ = fork();
    if (pid_ == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != parent) _exit(1);
        work_and_exit(write_end.get(), answer);
    }
}

Child::~Child() {
    if (pid_ <= 0) return;
    kill(pid_, SIGKILL);
    reap_eventually(pid_);
}

void Child::take_messages() {
    for (std::size_t header = 0; (header = received_.find('\n')) != std::string::npos;) {
        const std::size_t size = leading_number(std::string_view(received_).substr(1)).value_or(0);
        if (received_.size() - header - 1 < size) return;
        const char mark = received_.front();
        (mark == result_mark  ? result_
         : mark == error_mark ? error_
                              : draft_) = received_.substr(header + 1, size);
        received_.erase(0, header + 1 + size);
    }
}

bool Child::finished() {
    if (!pipe_) return true;
    std::array<char, 16384> block;
    ssize_t size = 0;
    while ((size = read(pipe_.get(), block.data(), block.size())) > 0) {
        received_.append(block.data(), size);
    }
    take_messages();
    if (!result_ && !error_ && size != 0 && monotonic_seconds() < deadline_) return false;
    if (pid_ > 0) kill(pid_, SIGKILL);
    pipe_.reset();
    return true;
}

const std::optional<std::string>& Child::wait() {
    while (!finished()) {
        wait_until(pipe_.get(), POLLIN, deadline_);
    }
    return result_;
}

std::string run_with_timeout(long seconds, const std::string& what,
                             const std::function<std::string()>& work) {
    Child child(static_cast<double>(seconds), work, Child::Mode::detached);
    if (const auto& result = child.wait()) return *result;
    throw std::runtime_error(
        child.error().value_or(what + " did not answer in " + std::to_string(seconds) + " s"));
}

void start_detached(int link, const std::function<void(int)>& work) {
    const pid_t intermediate = fork();
    if (intermediate < 0) throw std::system_error(errno, std::generic_category(), "fork");
    if (intermediate == 0) {
        if (fork() != 0) _exit(0);
        setsid();
        work_and_exit(link, work);
    }
    while (waitpid(intermediate, nullptr, 0) < 0 && errno == EINTR) {
    }
}

}  // namespace nccl_diag
