#pragma once

#include <string>

// What sweep, bisect, doctor and demo share in running jobs.
namespace nccl_diag::health {

/// From now on SIGINT, SIGTERM and SIGHUP make pause_briefly() throw, so that destructors end what was
/// started.
void catch_interruptions();
void pause_briefly();

/// A trial job is not part of the task or shell that starts it. This removes NCCL_DEBUG and what an enclosing
/// watched task added from our environment and, for a `local` job, the variables of Slurm and MPI.
void leave_enclosing_launch(bool local);

/// The cause in the newest report.json that names a fault, among the steps saved under `dir`; empty if there
/// is none.
std::string reported_cause(const std::string& dir);

/// A new folder under `parent`, named after the time. It and new parents get `mode`, less the umask.
std::string make_dated_folder(const std::string& parent, unsigned mode = 0700);

/// "dir=PATH", as a key of NCCL_DIAG.
std::string dir_setting(const std::string& path);

}  // namespace nccl_diag::health
