#include <algorithm>

#include "diagnose/logged/rules.h"

namespace nccl_diag::logged {
namespace {

/// Older watchdogs name no group. Their lines are of the whole job if ranks number as they do in it.
bool numbers_as_job(const Standing& standing) {
    return standing.group.empty() && has_job_number(&standing);
}

bool share_a_rank(const GroupStandings& standings) {
    std::map<int, const Standing*> seen;
    return std::ranges::any_of(standings, [&](const Standing* standing) {
        const Standing* first = seen.emplace(standing->rank, standing).first->second;
        return !standing->speaker.rank && first->waits_in != standing->waits_in;
    });
}

}  // namespace

bool has_job_number(const Standing* standing) {
    return standing->speaker.rank.value_or(standing->rank) == standing->rank;
}

bool is_waiting(const Standing& standing) {
    return standing.waits_in != 0 || standing.timed_out || !standing.transfer.empty();
}

Speaker member_of(const Hearing& hearing, const Standing& standing) {
    if (standing.speaker.rank || standing.rank < 0) return standing.speaker;
    if (standing.whole_job) return hearing.speaker_of(standing.rank);
    if (standing.rank < std::ssize(standing.members))
        return hearing.speaker_of(standing.members[standing.rank]);
    return standing.speaker;
}

std::vector<GroupStandings> groups_of(const Hearing& hearing) {
    // Some releases give sibling groups one name, so their members tell them apart.
    std::map<std::pair<std::string, std::vector<int>>, GroupStandings> named;
    GroupStandings job;
    GroupStandings unnamed;
    for (const Standing& standing : hearing.standings()) {
        if (standing.whole_job) {
            job.push_back(&standing);
        } else if (numbers_as_job(standing)) {
            unnamed.push_back(&standing);
        } else if (!standing.group.empty()) {
            named[{standing.group, standing.members}].push_back(&standing);
        }
    }
    std::vector<GroupStandings> groups;
    if (!job.empty()) groups.push_back(std::move(job));
    for (auto& [name, standings] : named) {
        groups.push_back(std::move(standings));
    }
    if (share_a_rank(unnamed)) return groups;
    // A rank may be ended between its timeout's line and the next, which names the group.
    for (GroupStandings& group : groups) {
        if (unnamed.empty() || !std::ranges::all_of(group, has_job_number)) continue;
        std::set<std::uint64_t> awaited;
        for (const Standing* standing : group) {
            if (standing->waits_in != 0) awaited.insert(standing->waits_in);
        }
        std::erase_if(unnamed, [&](const Standing* standing) {
            if (awaited.contains(standing->waits_in)) group.push_back(standing);
            return awaited.contains(standing->waits_in);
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
