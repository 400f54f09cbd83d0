#pragma once

#include <map>
#include <optional>
#include <vector>

#include "diagnose/job_view.h"
#include "evidence/overview.h"

namespace nccl_diag {

/// A row for each rank of the job, and the ways to find it.
class RankRows {
  public:
    /// Ranks that only the verdict or the job's size shows get a row too.
    RankRows(const JobView& job, const Verdict& verdict);

    const std::vector<RankRow>& rows() const { return rows_; }
    std::optional<std::size_t> row_of(ProcRef id) const;
    std::optional<std::size_t> row_of(const RankId& origin) const;
    Rows rows_of(const ProcRefs& ids) const;
    /// The rows of the verdict's culprits.
    const Rows& blamed() const { return blamed_; }

  private:
    Rows rows_of(const std::vector<Culprit>& culprits) const;
    void add_absent_ranks(const Evidence& evidence, const Verdict& verdict);

    std::vector<RankRow> rows_;
    Rows blamed_;
    std::map<std::size_t, std::size_t> by_proc_;
    std::multimap<int, std::size_t> by_rank_;
};

}  // namespace nccl_diag
