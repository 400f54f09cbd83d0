#include "debug_log/debug_log.h"

#include <fcntl.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <array>
#include <mutex>

#include "util/child.h"
#include "util/descriptor.h"
#include "util/files.h"
#include "util/host_name.h"
#include "util/signal_timer.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

constexpr long write_timeout = 60;
constexpr std::size_t max_log_line = 2048;

/// Hands each line to the process that writes the file. If that has fallen behind, the line is dropped.
class SocketSink : public spdlog::sinks::base_sink<std::mutex> {
  public:
    explicit SocketSink(Descriptor socket) : socket_(std::move(socket)) {}

  private:
    void sink_it_(const spdlog::details::log_msg& message) override {
        spdlog::memory_buf_t line;
        formatter_->format(message, line);
        std::string text = dropped_ == 0 ? "" : fmt::format("({} lines dropped)\n", dropped_);
        text.append(line.data(), line.size());
        dropped_ =
            send(socket_.get(), text.data(), text.size(), MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? dropped_ + 1 : 0;
    }
    void flush_() override {}

    Descriptor socket_;
    std::size_t dropped_ = 0;
};

/// Null while the log is off. It is never freed, since a detached thread may log while the process exits.
spdlog::logger* debug_logger = nullptr;

/// Runs in a process of its own, because the folder may hang. It ends when the logging process has gone.
void copy_to_file(int socket, const std::string& folder, const std::string& name) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, nullptr);
    prctl(PR_SET_NAME, "nccl-diag-log");
    SignalTimer deadline(SIGKILL);
    deadline.fire_in(write_timeout);
    mkdir(folder.c_str(), 0700);
    const Descriptor file(open((folder + "/" + name).c_str(), O_WRONLY | O_CREAT | O_EXCL, 0600));
    std::array<char, 2 * max_log_line> line{};
    for (bool written = static_cast<bool>(file); written;) {
        deadline.fire_in(0);
        const ssize_t size = recv(socket, line.data(), line.size(), 0);
        deadline.fire_in(write_timeout);
        written = size > 0 && write_all(file.get(), {line.data(), static_cast<std::size_t>(size)});
    }
}

}  // namespace

void start_debug_log(std::string_view program) try {
    const char* folder = std::getenv("NCCL_DIAG_LOG");
    std::array<int, 2> ends{};
    if (folder == nullptr || *folder == '\0' ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
        return;
    const auto sink = std::make_shared<SocketSink>(Descriptor(ends[0]));
    const Descriptor writers_end(ends[1]);
    const std::string name =
        fmt::format("{}.{}.{}.{}.log", program, this_host_name(), std::time(nullptr), getpid());
    start_detached(writers_end.get(), [&](int socket) { copy_to_file(socket, folder, name); });
    debug_logger = new spdlog::logger("", sink);
    debug_logger->set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %v", spdlog::pattern_time_type::utc);
} catch (const std::system_error&) {
    return;  // The user may start no more processes.
}

void write_debug_log(fmt::string_view format, fmt::format_args values) {
    if (debug_logger != nullptr)
        debug_logger->info(printable(fmt::vformat(format, values).substr(0, max_log_line)));
}

}  // namespace nccl_diag
