#include "agent/process_log.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

#include "host/containers.h"
#include "host/processes.h"
#include "util/files.h"
#include "util/host_name.h"

namespace nccl_diag {
namespace {

constexpr off_t max_backlog = 32 << 20;
constexpr std::size_t overlap = 64;

constexpr std::size_t tail_lines = 20;
constexpr std::size_t tail_width = 400;
constexpr std::size_t max_line = 4000;

const std::string& short_host_name() {
    static const std::string name = this_host_name().substr(0, this_host_name().find('.'));
    return name;
}

}  // namespace

off_t LogFile::size() const {
    struct stat found {};
    return file_ && fstat(file_.get(), &found) == 0 ? found.st_size : 0;
}

LogPiece LogFile::read() {
    // Opening a FIFO or a device would already disturb its writer.
    if (struct stat found{}; !file_ && stat(path_.c_str(), &found) == 0 && S_ISREG(found.st_mode))
        file_.reset(open(path_.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    if (!file_) return {};
    const off_t unread = size() - offset_;
    if (unread == 0) return {};
    const auto go_on_from = [&](off_t offset) {
        offset_ = offset;
        last_bytes_.clear();
        return LogPiece{.after_gap = true, .more = true};
    };
    if (unread > max_backlog) return go_on_from(offset_ + unread);
    std::string bytes(last_bytes_.size() + std::clamp<off_t>(unread, 0, max_log_piece), '\0');
    const ssize_t got =
        pread(file_.get(), bytes.data(), bytes.size(), offset_ - static_cast<off_t>(last_bytes_.size()));
    if (got < 0) return {};
    bytes.resize(got);
    if (unread < 0 || !bytes.starts_with(last_bytes_)) return go_on_from(0);
    LogPiece piece{.bytes = bytes.substr(last_bytes_.size()),
                   .more = unread > static_cast<off_t>(max_log_piece)};
    offset_ += std::ssize(piece.bytes);
    last_bytes_ = bytes.substr(bytes.size() - std::min(bytes.size(), overlap));
    return piece;
}

ProcessLog::ProcessLog(int pid) : pid_(pid), inner_pid_(ProcessTable().inner_pid(pid)) {}

std::string ProcessLog::expanded(const std::string& pattern) const {
    std::string path = container_root(pid_);
    // A process that has gone has no working folder, and the agent's is the one in which the task began.
    const std::string folder = link_target(ProcessTable().path(pid_, "cwd"));
    if (!pattern.starts_with('/')) path += (folder.empty() ? "." : folder) + "/";
    for (std::size_t at = 0; at < pattern.size(); ++at) {
        const char code = pattern[at] == '%' ? pattern[at + 1] : '\0';
        if (code == 'h') {
            path += short_host_name();
        } else if (code == 'p') {
            path += std::to_string(inner_pid_);
        } else {
            path += pattern[at];
        }
        if (code == 'h' || code == 'p' || code == '%') ++at;
    }
    return path;
}

void ProcessLog::follow(const std::string& pattern) {
    if (copied_ || std::exchange(pattern_, pattern) == pattern) return;
    file_.reset();
    if (!pattern.empty()) file_.emplace(expanded(pattern));
    own_line_seen_ = behind_ = false;
}

void ProcessLog::take_copy(LogPiece piece) {
    if (!copied_ && piece.bytes.empty()) return;
    if (!std::exchange(copied_, true)) {
        file_.reset();
        lines_.clear();
        piece.after_gap = true;
    }
    add(piece);
}

void ProcessLog::read_file() {
    if (file_) add(file_->read());
}

void ProcessLog::add(const LogPiece& piece) {
    behind_ = piece.more;
    if (piece.after_gap) partial_line_.clear();
    for (std::string_view rest = piece.bytes;;) {
        const std::size_t end = rest.find('\n');
        partial_line_ += rest.substr(0, std::min(end, max_line - partial_line_.size()));
        if (end == std::string_view::npos) return;
        lines_.push_back(std::exchange(partial_line_, {}));
        rest.remove_prefix(end + 1);
    }
}

bool ProcessLog::is_own(const NcclLine& line) const {
    return line.level == NcclLine::Level::version ||
           (line.pid == inner_pid_ && line.host == short_host_name());
}

bool ProcessLog::absorb(Process& process, Moment now) {
    const std::vector<std::string> lines = std::exchange(lines_, {});
    for (const std::string& text : lines) {
        const auto line = parse_nccl_line(text);
        if (!copied_ && (line ? !is_own(*line) : !own_line_seen_)) {
            // Another process's line. Until ours has written, it may be left from an earlier run. After that,
            // the processes share the file and overwrite each other, so it is no longer read.
            if (!own_line_seen_ || pattern_.find("%p") != std::string::npos) continue;
            file_.reset();
            behind_ = false;
            break;
        }
        if (line) {
            own_line_seen_ |= line->pid != 0;
            absorb_nccl_line(process, *line, now);
        }
        if (text.empty()) continue;
        if (tail_.size() == tail_lines) tail_.pop_front();
        tail_.push_back(text.substr(0, tail_width));
    }
    return !lines.empty();
}

void ProcessLog::close() {
    file_.reset();
    behind_ = false;
    tail_ = {};
}

}  // namespace nccl_diag
