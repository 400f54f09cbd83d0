#include "agent/delta.h"

#include <algorithm>
#include <utility>

#include "protocol/brief.h"

namespace nccl_diag {
namespace {

std::vector<Communicator> changed_communicators(const std::vector<Communicator>& current,
                                                const std::vector<Communicator>& sent,
                                                const ProcessProgress& unsent) {
    std::vector<Communicator> changed;
    for (const Communicator& communicator : current) {
        const auto before = std::ranges::lower_bound(sent, communicator.serial, {}, &Communicator::serial);
        const bool known = before != sent.end() && before->serial == communicator.serial;
        const bool advanced = std::ranges::binary_search(unsent.communicators, communicator.serial, {},
                                                         &CommunicatorProgress::serial);
        if (known && !advanced && *before == communicator) continue;
        Communicator& copy = changed.emplace_back(communicator);
        if (known && copy.calls.history == before->calls.history) copy.calls.history.reset();
        if (known && copy.launches.history == before->launches.history) copy.launches.history.reset();
    }
    return changed;
}

template <class T>
void clear_if_known(T& value, T& sent) {
    if (value == sent) {
        value.clear();
    } else {
        sent = value;
    }
}

}  // namespace

void Delta::add(Process process, const std::optional<Stacks>& stacks, Update& update) {
    if (update.brief) make_brief(process);
    added_.insert(sent_.extract(process.pid));
    Sent& sent = added_[process.pid];
    if (sent.process.started_at != process.started_at) sent = {};
    const bool new_stacks =
        stacks && (stacks->taken_at != sent.stacks_taken_at || (sent.stacks_brief && !update.brief));
    ProcessProgress progress = progress_between(sent.process, process);
    const bool advanced = !progress.communicators.empty() ||
                          process.advanced_at != sent.process.advanced_at ||
                          process.activity != sent.process.activity;
    apply_progress(progress, sent.process);
    if (!new_stacks && process == sent.process) {
        if (advanced) update.progress.push_back(std::move(progress));
        return;
    }

    std::vector<Communicator> all = std::exchange(process.communicators, {});
    Process& change = update.task.processes.emplace_back(process);
    change.communicators = changed_communicators(all, sent.process.communicators, progress);
    if (change.environment == sent.process.environment) change.environment.clear();
    if (change.call_sites == sent.process.call_sites) change.call_sites.clear();
    if (change.log.tail == sent.process.log.tail) change.log.tail.clear();
    if (new_stacks) {
        change.stacks = update.brief ? brief_stacks(*stacks) : *stacks;
        sent.stacks_taken_at = stacks->taken_at;
        sent.stacks_brief = update.brief;
    }
    sent.process = std::move(process);
    sent.process.communicators = std::move(all);
}

void Delta::complete(Update& update) {
    clear_if_known(update.task.interfaces, interfaces_);
    clear_if_known(update.task.versions, versions_);
    clear_if_known(update.task.paces, paces_);
    if (FramePool pool; update.large) share_frames(update.task, pool);
    sent_ = std::exchange(added_, {});
}

}  // namespace nccl_diag
