#pragma once

#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "util/descriptor.h"

namespace nccl_diag {

struct SubprocessOptions {
    double timeout = 0;  ///< In seconds.
    int input = -1;      ///< The descriptor for its stdin, which is otherwise empty.
    std::string log;     ///< A new file for both stdout and stderr, which are otherwise kept in memory.
    /// A job is ended with SIGTERM, on which srun cancels its step, and only later with SIGKILL. It also
    /// inherits the signals that we ignore, as under nohup. Any other command is killed at once.
    bool is_job = false;
};

/// A command, found through PATH and run without a shell in a process group of its own. The group is ended at
/// the timeout, and with this object.
class Subprocess {
  public:
    /// Throws std::system_error.
    Subprocess(const std::vector<std::string>& argv, const SubprocessOptions& options);
    Subprocess(const Subprocess&) = delete;
    Subprocess& operator=(const Subprocess&) = delete;
    ~Subprocess();

    /// Never waits. Call it often, because it also enforces the timeout.
    bool finished();
    void end();

    bool timed_out() const { return timed_out_; }
    bool signalled() const { return signalled_; }
    /// As a shell gives it; -1 until it is known.
    int status() const { return status_; }
    /// At most 16 MiB: the last of a job, and the first of any other command.
    std::string output() const { return content_of(output_); }
    std::string errors() const { return content_of(errors_); }

  private:
    std::string content_of(const Descriptor& file) const;

    Descriptor output_, errors_;  ///< Files, unlike pipes, never make either side wait for the other.
    double deadline_;
    bool is_job_;
    int pid_ = -1;
    int status_ = -1;
    std::optional<double> ended_at_;
    bool timed_out_ = false, signalled_ = false;
};

struct CommandResult {
    int status = -1;  ///< The exit status; -1 if it did not start, was killed or timed out.
    std::string output;
    std::string errors;  ///< Its stderr, or why it gave no status.

    bool succeeded() const { return status == 0; }
};

/// Runs a Subprocess to its end, with `input` as its stdin. A request to `stop` counts as a timeout.
CommandResult run_command(const std::vector<std::string>& argv, double seconds, const std::string& input = {},
                          const std::stop_token& stop = {});

/// The null-terminated array that exec takes, pointing into `words`.
std::vector<char*> exec_arguments(const std::vector<std::string>& words);

}  // namespace nccl_diag
