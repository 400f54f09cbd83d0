#include "agent/process_tree.h"

#include <algorithm>
#include <climits>

#include "debug_log/debug_log.h"
#include "util/files.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

constexpr long max_alive = 256;
constexpr long max_dead = 64;
/// An exit is dated when we see it, and a start by the kernel's last tick before it.
constexpr Seconds dating_error = 0.5;
/// This is more than the collector's estimate of our clock can shift between two updates.
constexpr Seconds min_gap_after_exit = 0.1;

/// In `first; second`, the second program must not seem to have begun before the first ended.
void date_after_predecessors(Process& fresh, const std::list<WatchedProcess>& all) {
    const Moment started_at = fresh.started_at;
    for (const WatchedProcess& watched : all) {
        const Process& other = watched.process;
        if (other.exit && other.started_at < started_at && other.exit->at - started_at < dating_error)
            fresh.started_at = std::max(fresh.started_at, other.exit->at + min_gap_after_exit);
    }
}

bool is_shell(const std::string& program) {
    const std::string_view name = std::string_view(program).substr(program.rfind('/') + 1);
    return is_one_of(name, {"sh", "bash", "dash", "zsh", "ksh"}) || name.ends_with("csh");
}

std::optional<int> rank_in(const std::string& text) {
    const auto number = leading_number(text);
    if (!number || *number > INT_MAX) return std::nullopt;
    return static_cast<int>(*number);
}

/// Reading the memory of a process in D state could block the agent too.
bool is_in_d_state(const ProcessStat& stat) {
    return stat.state == 'D';
}

}  // namespace

ExecCache::Image& ExecCache::image_of(int pid, const ProcessStat& stat) {
    used_.insert(unused_.extract(pid));
    Image& image = used_[pid];
    if (image.started != stat.started || image.stack_base != stat.stack_base) {
        image = {.started = stat.started, .stack_base = stat.stack_base};
    }
    return image;
}

RankVariables ExecCache::ranks(int pid, const ProcessStat& stat) {
    Image& image = image_of(pid, stat);
    if (!image.ranks && !is_in_d_state(stat)) {
        Variables variables = ProcessTable().environment(pid);
        if (variables.empty()) return {};  // It may be in the middle of an exec.
        image.ranks = {rank_in(variables["RANK"]), rank_in(variables["LOCAL_RANK"]),
                       variables["TORCHELASTIC_RUN_ID"]};
    }
    return image.ranks.value_or(RankVariables{});
}

bool ExecCache::has_nccl(int pid, const ProcessStat& stat, Moment now, bool urgent) {
    Image& image = image_of(pid, stat);
    const Seconds pause = urgent ? 0.4 : std::clamp(age_of(stat) / 8, 0.4, 30.0);
    if (!image.nccl && stat.size != image.size_when_read && now - image.read_at >= pause &&
        !is_in_d_state(stat)) {
        image.nccl = ProcessTable().has_nccl(pid);
        image.size_when_read = stat.size;
        image.read_at = now;
    }
    return image.nccl;
}

struct ProcessTree::Ancestry {
    WatchedProcess* owner = nullptr;  ///< The nearest watched ancestor.
    int parent = 0;
    RankVariables parent_ranks;
    bool within_worker = false;
    bool nccl_above = false;
};

ProcessTree::ProcessTree(const AgentOptions& options, Moment now)
    : options_(options), handovers_(Descriptor(options.ledger_fd)), oom_(options.task_pid) {
    processes_.emplace_back(options, options.task_pid, now, oom_.kills());
}

WatchedProcess* ProcessTree::find_alive(int pid) {
    const auto found = std::ranges::find_if(processes_, [&](const WatchedProcess& watched) {
        return watched.process.pid == pid && watched.alive();
    });
    return found != processes_.end() ? &*found : nullptr;
}

void ProcessTree::watch(PollSet& polled) const {
    handovers_.watch(polled);
    for (const WatchedProcess& watched : processes_) {
        polled.add(watched.pidfd());
    }
}

WatchedProcess* ProcessTree::adopt(int pid, Moment now) {
    const auto same =
        std::ranges::find(processes_, pid, [](const WatchedProcess& one) { return one.process.pid; });
    const auto stat = ProcessTable().thread_stat(pid, pid);
    if (same != processes_.end()) {
        const bool pid_reused = same->released() && !same->process.is_task && stat && !stat->dead();
        if (!pid_reused) return &*same;
        processes_.erase(same);
    }
    if (std::ranges::count_if(processes_, &WatchedProcess::alive) >= max_alive) return nullptr;
    WatchedProcess& watched = processes_.emplace_back(options_, pid, now, oom_.kills());
    adopted_ = true;
    debug_log("found process {} ({})", pid, watched.process.program);
    date_after_predecessors(watched.process, processes_);
    const auto task_stat = ProcessTable().thread_stat(options_.task_pid, options_.task_pid);
    if (!stat || !task_stat) return &watched;
    if (const RankVariables ranks = cache_.ranks(pid, *stat);
        ranks != cache_.ranks(options_.task_pid, *task_stat)) {
        watched.process.declared_rank = ranks.rank;
        watched.process.local_rank = ranks.local_rank;
    }
    return &watched;
}

ProcessTree::Changes ProcessTree::refresh(Moment now, bool detail, bool capturing) {
    Changes changes;
    // Deaths are read first, since a zombie's status is gone once its parent has reaped it.
    const std::uint64_t oom_kills = oom_.kills();
    for (WatchedProcess& watched : processes_) {
        if (!watched.read_state(now, oom_kills, capturing)) continue;
        changes.urgent = true;
        // The script that started it must not seem idle before its next program has been measured.
        WatchedProcess* script = find_alive(watched.launcher);
        if (script != nullptr && script->process.communicators.empty())
            script->meter.inherit_work(watched.meter);
    }
    for (Handover& handover : handovers_.take()) {
        changes.more_expected = true;
        WatchedProcess* watched = adopt(handover.pid, now);
        if (watched != nullptr && !watched->released()) watched->take_ledger(std::move(handover.ledger), now);
    }
    changes.adopted = std::exchange(adopted_, false);
    for (WatchedProcess& watched : processes_) {
        const WatchedProcess::Changes own = watched.refresh(now, detail);
        changes.urgent |= own.init_began;
        changes.more_expected |= own.logged || changes.adopted;
    }
    drop_oldest_dead();
    return changes;
}

void ProcessTree::drop_oldest_dead() {
    // Processes that succeeded are dropped first, since a failure may be the cause of what follows.
    for (const bool only_successes : {true, false}) {
        long excess = std::ranges::count_if(processes_, &WatchedProcess::released) - max_dead;
        processes_.remove_if([&](const WatchedProcess& watched) {
            const Process& process = watched.process;
            if (!watched.released() || process.is_task || !process.exit) return false;
            const bool reported = clock_now() - process.exit->at > 1;
            return reported && (!only_successes || process.exit->status == 0) && excess-- > 0;
        });
    }
}

void ProcessTree::discover(Moment now, bool detail) {
    visited_.clear();
    // This visits the task's own tree, and then those of watched processes that have lost their parent.
    for (const WatchedProcess& watched : processes_) {
        if (watched.alive()) visit(watched.process.pid, {}, now, detail);
    }
    cache_.sweep();
}

bool ProcessTree::is_worker(int pid, const ProcessStat& stat, const Ancestry& ancestry, Moment now) {
    if (ancestry.within_worker) return false;
    const RankVariables ranks = cache_.ranks(pid, stat);
    if ((!ranks.rank && !ranks.local_rank) || ranks == ancestry.parent_ranks) return false;
    // A rank may export its own RANK, which /proc shows only in the helpers that it then starts.
    const auto& communicators = ancestry.owner->process.communicators;
    if (!communicators.empty() && now + -age_of(stat) > communicators.front().entered_at) return false;
    // A script may export RANK too, and then `tee` and `sleep` have it, so its children must have NCCL.
    return !is_shell(link_target(ProcessTable().path(ancestry.parent, "exe"))) ||
           cache_.has_nccl(pid, stat, now, false);
}

void ProcessTree::visit(int pid, Ancestry ancestry, Moment now, bool detail) {
    const auto stat = ProcessTable().thread_stat(pid, pid);
    if (!stat || !visited_.insert(pid).second) return;
    WatchedProcess* watched = find_alive(pid);
    const bool nccl =
        (watched != nullptr && (watched->process.probed || watched->log.size() > 0)) ||
        ((watched != nullptr || !ancestry.nccl_above) && cache_.has_nccl(pid, *stat, now, detail));
    if (watched == nullptr && ancestry.owner != nullptr) {
        if (!stat->dead() && ((detail && nccl) || is_worker(pid, *stat, ancestry, now))) adopt(pid, now);
        if (find_alive(pid) != nullptr) {
            visited_.erase(pid);
            return visit(pid, ancestry, now, detail);
        }
        ancestry.owner->helpers.push_back(pid);
        // Until detailed sampling adopts the program, it is measured as part of its script.
        ancestry.owner->process.nccl_loaded |= nccl;
    } else if (watched != nullptr && !stat->exiting && !stat->dead()) {
        // A process that is exiting has lost its mappings, and CUDA can make that last a while.
        watched->process.nccl_loaded = nccl;
        watched->launcher = ancestry.owner != nullptr ? ancestry.owner->process.pid : watched->launcher;
        watched->helpers.clear();
        if (!watched->is_stalled(now)) return;
        ancestry.owner = watched;
        ancestry.within_worker |= watched->process.declared_rank || watched->process.local_rank;
        ancestry.nccl_above = false;
    }
    ancestry.nccl_above |= nccl;
    ancestry.parent = pid;
    if (!ancestry.within_worker) ancestry.parent_ranks = cache_.ranks(pid, *stat);
    for (const int child : ProcessTable().children(pid)) {
        visit(child, ancestry, now, detail);
    }
}

bool ProcessTree::is_only_launcher(const WatchedProcess& watched) const {
    const Process& process = watched.process;
    if (process.probed || !process.communicators.empty()) return false;
    return std::ranges::any_of(processes_, [&](const WatchedProcess& worker) {
        // Lightning's rank 0 starts the other local ranks itself.
        const bool could_be_peer = process.nccl_loaded && worker.process.local_rank > 0;
        return worker.alive() && worker.launcher == process.pid && !could_be_peer;
    });
}

bool ProcessTree::has_remaining_processes() {
    const ProcessTable table;
    const auto own_cgroup = read_file("/proc/self/cgroup");
    const auto shares_cgroup = [&](int pid) { return read_file(table.path(pid, "cgroup")) == own_cgroup; };
    // A program may overwrite its environment, so that of a watched process is not checked.
    if (std::ranges::any_of(processes_, [&](const WatchedProcess& watched) {
            return watched.alive() && shares_cgroup(watched.process.pid);
        })) {
        return true;
    }
    const auto is_the_tasks = [&](int pid) {
        const auto stat = table.thread_stat(pid, pid);
        if (!stat || stat->dead() || pid == getpid() || !shares_cgroup(pid)) return false;
        // Reading the environment of a process in D state could block, and it is no reason to leave.
        if (stat->state == 'D') return pid == last_remaining_;
        return names_this_agent(table.environment(pid));
    };
    if (last_remaining_ != 0 && is_the_tasks(last_remaining_)) return true;
    const std::vector<int> all = table.all();
    const auto found = std::ranges::find_if(all, is_the_tasks);
    last_remaining_ = found == all.end() ? 0 : *found;
    return last_remaining_ != 0;
}

bool names_this_agent(Variables environment) {
    return environment["NCCL_DIAG_AGENT"].starts_with(std::to_string(getpid()) + ":");
}

}  // namespace nccl_diag
