#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "evidence/communicator.h"
#include "evidence/subject.h"

namespace nccl_diag {

/// How far a rank has come in a group's collectives, by PyTorch's watchdog, a flight recorder or NCCL's log.
struct CollectiveProgress {
    RankId origin;
    std::string group;  ///< The same for all its ranks: "process group 0". Empty if the line does not say.
    bool whole_job = false;
    int rank = -1;             ///< Within the group; -1 if unknown.
    int size = 0;              ///< 0 if unknown.
    std::vector<int> members;  ///< Job-wide ranks, of a group that is not the whole job, if known.

    std::uint64_t issued = 0;
    std::uint64_t waits_in = 0;  ///< The first operation that has not finished; 0 if none is known.
    bool idle = false;           ///< All that it has issued is known to have finished.
    bool timed_out = false;
    SiteKind pending = SiteKind::collective;  ///< Or the send or receive that has not finished.
    int p2p_peer = -1;                        ///< Within the group.
    /// Its history holds the operations that are known. A fingerprint of 0 agrees with any other.
    Track calls;
    std::string place;  ///< Where its last operation was issued: "train.py:10".
    Quote quote;

    bool operator==(const CollectiveProgress&) const = default;
};

/// The lines from which a process's facts were read.
struct KeyLines {
    Quote version;
    Quote interface;
    Quote network;
    Quote progress;  ///< The last step of an init, or the end of a communicator.
    Quote stacks;

    bool operator==(const KeyLines&) const = default;
};

/// What plain logs and dumps show beyond the facts of each process.
struct LogEvidence {
    std::vector<std::string> files;  ///< Those that were read.
    std::vector<FaultEvent> events;  ///< In the order of the files and their lines.
    std::vector<CollectiveProgress> progress_reports;
    std::vector<KeyLines> key_lines;  ///< For each of Evidence::tasks, unless those are `watched`.
    int world_size = 0;               ///< 0 if unknown.
    int earlier_runs = 0;        ///< Steps or restarts that the files hold before the one that `tasks` shows.
    bool lines_missing = false;  ///< Some were skipped or folded, so that silence shows nothing.
    bool watched = false;        ///< The tasks are a saved step's, rather than made from the logs.

    bool operator==(const LogEvidence&) const = default;
};

}  // namespace nccl_diag
