#include "collector/evidence_store.h"

#include <algorithm>

#include "diagnose/policy.h"
#include "evidence/clocks.h"
#include "protocol/brief.h"

namespace nccl_diag {
namespace {

constexpr Seconds prune_period = 5;
constexpr Seconds kill_lag = 3;
/// Slurm suspends and resumes all nodes of a step within this time.
constexpr Seconds suspension_spread = 5;
constexpr std::size_t max_reported = 16;
/// Two clocks drift apart by less than this share of the time.
constexpr double max_drift = 0.001;

}  // namespace

EvidenceStore::EvidenceStore(std::string step, const Thresholds& thresholds,
                             const std::vector<std::string>& task_nodes)
    : evidence_{.step = std::move(step), .thresholds = thresholds} {
    grow_to(static_cast<int>(task_nodes.size()));
    for (std::size_t task = 0; task < task_nodes.size(); ++task) {
        evidence_.tasks[task].node = task_nodes[task];
    }
}

Seconds EvidenceStore::overdue_after() const {
    return 3.5 * heartbeat_period + evidence_.lag;
}

void EvidenceStore::grow_to(int task_count) {
    while (std::ssize(evidence_.tasks) < task_count) {
        evidence_.tasks.push_back({.id = static_cast<int>(evidence_.tasks.size())});
    }
    links_.resize(evidence_.tasks.size());
}

bool EvidenceStore::take(Update update, Moment now) {
    const int id = update.task.id;
    if (id < 0 || id >= update.task_count || update.task_count > max_tasks) return false;
    // Slurm tells srun's side only of a heterogeneous step's first component.
    grow_to(update.task_count);
    Task& task = evidence_.tasks[id];
    Link& link = links_[id];

    // The message that was least delayed gives the best offset.
    const Seconds apparent = now - update.sent_at;
    link.clock_offset =
        std::min(apparent, link.clock_offset.value_or(apparent) + max_drift * (now - task.heard_at));
    link.connected = !update.goodbye;
    shift_moments(update.task, *link.clock_offset);
    evidence_.lag = std::clamp(update.lag, evidence_.lag, max_lag);
    evidence_.large = evidence_.lag > 0;
    if (evidence_.large) share_frames(update.task, frames_);
    merge_update(task, std::move(update.task), pinned_);
    for (const ProcessProgress& progress : update.progress) {
        merge_progress(task, progress, *link.clock_offset);
    }
    // A backlog that is read late shows the task as it was when sent.
    const bool stale = now - task.heard_at > overdue_after();
    task.contact = update.goodbye ? Contact::finished : stale ? Contact::silent : Contact::live;
    if (update.suspended) note_suspension(id, now);
    evidence_.now = now;
    return true;
}

/// A step is suspended as a whole. While half of its agents report steadily, one that pauses does so alone.
void EvidenceStore::note_suspension(int task, Moment now) {
    links_[task].suspended_at = now;
    if (now - evidence_.resumed_at < heartbeat_period && evidence_.resumed_at != Moment{}) return resume(now);
    int running = 0;
    int steady = 0;
    for (const Task& other : evidence_.tasks) {
        const Link& link = links_[other.id];
        const bool paused = link.suspended_at && now - *link.suspended_at < suspension_spread;
        running += link.connected ? 1 : 0;
        steady += link.connected && !paused && now - other.heard_at <= overdue_after() ? 1 : 0;
    }
    if (2 * steady < running) resume(now);
}

void EvidenceStore::remember(Verdict told) {
    told.stalled.clear();
    std::erase_if(evidence_.told, [&](const Verdict& earlier) { return is_same_fault(earlier, told); });
    if (evidence_.told.size() == max_reported) evidence_.told.erase(evidence_.told.begin());
    evidence_.told.push_back(std::move(told));
}

bool EvidenceStore::is_of_another_run(const Update& first) const {
    if (first.task.id < 0 || first.task.id >= std::ssize(evidence_.tasks)) return false;
    const Task& known = evidence_.tasks[first.task.id];
    const auto pid_of = [](const Task& task) {
        const auto own = std::ranges::find_if(task.processes, &Process::is_task);
        return own != task.processes.end() ? own->pid : 0;
    };
    return !known.processes.empty() &&
           (known.hostname != first.task.hostname || pid_of(known) != pid_of(first.task));
}

void EvidenceStore::forget(int task) {
    evidence_.tasks[task] = {.id = task};
    links_[task] = {};
}

void EvidenceStore::on_disconnect(int task) {
    Contact& contact = evidence_.tasks[task].contact;
    links_[task].connected = false;
    if (contact == Contact::live || contact == Contact::silent) contact = Contact::lost;
}

void EvidenceStore::excuse_unconnected_tasks() {
    const auto never_connected = [](const Task& task) { return task.contact == Contact::never; };
    if (std::ranges::all_of(evidence_.tasks, never_connected)) return;
    for (Task& task : evidence_.tasks) {
        if (never_connected(task)) task.contact = Contact::lost;
    }
}

std::vector<int> EvidenceStore::advance(Moment now) {
    evidence_.now = now;
    std::vector<int> overdue;
    for (Task& task : evidence_.tasks) {
        if (!links_[task.id].connected || now - task.heard_at <= overdue_after()) continue;
        if (task.contact == Contact::live) task.contact = Contact::silent;
        overdue.push_back(task.id);
    }
    if (now - pruned_at_ >= prune_period) {
        prune_evidence(evidence_, pinned_);
        frames_.forget_unused();
        pruned_at_ = now;
    }
    return overdue;
}

void EvidenceStore::forget_outlived_signals(Seconds kill_wait) {
    if (!is_terminated(evidence_)) return;
    const Moment heard_at = std::ranges::max_element(evidence_.tasks, {}, &Task::heard_at)->heard_at;
    for (Task& task : evidence_.tasks) {
        if (task.terminated_at && heard_at - *task.terminated_at > kill_wait + kill_lag)
            task.terminated_at.reset();
    }
}

void EvidenceStore::set_unreachable(int task, bool unreachable) {
    evidence_.tasks[task].contact = unreachable ? Contact::unreachable : Contact::silent;
}

}  // namespace nccl_diag
