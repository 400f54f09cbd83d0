#include "agent/sampler.h"

#include <cmath>

#include "agent/poll_set.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

std::uint64_t log_offsets(int pid, const std::vector<OpenFile>& files) {
    std::set<std::string> logs;
    std::uint64_t total = 0;
    for (const OpenFile& file : files) {
        if (file.target.ends_with(".log") && logs.insert(file.target).second)
            total += ProcessTable().position(pid, file.descriptor);
    }
    return total;
}

void take_stat(Usage& usage, const ProcessStat& stat, Moment now) {
    usage.started_at = now + -age_of(stat);
    usage.cpu = stat.cpu;
    usage.minor_faults = stat.minor_faults;
    usage.major_faults = stat.major_faults;
    usage.running = stat.state == 'R';
}

/// A busy logger is often caught awake or inside its write, which must not hide the timer that paces it.
void take_wait(Usage& usage, const ThreadWait& wait) {
    const bool in_file = wait.kind == ThreadWait::Kind::file;
    usage.samples_in_file = in_file ? usage.samples_in_file + 1 : usage.running ? usage.samples_in_file : 0;
    usage.running |= wait.kind == ThreadWait::Kind::unknown;
    if (!usage.running && (!in_file || usage.samples_in_file > 1)) usage.wait = wait;
}

ThreadWait wait_of_thread(int pid, int tid, bool& calls_refused) {
    const ProcessTable table;
    if (!calls_refused) {
        if (const auto wait = wait_by_call(table, pid, tid)) return *wait;
        calls_refused = true;
    }
    return wait_by_channel(table, pid, tid);
}

/// False if the thread has gone.
bool update_thread(Usage& usage, int pid, int tid, UsageSample& sample) {
    const ProcessTable table;
    const auto runs = table.run_counts(pid, tid);
    if (runs && runs == usage.runs) {
        if (usage.samples_in_file > 0) ++usage.samples_in_file;
        return true;
    }
    const auto stat = table.thread_stat(pid, tid);
    if (!stat) return false;
    usage.runs = runs;
    take_stat(usage, *stat, sample.at);
    usage.io = table.thread_io(pid, tid);
    const bool is_service_thread = starts_with_any(stat->name, {"NCCL ", "pt_nccl_", "pt_tcpstore"});
    if (usage.role == ThreadRole::other && is_service_thread) usage.role = ThreadRole::nccl;
    if (usage.role != ThreadRole::nccl)
        take_wait(usage, usage.running ? ThreadWait{} : wait_of_thread(pid, tid, sample.calls_refused));
    return true;
}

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

    /// The kernel gives an orphan to an ancestor, so the children of the task's ancestors are searched.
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

    /// Nothing if that is not known yet.
    std::optional<bool> works_for_rank(int pid) const {
        const auto stat = table_.thread_stat(pid, pid);
        if (!stat || stat->dead()) return false;
        // After init, what the script started before the rank is a monitor or the like.
        const Moment earliest =
            rank_.communicators.empty() ? tree_.task().process.started_at : rank_.started_at;
        if (earliest - start_of(*stat) > same_start) return false;
        // Reading the environment of a process in D state could block us too.
        if (stat->state == 'D') return std::nullopt;
        Variables variables = table_.environment(pid);
        if (variables.empty() && age_of(*stat) < 1)
            return std::nullopt;  // It may be in the middle of an exec.
        if (!names_this_agent(variables)) return false;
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

std::set<int> issuing_threads(const Process& process) {
    std::set<int> tids;
    for (const Communicator& communicator : process.communicators) {
        if (communicator.thread != 0) tids.insert(static_cast<int>(communicator.thread));
    }
    return tids;
}

std::optional<UsageSample> sample_process(const Process& process, const std::vector<OpenFile>& files,
                                          const UsageSample* previous) {
    const ProcessTable table;
    const int pid = process.pid;
    const auto stat = table.stat(pid);
    if (!stat) return std::nullopt;
    UsageSample sample{.at = clock_now(),
                       .advanced_at = process.advanced_at,
                       .calls_refused = previous != nullptr && previous->calls_refused,
                       .cpu = stat->cpu,
                       .reaped_cpu = stat->reaped_cpu,
                       .bytes_before = table.io(pid).bytes(),
                       .log_bytes = log_offsets(pid, files)};
    const int known_pid = previous != nullptr ? totals_of(previous->threads, pid).inner_tid : 0;
    const bool contained = (known_pid != 0 ? known_pid : table.inner_pid(pid)) != pid;
    const std::set<int> issuers = issuing_threads(process);
    for (const int tid : table.threads(pid)) {
        Usage usage = previous != nullptr ? totals_of(previous->threads, tid) : Usage{};
        if (usage.inner_tid == 0) usage.inner_tid = contained ? table.inner_tid(pid, tid) : tid;
        const bool issues = issuers.contains(usage.inner_tid);
        if (tid == pid || issues) usage.role = ThreadRole::program;
        if (!update_thread(usage, pid, tid, sample)) continue;
        sample.issuer_known |= issues;
        sample.threads[tid] = usage;
    }
    sample.bytes_after = table.io(pid).bytes();
    return sample;
}

void sample_helpers(UsageSample& sample, const std::vector<int>& helpers, const UsageSample* previous) {
    const ProcessTable table;
    for (const int pid : helpers) {
        const auto stat = table.stat(pid);
        if (!stat) continue;
        Usage usage = previous != nullptr ? totals_of(previous->helpers, pid) : Usage{};
        take_stat(usage, *stat, sample.at);
        usage.cpu += stat->reaped_cpu;
        usage.io = table.io(pid);
        const auto runs = table.run_counts(pid, pid);
        // Under Yama a helper has not allowed us to see its calls.
        if (!runs || runs != usage.runs)
            take_wait(usage, usage.running ? ThreadWait{} : wait_by_channel(table, pid, pid));
        usage.runs = runs;
        sample.helpers[pid] = usage;
    }
}

std::vector<int> helpers_of(ProcessTree& tree, const WatchedProcess& watched, std::set<int>& unrelated) {
    // In a healthy job the meter is mostly reset after one sample, so the first does without the search.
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
