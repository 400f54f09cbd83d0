#pragma once

#include <list>
#include <map>
#include <set>

#include "agent/handover.h"
#include "agent/watched_process.h"
#include "host/oom.h"

namespace nccl_diag {

/// What a launcher tells a worker about its place.
struct RankVariables {
    std::optional<int> rank;
    std::optional<int> local_rank;
    /// torchrun's first worker may have the ranks that `ranks=torch` gave the task, but only it has a run id.
    std::string run_id;

    bool operator==(const RankVariables&) const = default;
};

/// Remembers, until a process execs or ends, what is too costly to read from /proc at every look.
class ExecCache {
  public:
    RankVariables ranks(int pid, const ProcessStat& stat);

    /// Looks again only if the address space has changed; unless `urgent`, ever less often.
    bool has_nccl(int pid, const ProcessStat& stat, Moment now, bool urgent);

    /// Forgets the processes that have not been asked about since the last call.
    void sweep() { unused_ = std::exchange(used_, {}); }

  private:
    struct Image {
        Seconds started = 0;
        std::uint64_t stack_base = 0;
        std::optional<RankVariables> ranks;
        bool nccl = false;
        std::uint64_t size_when_read = 0;
        Moment read_at;
    };

    Image& image_of(int pid, const ProcessStat& stat);

    std::map<int, Image> used_, unused_;  ///< Since the last sweep().
};

/// The processes under one task that are worth reporting on: finds them, and keeps them up to date.
class ProcessTree {
  public:
    ProcessTree(const AgentOptions& options, Moment now);

    /// In order of discovery, starting with the task's own.
    std::list<WatchedProcess>& processes() { return processes_; }
    const std::list<WatchedProcess>& processes() const { return processes_; }
    WatchedProcess& task() { return processes_.front(); }
    WatchedProcess* find_alive(int pid);

    /// The descriptors that show that a process has died, or is handing over a ledger.
    void watch(PollSet& polled) const;

    struct Changes {
        bool urgent = false;         ///< A process has died, or an init has begun.
        bool more_expected = false;  ///< More is likely to follow at once.
        bool adopted = false;        ///< There is a new process.
    };
    /// Reads states, ledgers and logs. Cheap enough for every heartbeat.
    Changes refresh(Moment now, bool detail, bool capturing);

    void set_task_status(int status, Moment now) { task().set_wait_status(status, now, oom_.kills()); }

    /// Walks the tree of processes for workers that have not touched NCCL, and for everyone's helpers.
    void discover(Moment now, bool detail);

    /// Whether the process is no rank itself, and only starts those that are.
    bool is_only_launcher(const WatchedProcess& watched) const;
    /// Whether the task has left processes behind in its cgroup. Under `srun --wait-for-children` the task
    /// lasts until that is empty. The agent is in it too, so it must not stay for a process that is
    /// elsewhere.
    bool has_remaining_processes();

  private:
    struct Ancestry;

    WatchedProcess* adopt(int pid, Moment now);
    void visit(int pid, Ancestry ancestry, Moment now, bool detail);
    bool is_worker(int pid, const ProcessStat& stat, const Ancestry& ancestry, Moment now);
    void drop_oldest_dead();

    const AgentOptions& options_;
    HandoverSocket handovers_;
    OomCounter oom_;
    ExecCache cache_;
    std::list<WatchedProcess> processes_;
    std::set<int> visited_;
    bool adopted_ = false;
    int last_remaining_ = 0;  ///< While this pid runs, no search through all processes is needed.
};

/// Whether a process with this environment was started under our task, even if it has lost its parent since.
bool names_this_agent(Variables environment);

}  // namespace nccl_diag
