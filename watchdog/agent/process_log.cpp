#include "agent/process_log.h"

#include "host/containers.h"
#include "host/processes.h"
#include "util/files.h"
#include "util/host_name.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

constexpr std::size_t tail_lines = 20;
constexpr std::size_t tail_width = 400;
constexpr std::size_t max_line = 4000;

const std::string& short_host_name() {
    static const std::string name = this_host_name().substr(0, this_host_name().find('.'));
    return name;
}

}  // namespace

ProcessLog::ProcessLog(int pid) : pid_(pid), inner_pid_(ProcessTable().inner_pid(pid)) {}

std::string ProcessLog::expanded(const std::string& pattern) const {
    std::string path = container_root(pid_);
    if (!pattern.starts_with('/')) path += link_target(ProcessTable().path(pid_, "cwd")) + "/";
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
            // Before our process has written, it may be an earlier run's. After, they overwrite each other.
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
