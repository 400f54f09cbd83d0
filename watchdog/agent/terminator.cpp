#include "agent/terminator.h"

#include <algorithm>
#include <csignal>

#include "debug_log/debug_log.h"

namespace nccl_diag {

void Terminator::request(Terminate request, std::unique_ptr<Child> dump, Moment now) {
    if (request.dump_first) dump_ = std::move(dump);
    dump_deadline_ = now + dump_timeout;
    request_ = std::move(request);
}

std::optional<Terminate> Terminator::take_ready_request(Moment now) {
    if (!request_ || (dump_ && !dump_->finished() && now < dump_deadline_)) return std::nullopt;
    dump_.reset();
    if (scope_ == Scope::task) request_.reset();
    return std::exchange(request_, std::nullopt);
}

void Terminator::begin(const Terminate& request, Moment now) {
    const bool whole_task = request.pids.empty();
    std::vector<int> roots;
    for (WatchedProcess& watched : tree_.processes()) {
        if (!watched.alive() || (!whole_task && std::ranges::count(request.pids, watched.process.pid) == 0))
            continue;
        roots.push_back(watched.process.pid);
        watched.process.ended_by_us |= !whole_task;
    }
    kill_at_ = now + request.kill_wait;
    terminate(roots, whole_task ? Scope::task : Scope::ranks);
}

void Terminator::on_task_exit() {
    if (scope_ != Scope::ranks || !tree_.processes().back().process.ended_by_us) return;
    terminate({}, Scope::task);
    advance(clock_now());
}

void Terminator::terminate(const std::vector<int>& roots, Scope scope) {
    scope_ = scope;
    busy_ = true;
    started_.clear();
    for (const int pid : roots) {
        add(pid);
    }
    add_orphans();
    add_descendants();
    // SIGTERM comes before SIGCONT, so that a stopped process does not run on in between.
    signal_all(SIGTERM);
    signal_all(SIGCONT);
}

void Terminator::add(int pid) {
    const auto stat = ProcessTable().thread_stat(pid, pid);
    if (stat && !stat->dead() && pid != getpid()) started_.emplace(pid, stat->started);
}

/// A process whose parent has gone is no longer a descendant, but its environment still names this agent.
void Terminator::add_orphans() {
    if (scope_ != Scope::task) return;
    const ProcessTable table;
    const Seconds agent_started = table.stat(getpid()).value_or(ProcessStat{}).started;
    for (const int pid : table.all()) {
        const auto stat = table.thread_stat(pid, pid);
        // An older process names an earlier agent with our pid. Reading one in D state could block us.
        if (!stat || stat->started < agent_started || stat->state == 'D' || started_.contains(pid)) continue;
        if (names_this_agent(table.environment(pid))) add(pid);
    }
}

void Terminator::add_descendants() {
    std::vector<int> parents;
    parents.reserve(started_.size());
    for (const auto& [pid, started] : started_) {
        parents.push_back(pid);
    }
    while (!parents.empty()) {
        const std::vector<int> children = ProcessTable().children(parents.back());
        parents.pop_back();
        for (const int child : children) {
            if (started_.contains(child) || child == getpid()) continue;
            add(child);
            parents.push_back(child);
        }
    }
}

void Terminator::signal_all(int signal) const {
    for (const auto& [pid, started] : started_) {
        debug_log("sending signal {} to process {}", signal, pid);
        kill(pid, signal);
    }
}

void Terminator::advance(Moment now) {
    if (!busy_) return;
    std::erase_if(started_, [](const auto& target) {
        const auto stat = ProcessTable().thread_stat(target.first, target.first);
        return !stat || stat->dead() || stat->started != target.second;
    });
    if (started_.empty() || now >= kill_at_) add_orphans();
    add_descendants();
    if (now >= kill_at_) signal_all(SIGKILL);
    busy_ = !started_.empty();
}

}  // namespace nccl_diag
