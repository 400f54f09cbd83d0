#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "util/descriptor.h"

namespace nccl_diag::health {

/// A command in a process group of its own, with a deadline. Ending it is SIGTERM, on which srun cancels its
/// step, and SIGKILL if that does not do.
class Running {
  public:
    /// With a `log`, stdout and stderr both go to that file. Without an `input`, stdin is empty.
    /// Throws std::system_error.
    Running(const std::vector<std::string>& argv, double seconds, const std::string& log = {},
            const Descriptor& input = {});
    Running(const Running&) = delete;
    Running& operator=(const Running&) = delete;
    ~Running();

    /// Never waits. Call it often: it keeps the deadline.
    bool finished();
    void end();

    bool timed_out() const { return timed_out_; }
    /// As a shell gives it; -1 until it is known.
    int status() const { return status_; }
    std::string output() const;
    std::string errors() const;

  private:
    Descriptor output_, errors_;
    int pid_ = -1;
    int status_ = -1;
    double deadline_;
    std::optional<double> ended_at_;
    bool timed_out_ = false;
};

/// From now on SIGINT, SIGTERM and SIGHUP make pause_briefly() throw, so that destructors end what was
/// started.
void catch_interruptions();
void pause_briefly();

/// "CAUSE" in the last line of the watchdog's that ends in "[CAUSE]"; empty if there is none.
std::string told_cause(const std::string& output);

/// A new folder under `parent`, named after the time.
std::string make_dated_folder(const std::string& parent);

/// `path` as the value of a key in NCCL_DIAG.
std::string escaped_value(const std::string& path);

}  // namespace nccl_diag::health
