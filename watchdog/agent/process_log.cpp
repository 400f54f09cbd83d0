#include "agent/process_log.h"

#include "host/containers.h"
#include "host/processes.h"
#include "host/text.h"
#include "posix/files.h"
#include "posix/host_name.h"

namespace nccl_diag {
namespace {

/// The launcher's spelling. Any other was assigned by the job.
constexpr std::string_view our_level = "iNfO";
constexpr std::size_t tail_lines = 20;
constexpr std::size_t tail_width = 400;
constexpr std::size_t most_unwritten = 64 << 10;

const std::string& short_host_name() {
    static const std::string name = this_host_name().substr(0, this_host_name().find('.'));
    return name;
}

}  // namespace

bool is_log_in(const std::string& folder, const std::string& pattern) {
    return !folder.empty() && pattern.ends_with(folder.substr(folder.rfind('/') + 1) + "/%p.log");
}

ProcessLog::ProcessLog(const AgentOptions& options, int pid)
    : folder_(options.log_dir),
      pid_(pid),
      inner_pid_(ProcessTable().inner_pid(pid)),
      relay_(options.user_level) {}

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

void ProcessLog::configure(const LogSettings& settings) {
    const bool same_file = settings_ && settings_->file == settings.file;
    settings_ = settings;
    if (same_file) return;
    const bool owned = settings.file.empty() || is_log_in(folder_, settings.file);
    const std::string path = owned ? folder_ + "/" + own_file_name() : expanded(settings.file);
    if (owned && folder_.empty()) {
        file_.reset();
    } else if (!file_ || file_->path() != path) {
        file_.emplace(path, owned);
        own_line_seen_ = false;
    }
}

bool ProcessLog::held_up() const {
    return relay_.unwritten() > most_unwritten;
}

void ProcessLog::read() {
    if (!file_ || !settings_) return;
    if (file_->behind() || held_up()) {
        const off_t lost = file_->skip_backlog();
        if (lost > 0 && file_->owned()) relay_.note_gap(lost, settings_->level != our_level);
    }
    if (lines_.empty() && !held_up()) lines_ = file_->read_lines();
}

bool ProcessLog::is_own(const NcclLine& line) const {
    return line.level == NcclLine::Level::version ||
           (line.pid == inner_pid_ && line.host == short_host_name());
}

bool ProcessLog::absorb(Process& process, Moment now) {
    const std::vector<std::string> lines = std::exchange(lines_, {});
    if (!lines.empty() && tail_.empty() && !folder_.empty()) {
        // Left by the entry program, since an image may set a level of its own.
        if (const auto level = read_plain_file(folder_ + "/level.log", 64)) relay_.set_user_level(*level);
    }
    for (const std::string& text : lines) {
        if (!file_ || !settings_) break;
        const auto line = parse_nccl_line(text);
        if (file_->owned()) {
            relay_.add(text, line, process, !settings_->level.empty() && settings_->level != our_level);
        } else if (line && !is_own(*line)) {
            // Before our process has written, it may be an earlier run's. After, they overwrite each other.
            if (own_line_seen_ && settings_->file.find("%p") == std::string::npos) file_.reset();
            continue;
        } else if (!line && !own_line_seen_) {
            continue;
        }
        if (line) {
            own_line_seen_ |= line->pid != 0;
            absorb_nccl_line(process, *line, now);
        }
        if (text.empty()) continue;
        if (tail_.size() == tail_lines) tail_.pop_front();
        tail_.push_back(text.substr(0, tail_width));
    }
    relay_.flush(process);
    return !lines.empty();
}

void ProcessLog::close() {
    if (file_ && file_->owned()) unlink(file_->path().c_str());
    file_.reset();
    relay_ = LogRelay("");
    tail_ = {};
}

}  // namespace nccl_diag
