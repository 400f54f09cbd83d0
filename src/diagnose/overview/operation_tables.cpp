#include "diagnose/overview/operation_tables.h"

#include <algorithm>
#include <map>

#include "diagnose/live/mismatches.h"
#include "diagnose/logged/observations.h"
#include "diagnose/waits/digests.h"
#include "evidence/names.h"
#include "stacks/call_paths.h"
#include "util/vote.h"

namespace nccl_diag {
namespace {

constexpr std::uint64_t operations_before = 5;
constexpr std::uint64_t operations_after = 3;
constexpr std::size_t max_tables = 6;

struct Issuer {
    const Track* track = nullptr;
    std::uint64_t issued = 0;
    std::optional<Operation> at_mismatch;  ///< Its history may no longer reach back to this one.
    const Process* process = nullptr;      ///< Null for a log.
};

using Issuers = std::map<std::size_t, Issuer>;  ///< By row.

/// A communicator or process group that may get a table.
struct Candidate {
    std::string group;
    Issuers issuers;
    std::optional<WaitSite> mismatch;
    std::uint64_t fewest = UINT64_MAX;
    std::uint64_t most = 0;
    bool culprit_last = false;  ///< No rank has issued fewer than a culprit.
    std::string made_at;

    const Operation* operation_of(const Issuer& issuer, std::uint64_t number) const {
        return issuer.at_mismatch && mismatch && number == mismatch->number
                   ? &*issuer.at_mismatch
                   : operation_at(*issuer.track, number);
    }
};

/// The fingerprint that most ranks issued as that operation, or 0 in a tie.
std::uint64_t usual_at(const Candidate& candidate, std::uint64_t number) {
    using Side = std::pair<std::uint64_t, std::size_t>;
    std::map<std::uint64_t, std::size_t> votes;
    for (const auto& [row, issuer] : candidate.issuers) {
        const Operation* operation = candidate.operation_of(issuer, number);
        if (operation != nullptr && operation->fingerprint != 0) ++votes[operation->fingerprint];
    }
    std::vector<Side> sides(votes.begin(), votes.end());
    return sides.size() == 1 || (!sides.empty() && minority_vote(sides, &Side::second).majority)
               ? sides.front().first
               : 0;
}

OperationTable table_of(const Candidate& candidate) {
    const std::optional<WaitSite>& mismatch = candidate.mismatch;
    OperationTable table{.group = candidate.group,
                         .made_at = candidate.made_at,
                         .mismatch = mismatch.has_value(),
                         .uneven = candidate.fewest != candidate.most,
                         .earliest = mismatch ? mismatch->first : 0};
    table.focus = mismatch ? mismatch->number : table.uneven ? candidate.fewest + 1 : candidate.most;
    table.first = table.focus > operations_before ? table.focus - operations_before : 1;
    const std::uint64_t last =
        table.focus + std::min(operations_after, candidate.most - std::min(candidate.most, table.focus));
    std::vector<std::uint64_t> usual;
    for (std::uint64_t offset = 0; offset <= last - table.first; ++offset) {
        usual.push_back(usual_at(candidate, table.first + offset));
    }

    std::map<std::vector<OperationCell>, Rows> columns;
    for (const auto& [row, issuer] : candidate.issuers) {
        std::vector<OperationCell> cells;
        for (std::size_t offset = 0; offset < usual.size(); ++offset) {
            const std::uint64_t number = table.first + offset;
            OperationCell& cell = cells.emplace_back(OperationCell{.issued = number <= issuer.issued});
            const Operation* operation = candidate.operation_of(issuer, number);
            if (operation == nullptr) continue;
            cell.text = name_of(*operation);
            if (issuer.process != nullptr)
                cell.path = call_path(call_site(*issuer.process, site_at(*issuer.track, number, operation)));
            cell.odd = mismatch && number >= table.focus && operation->fingerprint != 0 &&
                       operation->fingerprint != usual[offset];
        }
        columns[std::move(cells)].push_back(row);
    }
    for (auto& [cells, ranks] : columns) {
        table.columns.push_back({std::move(ranks), cells});
    }
    std::ranges::stable_sort(table.columns, std::greater(), [](auto& column) { return column.ranks.size(); });
    return table;
}

Candidate candidate_of(std::string group, Issuers issuers, const std::optional<Disagreement>& disagreement,
                       const RankRows& rank_rows) {
    Candidate candidate{std::move(group), std::move(issuers)};
    for (const auto& [row, issuer] : candidate.issuers) {
        candidate.fewest = std::min(candidate.fewest, issuer.issued);
        candidate.most = std::max(candidate.most, issuer.issued);
    }
    candidate.culprit_last = std::ranges::any_of(candidate.issuers, [&](const Issuers::value_type& entry) {
        return entry.second.issued == candidate.fewest &&
               std::ranges::binary_search(rank_rows.blamed(), entry.first);
    });
    if (!disagreement) return candidate;
    candidate.mismatch = disagreement->site;
    for (const Disagreement::Side& side : disagreement->sides) {
        for (const RankId& id : side.ranks) {
            if (const auto row = rank_rows.row_of(id); row && candidate.issuers.contains(*row))
                candidate.issuers[*row].at_mismatch = side.operation;
        }
    }
    return candidate;
}

Candidate watched_candidate(const JobView& job, const CommMembers& group, const RankRows& rank_rows) {
    // Only the profiler sees graph replays and a static NCCL.
    const bool by_launches = std::ranges::any_of(group.members, [](const CommMember& member) {
        return member.comm->launches.count > member.comm->calls.count;
    });
    Issuers issuers;
    for (const auto& [proc, comm] : group.members) {
        const Track& track = by_launches ? comm->launches : comm->calls;
        if (const auto row = rank_rows.row_of(proc); row && (by_launches ? comm->profiled : comm->wrapped))
            issuers[*row] = {&track, track.count, std::nullopt, &job.process(proc)};
    }
    const std::optional<Mismatch> mismatch = find_mismatch(job, group);
    const auto& [first, comm] = group.members.front();
    Candidate candidate =
        candidate_of(name_of(*comm), std::move(issuers),
                     mismatch ? std::optional(mismatch->disagreement) : std::nullopt, rank_rows);
    candidate.made_at = call_path(call_site(job.process(first), comm->made_at));
    return candidate;
}

/// A rank's dump and its watchdog may both report on a group. The one that knows more operations counts.
Candidate logged_candidate(const LogIndex& log, const GroupProgress& group, const RankRows& rank_rows) {
    const auto known = [](const Track& track) { return track.history ? track.history->recent.size() : 0; };
    Issuers issuers;
    for (const CollectiveProgress* progress : group) {
        const auto row = rank_rows.row_of(member_of(log, *progress));
        if (!row) continue;
        Issuer& issuer = issuers[*row];
        issuer.issued = std::max({issuer.issued, progress->issued, progress->waits_in});
        if (issuer.track == nullptr || known(progress->calls) > known(*issuer.track))
            issuer.track = &progress->calls;
    }
    const std::string& name = group.front()->group;
    return candidate_of(name.empty() ? "the job" : name, std::move(issuers), disagreement_in(log, group),
                        rank_rows);
}

}  // namespace

std::vector<OperationTable> operation_tables(const JobView& job, const RankRows& rank_rows) {
    std::vector<Candidate> candidates;
    for (const CommMembers& group : job.comms()) {
        candidates.push_back(watched_candidate(job, group, rank_rows));
    }
    if (job.evidence().is_from_logs()) {
        const LogIndex log(job, LogIndex::Scope::last_run);
        for (const GroupProgress& group : groups_of(log)) {
            candidates.push_back(logged_candidate(log, group, rank_rows));
        }
    }
    std::erase_if(candidates, [](const Candidate& candidate) { return candidate.most == 0; });
    std::ranges::stable_sort(candidates, std::greater(), [](const Candidate& one) {
        return std::tuple(one.mismatch.has_value(), one.fewest != one.most, one.culprit_last,
                          one.issuers.size());
    });
    std::vector<OperationTable> tables;
    for (const Candidate& candidate : candidates) {
        const bool notable = candidate.mismatch || candidate.fewest != candidate.most;
        if (tables.empty() || (notable && tables.size() < max_tables)) tables.push_back(table_of(candidate));
    }
    return tables;
}

}  // namespace nccl_diag
