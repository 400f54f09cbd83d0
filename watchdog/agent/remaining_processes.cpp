#include "agent/remaining_processes.h"

#include <algorithm>

#include "host/processes.h"
#include "util/files.h"

namespace nccl_diag {

bool RemainingProcesses::any(const ProcessTree& tree) {
    const ProcessTable table;
    const auto own_cgroup = read_file("/proc/self/cgroup");
    const auto shares_cgroup = [&](int pid) { return read_file(table.path(pid, "cgroup")) == own_cgroup; };
    // A program may overwrite its environment, so one that is already watched needs no such proof.
    if (std::ranges::any_of(tree.processes(), [&](const WatchedProcess& watched) {
            return watched.alive() && shares_cgroup(watched.process.pid);
        })) {
        return true;
    }
    const std::string ours = std::to_string(getpid()) + ":";
    const auto is_the_tasks = [&](int pid) {
        const auto stat = table.thread_stat(pid, pid);
        if (!stat || stat->dead() || pid == getpid() || !shares_cgroup(pid)) return false;
        // Reading the environment of a process in D state could block, and it is no reason to leave.
        if (stat->state == 'D') return pid == last_found_;
        return table.environment(pid)["NCCL_DIAG_AGENT"].starts_with(ours);
    };
    if (last_found_ != 0 && is_the_tasks(last_found_)) return true;
    const std::vector<int> all = table.all();
    const auto found = std::ranges::find_if(all, is_the_tasks);
    last_found_ = found == all.end() ? 0 : *found;
    return last_found_ != 0;
}

}  // namespace nccl_diag
