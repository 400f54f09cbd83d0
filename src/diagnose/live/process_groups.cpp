#include "diagnose/live/process_groups.h"

#include <algorithm>
#include <map>
#include <set>

#include "diagnose/live/condition.h"
#include "util/strings.h"
#include "util/transform.h"
#include "util/vote.h"

namespace nccl_diag {
namespace {

using Names = std::set<std::string>;

const std::vector<ProcessGroup>& groups_of(const JobView& job, ProcRef id) {
    static const std::vector<ProcessGroup> unknown;
    const Stacks* stacks = present_stacks(job.process(id));
    return stacks != nullptr ? stacks->groups : unknown;
}

bool holds(const std::vector<RankSpan>& spans, std::optional<int> rank) {
    return rank && std::ranges::any_of(spans, [&](const RankSpan& span) {
               const std::int64_t distance = std::int64_t{*rank} - span.first;
               return distance == 0 || (span.stride != 0 && distance % span.stride == 0 &&
                                        distance / span.stride > 0 && distance / span.stride < span.count);
           });
}

/// A rank that only lacks some numbers may have yet to make those groups.
bool are_in_conflict(const std::map<Names, ProcRefs>& holders) {
    const Names& most =
        std::ranges::max_element(holders, {}, [](const auto& entry) { return entry.first.size(); })->first;
    return !std::ranges::all_of(holders,
                                [&](const auto& entry) { return std::ranges::includes(most, entry.first); });
}

}  // namespace

const ProcessGroup* group_in_use(const JobView& job, ProcRef id) {
    const std::vector<ProcessGroup>& groups = groups_of(job, id);
    const auto found = std::ranges::find_if(groups, &ProcessGroup::in_use);
    // In a step that holds several jobs, PyTorch's ranks are not ours.
    return found != groups.end() && holds(found->ranks, job.at(id).rank) ? &*found : nullptr;
}

ProcRefs members_of(const JobView& job, const std::vector<RankSpan>& spans) {
    std::int64_t size = 0;
    for (const RankSpan& span : spans) {
        size += span.count;
    }
    const ProcRefs members = only(job.ranks(), [&](ProcRef id) { return holds(spans, job.at(id).rank); });
    return std::ssize(members) == size ? members : ProcRefs();
}

std::optional<GroupDisagreement> compare_groups(const JobView& job, const ProcRefs& ids) {
    constexpr std::size_t max_shown = 6;
    // By a group's ranks, those who hold each set of numbers for it. There may be several groups of the same
    // ranks.
    std::map<std::vector<RankSpan>, std::map<Names, ProcRefs>> holders;
    for (const ProcRef id : ids) {
        std::map<std::vector<RankSpan>, Names> own;
        for (const ProcessGroup& group : groups_of(job, id)) {
            if (holds(group.ranks, job.at(id).rank)) own[group.ranks].insert(group.name);
        }
        for (const auto& [ranks, names] : own) {
            holders[ranks][names].push_back(id);
        }
    }
    std::erase_if(holders, [](const auto& entry) { return !are_in_conflict(entry.second); });
    if (std::ranges::none_of(ids, [&](ProcRef id) {
            return group_in_use(job, id) != nullptr && holders.contains(group_in_use(job, id)->ranks);
        }))
        return std::nullopt;

    GroupDisagreement found{.support = {Certainty::proved}};
    std::map<ProcRef, std::size_t> times_suspected;
    for (const auto& [spans, by_names] : holders) {
        auto sides = transformed(by_names, [](const auto& entry) { return entry.second; });
        for (const ProcRefs& side :
             minority_vote(sides, [](const ProcRefs& one) { return one.size(); }).at_fault) {
            for (const ProcRef id : side) {
                ++times_suspected[id];
            }
        }
        const std::vector<int> ranks =
            transformed(members_of(job, spans), [&](ProcRef id) { return job.at(id).rank.value_or(0); });
        for (const auto& [names, procs] : by_names) {
            if (found.support.details.size() < max_shown)
                found.support.details.push_back({Detail::numbered_group,
                                                 {.who = job.ids_of(procs),
                                                  .name = join({names.begin(), names.end()}, " and "),
                                                  .numbers = ranks}});
        }
    }
    const ProcRefs odd = only(ids, [&](ProcRef id) { return times_suspected[id] == holders.size(); });
    const std::size_t in_first = [&] {
        std::size_t count = 0;
        for (const auto& [names, procs] : holders.begin()->second) {
            count += procs.size();
        }
        return count;
    }();
    if (odd.size() < in_first) found.odd = job.ids_of(odd);
    return found;
}

}  // namespace nccl_diag
