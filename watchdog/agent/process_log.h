#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "agent/log_file.h"
#include "agent/log_relay.h"
#include "agent/options.h"

namespace nccl_diag {

/// NCCL_DEBUG and NCCL_DEBUG_FILE.
struct LogSettings {
    std::string level;
    std::string file;

    bool operator==(const LogSettings&) const = default;
};

/// Whether this NCCL_DEBUG_FILE is ours. In a container the folder may have another place, but keeps its
/// name.
bool is_log_in(const std::string& folder, const std::string& pattern);

/// One process's NCCL log, wherever it is: turned into evidence and, if we redirected it, passed on.
class ProcessLog {
  public:
    ProcessLog(const AgentOptions& options, int pid);

    /// Follows the file that these settings put in effect.
    void configure(const LogSettings& settings);
    void write_to(Descriptor output) { relay_.write_to(std::move(output)); }

    /// Reading and absorbing are apart so that the ledger can be refreshed between them.
    void read();
    /// True if there were lines.
    bool absorb(Process& process, Moment now);

    /// There is more to read, or to pass on.
    bool behind() const { return (file_ && file_->behind()) || relay_.unwritten() > 0; }
    /// The reader of its stdout is not keeping up.
    bool held_up() const;
    off_t size() const { return file_ ? file_->size() : 0; }
    std::vector<std::string> tail() const { return {tail_.begin(), tail_.end()}; }
    /// The name that its file would have in our folder.
    std::string own_file_name() const { return std::to_string(inner_pid_) + ".log"; }

    /// The process has gone: lets go of its stdout, and removes a file of ours.
    void close();

  private:
    std::string expanded(const std::string& pattern) const;
    bool is_own(const NcclLine& line) const;

    std::string folder_;
    int pid_;
    int inner_pid_;
    std::optional<LogSettings> settings_;
    std::optional<LogFile> file_;
    LogRelay relay_;
    std::vector<std::string> lines_;
    std::deque<std::string> tail_;
    bool own_line_seen_ = false;
};

}  // namespace nccl_diag
