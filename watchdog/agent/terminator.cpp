#include "agent/terminator.h"

#include <algorithm>
#include <csignal>

#include "host/processes.h"

namespace nccl_diag {

Terminator::Terminator(const std::vector<int>& roots, Scope scope, Moment kill_at)
    : scope_(scope), kill_at_(kill_at) {
    for (const int pid : roots) {
        add(pid);
    }
    add_orphans();
    add_descendants();
    // In this order, a stopped process does not run on in between.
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
    const std::string ours = std::to_string(getpid()) + ":";
    const Seconds agent_started = table.stat(getpid()).value_or(ProcessStat{}).started;
    for (const int pid : table.all()) {
        const auto stat = table.thread_stat(pid, pid);
        // An older process names an earlier agent with our pid. Reading one that is held could hold us.
        if (!stat || stat->started < agent_started || stat->state == 'D' || started_.contains(pid)) continue;
        if (table.environment(pid)["NCCL_DIAG_AGENT"].starts_with(ours)) add(pid);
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
        kill(pid, signal);
    }
}

void Terminator::kill_by(Moment latest) {
    kill_at_ = std::min(kill_at_, latest);
}

bool Terminator::advance(Moment now) {
    std::erase_if(started_, [](const auto& target) {
        const auto stat = ProcessTable().thread_stat(target.first, target.first);
        return !stat || stat->dead() || stat->started != target.second;
    });
    if (started_.empty() || now >= kill_at_) add_orphans();
    add_descendants();
    if (now >= kill_at_) signal_all(SIGKILL);
    return started_.empty();
}

}  // namespace nccl_diag
