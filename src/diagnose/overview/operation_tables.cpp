#include <algorithm>
#include <map>
#include <set>

#include "diagnose/waits/digests.h"
#include "evidence/names.h"
#include "diagnose/overview/operation_tables.h"

namespace nccl_diag {
namespace {

constexpr std::uint64_t operations_before = 5;
constexpr std::uint64_t operations_after = 3;
constexpr std::size_t max_tables = 6;
constexpr std::size_t max_tracks_compared = 64;

struct Issuer {
    std::size_t row;
    const Track* track;
    std::uint64_t issued;
};

struct Issuers {
    std::string group;
    std::vector<Issuer> all;
    bool digested = true;  ///< Logs and dumps have operations, but no digests.
    bool any_order = false;
};

/// Where ranks first differ, and what each kind of track had there, though its ring may have moved on.
struct RunDivergence {
    std::uint64_t first = 0;
    std::uint64_t last = 0;
    std::map<const Track*, const Operation*> operations;
};

std::optional<Divergence> divergence_of(const Track& one, const Track& other, bool any_order) {
    std::set<std::uint64_t> counts{std::min(one.count, other.count)};
    for (const Track* track : {&one, &other}) {
        for (const Digest& digest : track->digests) {
            counts.insert(digest.count);
        }
        if (track->history) counts.insert(track->history->digest.count);
    }
    for (const std::uint64_t count : counts) {
        const auto ours = digest_at(one, count);
        const auto theirs = digest_at(other, count);
        if (ours && theirs && !agree(*ours, *theirs, any_order))
            return find_divergence(one, other, count, any_order);
    }
    return std::nullopt;
}

RunDivergence divergence_by_digests(const Issuers& issuers) {
    std::map<std::pair<std::uint64_t, std::uint64_t>, std::vector<const Track*>> by_digest;
    for (const Issuer& issuer : issuers.all) {
        const Digest digest = digest_at(*issuer.track, issuer.issued).value_or(Digest{});
        by_digest[{issuer.issued, issuers.any_order ? digest.sum : digest.weighted}].push_back(issuer.track);
    }
    std::vector<std::vector<const Track*>> kinds;
    kinds.reserve(by_digest.size());
    for (auto& [digest, tracks] : by_digest) {
        std::ranges::stable_partition(tracks, [](const Track* track) { return track->history.has_value(); });
        kinds.push_back(std::move(tracks));
    }
    std::ranges::stable_sort(kinds, std::greater(), &std::vector<const Track*>::size);
    RunDivergence divergence;
    for (std::size_t i = 1; i < std::min(kinds.size(), max_tracks_compared); ++i) {
        const auto found = divergence_of(*kinds[0].front(), *kinds[i].front(), issuers.any_order);
        if (!found || (divergence.last != 0 && found->last > divergence.last)) continue;
        if (found->last != divergence.last) divergence = {found->first, found->last};
        for (const auto& [kind, operation] : {std::pair(&kinds[0], found->one), {&kinds[i], found->other}}) {
            for (const Track* track : *kind) {
                if (operation != nullptr) divergence.operations[track] = operation;
            }
        }
    }
    return divergence;
}

RunDivergence divergence_by_operations(const Issuers& issuers) {
    std::map<std::uint64_t, std::uint64_t> first_seen;
    std::uint64_t earliest = 0;
    for (const Issuer& issuer : issuers.all) {
        std::uint64_t number = issuer.track->history ? issuer.track->history->digest.count : 0;
        for (std::size_t left = number == 0 ? 0 : issuer.track->history->recent.size();
             left > 0 && number > 0; --left, --number) {
            const Operation* operation = operation_at(*issuer.track, number);
            if (operation == nullptr || operation->fingerprint == 0) continue;
            const bool same =
                first_seen.emplace(number, operation->fingerprint).first->second == operation->fingerprint;
            if (!same && (earliest == 0 || number < earliest)) earliest = number;
        }
    }
    return {earliest, earliest};
}

const Operation* operation_of(const Issuer& issuer, std::uint64_t number, const RunDivergence& divergence) {
    const auto recalled = divergence.operations.find(issuer.track);
    if (number == divergence.last && recalled != divergence.operations.end()) return recalled->second;
    return operation_at(*issuer.track, number);
}

/// The fingerprint of the largest side, or 0 in a tie.
std::uint64_t usual_at(const Issuers& issuers, std::uint64_t number, const RunDivergence& divergence) {
    std::map<std::uint64_t, std::size_t> votes;
    for (const Issuer& issuer : issuers.all) {
        const Operation* operation = operation_of(issuer, number, divergence);
        if (operation != nullptr && operation->fingerprint != 0) ++votes[operation->fingerprint];
    }
    const auto count = [](const auto& vote) { return vote.second; };
    const auto best = std::ranges::max_element(votes, {}, count);
    return best != votes.end() && std::ranges::count(votes, best->second, count) == 1 ? best->first : 0;
}

void fill_columns(const Issuers& issuers, const RunDivergence& divergence, std::uint64_t last,
                  OperationTable& table) {
    std::vector<std::uint64_t> usual;
    for (std::uint64_t offset = 0; offset <= last - table.first; ++offset) {
        usual.push_back(usual_at(issuers, table.first + offset, divergence));
    }
    std::map<std::vector<OperationCell>, Rows> columns;
    for (const Issuer& issuer : issuers.all) {
        std::vector<OperationCell> cells;
        for (std::size_t offset = 0; offset < usual.size(); ++offset) {
            const std::uint64_t number = table.first + offset;
            OperationCell& cell = cells.emplace_back(OperationCell{.issued = number <= issuer.issued});
            const Operation* operation = operation_of(issuer, number, divergence);
            if (operation == nullptr) continue;
            cell.text = name_of(*operation);
            cell.odd = table.mismatch && number >= table.focus && operation->fingerprint != 0 &&
                       operation->fingerprint != usual[offset];
        }
        columns[std::move(cells)].push_back(issuer.row);
    }
    for (auto& [cells, ranks] : columns) {
        sort_unique(ranks);
        table.columns.push_back({std::move(ranks), cells});
    }
    std::ranges::stable_sort(table.columns, std::greater(), [](auto& column) { return column.ranks.size(); });
}

struct Candidate {
    Issuers issuers;
    RunDivergence divergence;
    std::uint64_t fewest = 0;
    std::uint64_t most = 0;
    bool culprit_last = false;  ///< No rank has issued fewer than a culprit.
};

OperationTable table_of(const Candidate& candidate) {
    const auto& [issuers, divergence, fewest, most, culprit_last] = candidate;
    OperationTable table{.group = issuers.group,
                         .mismatch = divergence.last != 0,
                         .uneven = fewest != most,
                         .earliest = divergence.first};
    table.focus = table.mismatch ? divergence.last : table.uneven ? fewest + 1 : most;
    table.first = table.focus > operations_before ? table.focus - operations_before : 1;
    fill_columns(issuers, divergence,
                 table.focus + std::min(operations_after, most - std::min(most, table.focus)), table);
    return table;
}

Candidate candidate_of(Issuers issuers, const RankRows& rank_rows) {
    if (issuers.all.empty()) return {};
    const auto [fewest, most] = std::ranges::minmax(issuers.all, {}, &Issuer::issued);
    RunDivergence divergence =
        issuers.digested ? divergence_by_digests(issuers) : divergence_by_operations(issuers);
    const bool culprit_last =
        std::ranges::any_of(issuers.all, [&, least = fewest.issued](const Issuer& issuer) {
            return issuer.issued == least && std::ranges::binary_search(rank_rows.blamed(), issuer.row);
        });
    return {std::move(issuers), std::move(divergence), fewest.issued, most.issued, culprit_last};
}

Candidate watched_candidate(const CommMembers& group, const RankRows& rank_rows, bool launches) {
    Issuers issuers{.group = name_of(*group.members.front().comm), .any_order = launches};
    for (const auto& [proc, comm] : group.members) {
        const auto row = rank_rows.row_of(proc);
        if (!row || !(launches ? comm->profiled : comm->wrapped)) continue;
        const Track& track = launches ? comm->launches : comm->calls;
        issuers.all.push_back({*row, &track, track.count});
        issuers.any_order = issuers.any_order || track.regrouped;
    }
    return candidate_of(std::move(issuers), rank_rows);
}

/// A rank's dump and its watchdog may both report on a group. The one that knows more operations counts.
std::vector<Issuers> logged_issuers(const LogEvidence& log_evidence, const RankRows& rank_rows) {
    const auto known = [](const Track& track) { return track.history ? track.history->recent.size() : 0; };
    std::map<std::string, std::map<std::size_t, Issuer>> groups;
    for (const CollectiveProgress& progress : log_evidence.progress_reports) {
        const auto row = rank_rows.row_of(progress.origin);
        if (!row) continue;
        Issuer& issuer = groups[progress.group].emplace(*row, Issuer{*row, &progress.calls, 0}).first->second;
        issuer.issued = std::max({issuer.issued, progress.issued, progress.waits_in});
        if (known(progress.calls) > known(*issuer.track)) issuer.track = &progress.calls;
    }
    std::vector<Issuers> all;
    for (const auto& [name, by_row] : groups) {
        Issuers& issuers =
            all.emplace_back(Issuers{.group = name.empty() ? "the job" : name, .digested = false});
        for (const auto& [row, issuer] : by_row) {
            issuers.all.push_back(issuer);
        }
    }
    return all;
}

auto interest_of(const Candidate& candidate) {
    return std::tuple(candidate.divergence.last != 0, candidate.fewest != candidate.most, candidate.most != 0,
                      candidate.culprit_last, candidate.issuers.all.size());
}

}  // namespace

std::vector<OperationTable> operation_tables(const JobView& job, const RankRows& rank_rows) {
    std::vector<Candidate> candidates;
    for (const CommMembers& group : job.comms()) {
        // Only the profiler sees graph replays and a static NCCL.
        Candidate calls = watched_candidate(group, rank_rows, false);
        Candidate launches =
            calls.divergence.last != 0 ? Candidate{} : watched_candidate(group, rank_rows, true);
        candidates.push_back(std::move(interest_of(launches) > interest_of(calls) ? launches : calls));
    }
    if (job.evidence().is_from_logs()) {
        for (Issuers& issuers : logged_issuers(*job.evidence().log_evidence, rank_rows)) {
            candidates.push_back(candidate_of(std::move(issuers), rank_rows));
        }
    }
    std::erase_if(candidates, [](const Candidate& candidate) { return candidate.most == 0; });
    std::ranges::stable_sort(candidates, std::greater(), interest_of);
    std::vector<OperationTable> tables;
    for (const Candidate& candidate : candidates) {
        const bool notable = candidate.divergence.last != 0 || candidate.fewest != candidate.most;
        if (tables.empty() || (notable && tables.size() < max_tables)) tables.push_back(table_of(candidate));
    }
    return tables;
}

}  // namespace nccl_diag
