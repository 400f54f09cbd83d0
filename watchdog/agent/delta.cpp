#include "agent/delta.h"

#include <algorithm>
#include <utility>

namespace nccl_diag {
namespace {

std::vector<Communicator> changed_communicators(const std::vector<Communicator>& current,
                                                const std::vector<Communicator>& sent) {
    std::vector<Communicator> changed;
    for (const Communicator& communicator : current) {
        const auto before = std::ranges::lower_bound(sent, communicator.serial, {}, &Communicator::serial);
        const bool known = before != sent.end() && before->serial == communicator.serial;
        if (known && *before == communicator) continue;
        Communicator& copy = changed.emplace_back(communicator);
        if (known && copy.calls.history == before->calls.history) copy.calls.history.reset();
        if (known && copy.launches.history == before->launches.history) copy.launches.history.reset();
    }
    return changed;
}

}  // namespace

std::optional<Process> Delta::changes(Process process, const std::optional<Stacks>& stacks) {
    Sent& sent = sent_[process.pid];
    if (sent.process.started_at != process.started_at) sent = {};
    sent.current = true;
    const bool new_stacks = stacks && stacks->taken_at != sent.stacks_taken_at;
    if (!new_stacks && process == sent.process) return std::nullopt;

    std::vector<Communicator> all = std::exchange(process.communicators, {});
    Process change = process;
    change.communicators = changed_communicators(all, sent.process.communicators);
    if (change.environment == sent.process.environment) change.environment.clear();
    if (change.log.tail == sent.process.log.tail) change.log.tail.clear();
    if (new_stacks) {
        change.stacks = stacks;
        sent.stacks_taken_at = stacks->taken_at;
    }
    sent.process = std::move(process);
    sent.process.communicators = std::move(all);
    return change;
}

std::vector<Interface> Delta::changes(const std::vector<Interface>& interfaces) {
    if (interfaces == interfaces_) return {};
    return interfaces_ = interfaces;
}

void Delta::end_update() {
    std::erase_if(sent_, [](const auto& entry) { return !entry.second.current; });
    for (auto& [pid, sent] : sent_) {
        sent.current = false;
    }
}

}  // namespace nccl_diag
