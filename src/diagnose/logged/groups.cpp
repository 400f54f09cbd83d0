#include <algorithm>

#include "diagnose/logged/rules.h"

namespace nccl_diag::logged {
namespace {

/// Older watchdogs name no group. Their lines are of the whole job if ranks number as they do in it.
bool numbers_as_job(const CollectiveProgress& progress) {
    return progress.group.empty() && has_job_number(&progress);
}

bool share_a_rank(const GroupProgress& progress_reports) {
    std::map<int, const CollectiveProgress*> seen;
    return std::ranges::any_of(progress_reports, [&](const CollectiveProgress* progress) {
        const CollectiveProgress* first = seen.emplace(progress->rank, progress).first->second;
        return !progress->origin.rank && first->waits_in != progress->waits_in;
    });
}

}  // namespace

bool has_job_number(const CollectiveProgress* progress) {
    return progress->origin.rank.value_or(progress->rank) == progress->rank;
}

bool is_waiting(const CollectiveProgress& progress) {
    return progress.waits_in != 0 || progress.timed_out || !progress.p2p.empty();
}

LineOrigin member_of(const LogIndex& hearing, const CollectiveProgress& progress) {
    if (progress.origin.rank || progress.rank < 0) return progress.origin;
    if (progress.whole_job) return hearing.origin_of(progress.rank);
    if (progress.rank < std::ssize(progress.members))
        return hearing.origin_of(progress.members[progress.rank]);
    return progress.origin;
}

std::vector<GroupProgress> groups_of(const LogIndex& hearing) {
    // Some releases give sibling groups one name, so their members tell them apart.
    std::map<std::pair<std::string, std::vector<int>>, GroupProgress> named;
    GroupProgress job;
    GroupProgress unnamed;
    for (const CollectiveProgress& progress : hearing.progress_reports()) {
        if (progress.whole_job) {
            job.push_back(&progress);
        } else if (numbers_as_job(progress)) {
            unnamed.push_back(&progress);
        } else if (!progress.group.empty()) {
            named[{progress.group, progress.members}].push_back(&progress);
        }
    }
    std::vector<GroupProgress> groups;
    if (!job.empty()) groups.push_back(std::move(job));
    for (auto& [name, progress_reports] : named) {
        groups.push_back(std::move(progress_reports));
    }
    if (share_a_rank(unnamed)) return groups;
    // A rank may be ended between its timeout's line and the next, which names the group.
    for (GroupProgress& group : groups) {
        if (unnamed.empty() || !std::ranges::all_of(group, has_job_number)) continue;
        std::set<std::uint64_t> awaited;
        for (const CollectiveProgress* progress : group) {
            if (progress->waits_in != 0) awaited.insert(progress->waits_in);
        }
        std::erase_if(unnamed, [&](const CollectiveProgress* progress) {
            if (awaited.contains(progress->waits_in)) group.push_back(progress);
            return awaited.contains(progress->waits_in);
        });
    }
    if (!unnamed.empty()) groups.push_back(std::move(unnamed));
    return groups;
}

bool is_in_init(const Party& party) {
    const Process& process = *party.process;
    if (process.log.stage != InitStage::none && process.log.stage != InitStage::complete) return true;
    return std::ranges::count(process.communicators, CommunicatorState::initialising, &Communicator::state) !=
           0;
}

bool has_finished(const Party& party) {
    const auto& all = party.process->communicators;
    return !all.empty() &&
           std::ranges::count(all, CommunicatorState::destroyed, &Communicator::state) == std::ssize(all);
}

}  // namespace nccl_diag::logged
