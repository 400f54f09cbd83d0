#include "report/stack_groups.h"

#include <algorithm>
#include <map>
#include <set>

#include "evidence/roster.h"
#include "stacks/places.h"
#include "util/transform.h"

namespace nccl_diag {

const Stacks* stacks_to_show(const RankProcess& proc) {
    const Process& process = *proc.process;
    const bool present = process.stacks && process.stacks->taken_at >= process.advanced_at;
    return present && proc.role != Role::retired ? &*process.stacks : nullptr;
}

std::vector<StackGroup> stack_groups(const Evidence& evidence) {
    std::map<std::string, StackGroup> by_path;
    std::map<std::pair<const void*, bool>, StackGroup*> by_frames;
    for (const RankProcess& proc : roster_of(evidence)) {
        const Stacks* stacks = proc.role == Role::rank ? stacks_to_show(proc) : nullptr;
        const ThreadStack* thread = stacks != nullptr ? leading_thread(*stacks) : nullptr;
        // A rank that was caught while it exited has lost the mappings that name its frames.
        const auto is_unknown = [](const Frame& frame) {
            return frame.function.empty() && frame.module.empty();
        };
        if (thread == nullptr || std::ranges::all_of(thread->frames, is_unknown)) continue;
        StackGroup*& group = by_frames[{thread->frames.identity(), thread->busy}];
        if (group == nullptr) group = &by_path[path_of(*thread)];
        ++group->size;
        if (proc.rank) group->ranks.push_back(*proc.rank);
    }
    auto groups = transformed(by_path, [](const auto& entry) {
        return StackGroup{entry.first, entry.second.ranks, entry.second.size};
    });
    std::ranges::sort(groups, [](const StackGroup& one, const StackGroup& other) {
        return one.size != other.size ? one.size > other.size : one.ranks < other.ranks;
    });
    return groups;
}

std::vector<std::string> stack_problems(const Evidence& evidence) {
    std::set<std::string> problems;
    for (const RankProcess& proc : roster_of(evidence)) {
        const Stacks* stacks = stacks_to_show(proc);
        if (stacks != nullptr && !stacks->problem.empty()) problems.insert(stacks->problem);
    }
    return {problems.begin(), problems.end()};
}

}  // namespace nccl_diag
