#include "agent/helpers.h"

#include <algorithm>
#include <cmath>

#include "util/files.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

class HelperSearch {
  public:
    HelperSearch(ProcessTree& tree, const WatchedProcess& watched, const UsageSample& previous,
                 std::set<int>& unrelated)
        : tree_(tree),
          rank_(watched.process),
          previous_(previous),
          unrelated_(unrelated),
          helpers_(watched.helpers.begin(), watched.helpers.end()) {}

    /// A helper stays one when its parent ends, whatever its environment.
    void add_former_helpers() {
        for (const auto& [pid, usage] : previous_.helpers) {
            if (helpers_.contains(pid)) continue;
            const auto stat = table_.thread_stat(pid, pid);
            if (stat && std::abs(start_of(*stat) - usage.started_at) < same_start) add_tree(pid);
        }
    }

    /// The kernel gives an orphan to one of its ancestors, and those above the task are the task's own.
    void add_orphans() {
        constexpr int max_depth = 32;
        int ancestor = tree_.task().process.pid;
        for (int depth = 0; depth < max_depth; ++depth) {
            ancestor = table_.thread_stat(ancestor, ancestor).value_or(ProcessStat{}).parent;
            if (ancestor == 0) return;
            for (const int pid : table_.main_children(ancestor)) {
                consider(pid);
            }
        }
    }

    void add_siblings(const WatchedProcess& launcher) {
        for (const int pid : launcher.helpers) {
            consider(pid);
        }
    }

    std::vector<int> found() const { return {helpers_.begin(), helpers_.end()}; }

  private:
    /// A start is known to one tick of the kernel's clock.
    static constexpr Seconds same_start = 0.1;

    static Moment start_of(const ProcessStat& stat) { return clock_now() + -age_of(stat); }

    void add_tree(int pid) {
        if (pid == getpid() || tree_.find_alive(pid) != nullptr || !helpers_.insert(pid).second) return;
        for (const int child : table_.children(pid)) {
            add_tree(child);
        }
    }

    void consider(int pid) {
        if (helpers_.contains(pid) || tree_.find_alive(pid) != nullptr) return;
        const std::optional<bool> ours = previous_.unrelated.contains(pid) ? false : works_for_rank(pid);
        if (ours == true) add_tree(pid);
        if (ours == false) unrelated_.insert(pid);
    }

    /// Nothing if that cannot be told yet.
    std::optional<bool> works_for_rank(int pid) const {
        const auto stat = table_.thread_stat(pid, pid);
        if (!stat || stat->dead()) return false;
        // After init, what the script started before the rank is a monitor or the like.
        const Moment earliest =
            rank_.communicators.empty() ? tree_.task().process.started_at : rank_.started_at;
        if (earliest - start_of(*stat) > same_start) return false;
        // Reading the memory of a process that is held in the kernel could hold us too.
        if (stat->state == 'D') return std::nullopt;
        Variables variables = table_.environment(pid);
        if (variables.empty() && age_of(*stat) < 1)
            return std::nullopt;  // It may be in the middle of an exec.
        if (!variables["NCCL_DIAG_AGENT"].starts_with(std::to_string(getpid()) + ":")) return false;
        // Among the several ranks of one task, a worker inherits the place of the rank that started it.
        const auto local_rank = leading_number(variables["LOCAL_RANK"]);
        const auto rank = leading_number(variables["RANK"]);
        if (rank && rank_.declared_rank) return static_cast<int>(*rank) == *rank_.declared_rank;
        return !local_rank || !rank_.local_rank || static_cast<int>(*local_rank) == *rank_.local_rank;
    }

    ProcessTree& tree_;
    const Process& rank_;
    const UsageSample& previous_;
    std::set<int>& unrelated_;
    ProcessTable table_;
    std::set<int> helpers_;
};

}  // namespace

std::vector<int> helpers_of(ProcessTree& tree, const WatchedProcess& watched, std::set<int>& unrelated) {
    // Most stretches of a healthy job end after one sample, and need not pay for the search.
    const UsageSample* previous = watched.meter.latest();
    if (previous == nullptr || tree.is_only_launcher(watched)) return watched.helpers;
    HelperSearch search(tree, watched, *previous, unrelated);
    search.add_former_helpers();
    search.add_orphans();
    const WatchedProcess* launcher = tree.find_alive(watched.launcher);
    if (launcher != nullptr && watched.process.communicators.empty() && tree.is_only_launcher(*launcher))
        search.add_siblings(*launcher);
    return search.found();
}

}  // namespace nccl_diag
