#include "diagnose/overview/rank_rows.h"

#include <algorithm>
#include <climits>
#include <set>

namespace nccl_diag {
namespace {

/// A wrong size in a log must not make millions of rows.
constexpr int max_absent_rows = 1 << 17;

}  // namespace

RankRows::RankRows(const JobView& job, const Verdict& verdict) {
    for (const ProcRef id : job.ranks()) {
        const RankProcess& proc = job.at(id);
        rows_.push_back({.where = {.rank = proc.rank,
                                   .host = proc.host(),
                                   .task = proc.task->id,
                                   .pid = proc.process->pid},
                         .proc = static_cast<std::size_t>(id)});
    }
    add_absent_ranks(job.evidence(), verdict);
    for (std::size_t index = 0; index < rows_.size(); ++index) {
        const RankRow& row = rows_[index];
        if (row.where.rank) by_rank_.emplace(*row.where.rank, index);
        if (!row.proc) continue;
        by_proc_[*row.proc] = index;
    }
    blamed_ = rows_of(verdict.culprits);
}

void RankRows::add_absent_ranks(const Evidence& evidence, const Verdict& verdict) {
    std::set<int> known;
    for (const RankRow& row : rows_) {
        if (row.where.rank) known.insert(*row.where.rank);
    }
    const std::size_t seated = rows_.size();
    const bool all_numbered = known.size() == seated;
    for (const Culprit& culprit : verdict.culprits) {
        if (culprit.rank && known.insert(*culprit.rank).second)
            rows_.push_back({.where = {.rank = culprit.rank, .host = culprit.host}});
    }
    // A process without a number may be any of the ranks that seem absent.
    const int size = evidence.log_evidence && all_numbered ? evidence.log_evidence->world_size : 0;
    for (int rank = 0; size <= max_absent_rows && rank < size; ++rank) {
        if (!known.contains(rank)) rows_.push_back({.where = {.rank = rank}});
    }
    if (rows_.size() > seated)
        std::ranges::stable_sort(rows_, {},
                                 [](const RankRow& row) { return row.where.rank.value_or(INT_MAX); });
}

std::optional<std::size_t> RankRows::row_of(ProcRef id) const {
    const auto found = by_proc_.find(static_cast<std::size_t>(id));
    return found == by_proc_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<std::size_t> RankRows::row_of(const RankId& origin) const {
    if (origin.rank && by_rank_.count(*origin.rank) == 1) return by_rank_.find(*origin.rank)->second;
    return origin.process ? row_of(static_cast<ProcRef>(*origin.process)) : std::nullopt;
}

Rows RankRows::rows_of(const ProcRefs& ids) const {
    Rows rows;
    for (const ProcRef id : ids) {
        if (const auto row = row_of(id)) rows.push_back(*row);
    }
    sort_unique(rows);
    return rows;
}

Rows RankRows::rows_of(const std::vector<Culprit>& culprits) const {
    Rows rows;
    for (const Culprit& culprit : culprits) {
        if (!culprit.rank) continue;
        const auto [first, last] = by_rank_.equal_range(*culprit.rank);
        const bool repeated = first != last && std::next(first) != last;
        for (auto entry = first; entry != last; ++entry) {
            if (!repeated || culprit.host.empty() || culprit.host == rows_[entry->second].where.host)
                rows.push_back(entry->second);
        }
    }
    sort_unique(rows);
    return rows;
}

}  // namespace nccl_diag
