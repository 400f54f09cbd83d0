#include "host/child.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <array>
#include <cmath>
#include <csignal>
#include <vector>

#include "util/clock.h"
#include "util/files.h"
#include "util/signal_timer.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

constexpr char draft_mark = 'd';
constexpr char result_mark = 'r';

/// The size comes first, to tell a whole message from part of one.
bool send_to_parent(int pipe, char mark, const std::string& text) {
    return write_all(pipe, mark + std::to_string(text.size()) + "\n") && write_all(pipe, text);
}

/// A child that is stuck in a driver must not hold the job's output or the collector's connection open.
void close_all_but(int kept) {
    for (const std::string& name : folder_entries("/proc/self/fd")) {
        const int fd = std::stoi(name);
        if (fd != kept) close(fd);
    }
    for (int standard = 0; standard < 3; ++standard) {
        open("/dev/null", O_RDWR);
    }
}

[[noreturn]] void work_and_exit(int parent, int pipe, Seconds allowed,
                                const std::function<std::string(const Child::SendDraft&)>& work) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    // Stopped along with its parent, it would keep the thread that it traces stopped too.
    SignalTimer end(SIGKILL);
    end.fire_in(std::lround(allowed) + 1);
    const rlimit no_core{0, 0};
    setrlimit(RLIMIT_CORE, &no_core);
    try {
        close_all_but(pipe);
        const std::string result =
            work([pipe](const std::string& draft) { send_to_parent(pipe, draft_mark, draft); });
        _exit(send_to_parent(pipe, result_mark, result) ? 0 : 1);
    } catch (...) {
        _exit(1);
    }
}

/// Never waits: a killed child may take any time to go.
void reap_eventually(int pid) {
    static std::vector<int> killed;
    killed.push_back(pid);
    std::erase_if(killed, [](int child) { return waitpid(child, nullptr, WNOHANG) != 0; });
}

}  // namespace

Child::Child(Seconds allowed, const std::function<std::string()>& work)
    : Child(allowed, [&](const SendDraft& /*unused*/) { return work(); }) {}

Child::Child(Seconds allowed, const std::function<std::string(const SendDraft&)>& work)
    : deadline_(monotonic_seconds() + allowed) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) return;
    pipe_.reset(ends[0]);
    const Descriptor write_end(ends[1]);
    fcntl(pipe_.get(), F_SETFL, O_NONBLOCK);
    const int parent = getpid();
    pid_ = fork();
    if (pid_ == 0) work_and_exit(parent, write_end.get(), allowed, work);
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
        (received_.front() == result_mark ? result_ : draft_) = received_.substr(header + 1, size);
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
    if (!result_ && size != 0 && monotonic_seconds() < deadline_) return false;
    if (pid_ > 0) kill(pid_, SIGKILL);
    pipe_.reset();
    return true;
}

void Child::wait() {
    while (!finished()) {
        wait_until(pipe_.get(), POLLIN, deadline_);
    }
}

}  // namespace nccl_diag
