#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "evidence/rank_status.h"

namespace nccl_diag {

/// Places in Overview::ranks, in rising order. Not job-wide ranks, which may be unknown or repeated.
using Rows = std::vector<std::size_t>;

enum class RankState {
    blamed,
    waiting,
    frozen,  ///< Stopped, held in the kernel, or on a node that does not answer.
    failed,
    idle,
    running,
    finished,
    quiet,   ///< Its log shows nothing wrong.
    unseen,  ///< Nothing is known of it.
};

struct RankRow {
    RankStatus where;
    RankState state = RankState::unseen;
    std::optional<std::size_t> proc;  ///< Its place in the roster; absent if no file shows its process.
};

/// With none awaited and not `unplaced`, all are inside.
struct WaitRow {
    Rows waiters;
    Rows awaited;
    std::string what;
    bool guessed = false;   ///< Only some of the awaited are needed, and the evidence does not show which.
    bool unplaced = false;  ///< It needs ranks that are not known.
};

struct OperationCell {
    std::string text;  ///< Empty if it was not issued, or is no longer known.
    bool issued = false;
    bool odd = false;  ///< It is not what most ranks issued.
    std::string path;  ///< Where it was called.

    auto operator<=>(const OperationCell&) const = default;
};

/// Ranks that issued the same.
struct OperationColumn {
    Rows ranks;
    std::vector<OperationCell> cells;
};

/// One communicator's collectives around the one where its ranks part.
struct OperationTable {
    std::string group;
    std::string made_at;
    std::uint64_t first = 1;  ///< The number of each column's first cell.
    std::uint64_t focus = 0;  ///< The first that differs, else the first that some lack, else the last.
    bool mismatch = false;
    bool uneven = false;
    std::uint64_t earliest = 0;            ///< A mismatch lies between this and `focus`.
    std::vector<OperationColumn> columns;  ///< The largest first.
};

struct TraitSide {
    std::string value;
    Rows ranks;
};

/// One setting, version or transport across the ranks that show it.
struct TraitRow {
    std::string name;
    std::vector<TraitSide> sides;  ///< The largest first.
};

/// What the rules know beyond the verdict, as plain data for a report to draw.
struct Overview {
    std::vector<RankRow> ranks;
    std::vector<WaitRow> waits;
    std::vector<OperationTable> operations;
    std::vector<TraitRow> traits;
};

}  // namespace nccl_diag
