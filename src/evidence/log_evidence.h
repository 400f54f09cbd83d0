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
    std::string description;  ///< What the program calls the group: "TENSOR_MODEL_PARALLEL_GROUP".
    bool whole_job = false;
    int rank = -1;             ///< Within the group; -1 if unknown.
    int size = 0;              ///< 0 if unknown.
    std::vector<int> members;  ///< Job-wide ranks, of a group that is not the whole job, if known.

    std::uint64_t issued = 0;
    std::uint64_t waits_in = 0;   ///< The first operation that has not finished; 0 if none is known.
    std::uint64_t completed = 0;  ///< As many collectives have surely finished. Only a dump says.
    bool idle = false;            ///< All that it has issued is known to have finished.
    bool timed_out = false;
    SiteKind pending = SiteKind::collective;  ///< Or the send or receive that has not finished.
    int p2p_peer = -1;                        ///< Within the group.
    /// Its history holds the operations that are known. A fingerprint of 0 agrees with any other.
    Track calls;
    std::vector<CallPlace> call_sites;  ///< What the sites in `calls` stand for, from 1.
    CallPlace called;  ///< Where the operation that it waits in was issued, or else its last.
    Quote quote;
    bool from_dump = false;

    bool operator==(const CollectiveProgress&) const = default;
};

/// "process group 41 (TENSOR_MODEL_PARALLEL_GROUP)".
inline std::string group_text(const CollectiveProgress& progress) {
    return progress.group + (progress.description.empty() ? "" : " (" + progress.description + ")");
}

/// The lines from which a process's facts were read.
struct KeyLines {
    Quote version;
    Quote interface;
    Quote network;
    Quote progress;  ///< The last step of an init, or the end of a communicator.
    Quote stacks;

    bool operator==(const KeyLines&) const = default;
};

/// The last of a program's lines of some kind, and how often those came.
struct Rhythm {
    Quote quote;                  ///< Empty if there is none.
    std::optional<Seconds> time;  ///< Its stamp, or that of the last one before it that has a stamp.
    bool has_own_stamp = false;
    Seconds usual_gap = 0;  ///< 0 if unknown.
    Seconds longest_gap = 0;

    bool operator==(const Rhythm&) const = default;
};

/// What plain logs and dumps show beyond the facts of each process.
struct LogEvidence {
    std::vector<std::string> files;  ///< Those that were read.
    std::vector<FaultEvent> events;  ///< In the order of the files and their lines.
    std::vector<CollectiveProgress> progress_reports;
    std::vector<KeyLines> key_lines;  ///< For each of Evidence::tasks, unless those are `watched`.
    std::vector<Quote> last_lines;    ///< Of the first few files.
    Rhythm steps;                     ///< The lines with which the program reports its progress.
    Rhythm own_lines;                 ///< All the program's lines, up to a cancellation.
    bool still_runs = false;          ///< Slurm says so.
    int workers = 0;                  ///< How many processes a launcher has spoken of.
    int world_size = 0;               ///< 0 if unknown.
    int earlier_runs = 0;        ///< Steps or restarts that the files hold before the one that `tasks` shows.
    bool lines_missing = false;  ///< Some were skipped or folded, so that silence shows nothing.
    bool watched = false;        ///< The tasks are a saved step's, rather than made from the logs.

    bool operator==(const LogEvidence&) const = default;
};

}  // namespace nccl_diag
