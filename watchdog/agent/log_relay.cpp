#include "agent/log_relay.h"

#include <fmt/core.h>
#include <strings.h>
#include <sys/time.h>

#include <algorithm>
#include <climits>
#include <csignal>

#include "host/text.h"
#include "posix/clock.h"

namespace nccl_diag {
namespace {

/// Interrupts a write that blocks. O_NONBLOCK is not ours to set: the job shares the open file.
class WriteAlarm {
  public:
    WriteAlarm() {
        struct sigaction interrupt {};
        interrupt.sa_handler = [](int) {};
        sigaction(SIGALRM, &interrupt, nullptr);
        sigset_t alarm;
        sigemptyset(&alarm);
        sigaddset(&alarm, SIGALRM);
        sigprocmask(SIG_UNBLOCK, &alarm, &mask_);
        const itimerval soon{{0, 50'000}, {0, 50'000}};
        setitimer(ITIMER_REAL, &soon, nullptr);
    }
    WriteAlarm(const WriteAlarm&) = delete;
    WriteAlarm& operator=(const WriteAlarm&) = delete;
    ~WriteAlarm() {
        const itimerval never{};
        setitimer(ITIMER_REAL, &never, nullptr);
        sigprocmask(SIG_SETMASK, &mask_, nullptr);
    }

  private:
    sigset_t mask_{};
};

/// Before 2.22, NCCL prints its version on stdout even when its log goes elsewhere.
bool is_version_to_pass_on(std::string_view message) {
    if (!message.starts_with("NCCL version ") && !message.starts_with("RCCL version ")) return false;
    const auto numbers =
        pieces_of(message.substr(std::min(message.find_first_of("123456789"), message.size())), ".");
    return numbers.size() > 1 && (numbers[0] != "2" || leading_number(numbers[1]) >= 22U);
}

}  // namespace

LogRelay::LogRelay(const std::string& user_level) {
    set_user_level(user_level);
}

void LogRelay::set_user_level(const std::string& user_level) {
    level_ = Level::none;
    const auto is = [&](const char* name) { return strcasecmp(user_level.c_str(), name) == 0; };
    if (is("VERSION")) level_ = Level::version;
    if (is("WARN")) level_ = Level::warn;
    if (is("INFO") || is("ABORT") || is("TRACE")) level_ = Level::all;
}

void LogRelay::add(std::string_view text, const std::optional<NcclLine>& line, const Process& process,
                   bool everything) {
    if (everything || level_ == Level::all) {
        unwritten_.append(text).push_back('\n');
        return;
    }
    if (level_ == Level::none) return;
    if (line) in_warning_ = line->level == NcclLine::Level::warn;
    if (line && !in_warning_ && is_version_to_pass_on(line->message)) version_ = line->message;
    release_version(process);
    if (level_ != Level::warn || !in_warning_ || text.empty()) return;
    unwritten_.append(line ? "\n" : "").append(text).push_back('\n');
}

/// Below INFO, only a process that is rank 0 of a new communicator prints the version.
void LogRelay::release_version(const Process& process) {
    const auto leads = [](const Communicator& communicator) {
        return communicator.rank == 0 && communicator.origin != Origin::split &&
               communicator.origin != Origin::shrink;
    };
    if (version_.empty() || std::ranges::none_of(process.communicators, leads)) return;
    unwritten_.append(std::exchange(version_, {})).push_back('\n');
}

void LogRelay::note_gap(long bytes, bool everything) {
    if (!everything && level_ != Level::all) return;
    unwritten_ += fmt::format(
        "nccl-diag: {} bytes of NCCL's log came faster than stdout took them, and are lost. "
        "Set NCCL_DEBUG_FILE to keep them all.\n",
        bytes);
}

void LogRelay::flush(const Process& process) {
    release_version(process);
    if (unwritten_.empty()) return;
    const int fd = output_ ? output_.get() : STDOUT_FILENO;
    const WriteAlarm alarm;
    const double deadline = monotonic_seconds() + 0.01;
    std::string_view rest = unwritten_;
    while (!rest.empty() && monotonic_seconds() < deadline && wait_until(fd, POLLOUT, deadline)) {
        // A pipe takes this much in one piece, so the job's own output never lands inside a line.
        const ssize_t written =
            write(fd, rest.data(), std::min(rest.rfind('\n', PIPE_BUF - 1), std::size_t{PIPE_BUF - 1}) + 1);
        if (written < 0 && errno != EINTR && errno != EAGAIN) rest = {};
        if (written <= 0) break;
        rest.remove_prefix(written);
    }
    unwritten_ = std::string(rest);
}

}  // namespace nccl_diag
