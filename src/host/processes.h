#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "evidence/moment.h"
#include "util/descriptor.h"

namespace nccl_diag {

/// One line of /proc/PID/stat, or of a thread's.
struct ProcessStat {
    std::string name;
    char state = '?';
    int parent = 0;
    int threads = 0;
    bool exiting = false;
    std::uint64_t minor_faults = 0;
    std::uint64_t major_faults = 0;  ///< Faults that had to wait for their page.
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

/// What has passed through read, write and their like. Calls of send and recv are not counted.
struct IoCounts {
    std::uint64_t read = 0;
    std::uint64_t written = 0;
    std::uint64_t read_calls = 0;
    std::uint64_t write_calls = 0;
    std::uint64_t fetched = 0;  ///< Bytes from block devices, pages of mapped files included.

    std::uint64_t bytes() const { return read + written + fetched; }
    bool operator==(const IoCounts&) const = default;
};

/// The scheduler's exact counts for a thread, which stay the same for as long as it sleeps.
struct RunCounts {
    std::uint64_t nanoseconds = 0;
    std::uint64_t turns = 0;  ///< How often it was put on a CPU.

    bool operator==(const RunCounts&) const = default;
};

struct OpenFile {
    int descriptor = 0;
    std::string target;  ///< A path, or "socket:[INODE]" and the like.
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
    /// The children of its main thread, to which the kernel also gives the orphans that the process adopts.
    std::vector<int> main_children(int pid) const;
    std::vector<int> descendants(int pid) const;

    /// The debugger's pid, or 0.
    int tracer(int pid) const;
    /// The pid that the process knows itself by, which differs in a container.
    int inner_pid(int pid) const;
    int inner_tid(int pid, int tid) const;
    /// Includes the counts of its threads that have ended, and of the children that it has waited for.
    IoCounts io(int pid) const;
    IoCounts thread_io(int pid, int tid) const;
    /// Nothing on a kernel that does not keep them.
    std::optional<RunCounts> run_counts(int pid, int tid) const;
    /// For how long in all the thread has been ready to run, but without a core.
    Seconds waited_for_core(int pid, int tid) const;
    /// Its variables as they were at its last exec.
    Variables environment(int pid) const;
    /// Whether it has mapped NCCL, RCCL or PyTorch, which may hold a static copy, and whose ranks also wait
    /// in Gloo.
    bool has_nccl(int pid) const;
    std::vector<OpenFile> open_files(int pid) const;
    std::vector<std::uint64_t> socket_inodes(int pid) const;
    /// The offset of an open file. Its file system is not asked.
    std::uint64_t position(int pid, int descriptor) const;

  private:
    std::string root_;
};

/// The inode in an OpenFile's target, if that is a socket.
std::optional<std::uint64_t> socket_inode(const std::string& target);

/// Becomes readable when the process ends.
Descriptor open_pidfd(int pid);

/// The wait status of a process that its parent has already reaped. Linux keeps it from 6.15 on.
std::optional<int> reaped_status(const Descriptor& pidfd);

/// How long ago a process started.
Seconds age_of(const ProcessStat& stat);

}  // namespace nccl_diag
