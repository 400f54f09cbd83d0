#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "evidence/moment.h"
#include "posix/descriptor.h"

namespace nccl_diag {

/// One line of /proc/PID/stat, or of a thread's.
struct ProcessStat {
    std::string name;
    char state = '?';
    int parent = 0;
    int threads = 0;
    bool exiting = false;
    Seconds user_cpu = 0;
    Seconds cpu = 0;               ///< User and system.
    Seconds reaped_cpu = 0;        ///< Of the children that it has waited for.
    Seconds started = 0;           ///< Since boot. With the pid, it identifies the process.
    std::uint64_t size = 0;        ///< Of its address space.
    std::uint64_t stack_base = 0;  ///< Changes at an exec.
    int wait_status = 0;           ///< Of a zombie.

    /// A zombie main thread may have left others running.
    bool dead() const { return (state == 'Z' || state == 'X') && threads <= 1; }
};

using Variables = std::map<std::string, std::string>;

/// Reads ROOT/proc. A process that has gone, or that is another user's, gives nothing.
class ProcessTable {
  public:
    explicit ProcessTable(std::string root = {}) : root_(std::move(root)) {}

    std::string path(int pid, const std::string& file) const;
    std::string thread_path(int pid, int tid, const std::string& file) const;

    std::optional<ProcessStat> stat(int pid) const;
    std::optional<ProcessStat> thread_stat(int pid, int tid) const;
    std::vector<int> all() const;
    std::vector<int> threads(int pid) const;
    std::vector<int> children(int pid) const;
    std::vector<int> descendants(int pid) const;

    /// The debugger's pid, or 0.
    int tracer(int pid) const;
    /// The pid that the process knows itself by, which differs in a container.
    int inner_pid(int pid) const;
    /// Bytes read, written and paged in, by it and the children that it has waited for.
    std::uint64_t io_bytes(int pid) const;
    /// As they were at its last exec.
    Variables environment(int pid) const;
    /// It has mapped NCCL, RCCL or a PyTorch that may hold a static copy.
    bool has_nccl(int pid) const;
    std::vector<std::uint64_t> socket_inodes(int pid) const;

  private:
    std::string root_;
};

/// Becomes readable when the process ends.
Descriptor open_pidfd(int pid);

/// The wait status of a process that its parent has already reaped. Linux keeps it from 6.15 on.
std::optional<int> reaped_status(const Descriptor& pidfd);

/// How long ago a process started.
Seconds age_of(const ProcessStat& stat);

}  // namespace nccl_diag
