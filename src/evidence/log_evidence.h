#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "evidence/communicator.h"

namespace nccl_diag {

/// What a line of a log or a dump says. Whether that is a cause or an effect is for the rules to decide.
enum class Sign {
    warning,  ///< An NCCL WARN that is none of the below, such as those about the set-up.

    init_refused,       ///< The rendezvous saw different sizes, or a rank claimed twice.
    operations_differ,  ///< A message was truncated, or a library's own check failed.

    gpu_fault,    ///< `code` is the Xid, if any.
    gpu_full,     ///< NCCL could not allocate on it.
    cuda_failed,  ///< Any other CUDA call inside NCCL.
    p2p_failed,   ///< GPUs could not map each other's memory.
    link_failed,  ///< An RDMA request got no answer from `peer`. `code` is the completion's status.
    adapter_failed,
    port_down,
    odd_hardware,  ///< A topology dump shows `device` to be worse connected than its like.

    connect_retried,
    connect_failed,
    peer_lost,    ///< A connection closed, of NCCL, Gloo or the store.
    nccl_failed,  ///< A framework or a test passes on an error of NCCL's.

    clients_missing,    ///< At PyTorch's store. `code` have joined, of `total`.
    store_unreachable,  ///< At `peer`.
    id_awaited,         ///< From the one in `ranks`. That and `code`, the speaker, count within the group.
    key_awaited,        ///< Any other wait in the store or in torchrun's rendezvous.
    ranks_absent,       ///< `ranks` did not join a barrier or a collective.
    timed_out,          ///< An operation did.
    watchdog_stuck,

    exception,  ///< Of the program's own. `code` is 1 if the line shows that nothing caught it.
    exited,     ///< With the status `code`, which is not 0.
    killed,     ///< By the signal `code`.
    out_of_memory,
    node_failed,
    cancelled,  ///< A launcher or a user has begun to end the job.

    test_began,  ///< nccl-tests has printed the head of its table. `code` counts the rows since.
    test_passed,
    test_wrong,

    ras_behind,  ///< The speaker has launched `code` operations, and others `total`.
    ras_silent,  ///< It does not answer RAS.
    ras_gone,    ///< It has left a communicator that others still use.
    ras_empty,   ///< RAS knows of no communicator.
};

/// Whom a clue is about. Whatever the files do not show stays empty.
struct LineOrigin {
    std::optional<int> rank;  ///< Job-wide.
    std::string host;         ///< Slurm's name for it where known.
    std::optional<int> task;  ///< Its place in Evidence::tasks.

    bool operator==(const LineOrigin&) const = default;
};

struct Quote {
    std::string file;
    std::uint64_t line = 0;  ///< 0 in a dump.
    std::string text;

    bool operator==(const Quote&) const = default;
};

struct Clue {
    Sign sign = Sign::warning;
    LineOrigin origin;
    Quote quote;
    std::optional<Seconds> time;  ///< Since 1970, as if the log's clock were UTC.
    std::string peer;             ///< An address or a host name.
    std::string device;
    bool from_nccl = false;  ///< The words are NCCL's own, though a framework may have passed them on.
    std::int64_t code = 0;
    std::int64_t total = 0;
    std::vector<int> ranks;

    bool after_cancel = false;  ///< The job was already being ended.
    bool survived = false;      ///< The same process went on to finish an init, or to connect.
    bool earlier_run = false;   ///< The file holds several runs, and this is not from the last.

    bool operator==(const Clue&) const = default;
};

/// How far a rank has come in a group's collectives, by PyTorch's watchdog, a flight recorder or NCCL's log.
struct CollectiveProgress {
    LineOrigin origin;
    std::string group;  ///< The same for all its ranks: "process group 0". Empty if the line does not say.
    bool whole_job = false;
    int rank = -1;             ///< Within the group; -1 if unknown.
    int size = 0;              ///< 0 if unknown.
    std::vector<int> members;  ///< Job-wide ranks, of a group that is not the whole job, if known.

    std::uint64_t issued = 0;
    std::uint64_t waits_in = 0;  ///< The first operation that has not finished; 0 if none is known.
    bool idle = false;           ///< All that it has issued is known to have finished.
    bool timed_out = false;
    std::string p2p;    ///< "a send" or "a receive" that has not finished.
    int p2p_peer = -1;  ///< Within the group.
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

/// What plain logs and dumps tell beyond the facts of each process.
struct LogEvidence {
    std::vector<std::string> files;  ///< Those that were read.
    std::vector<Clue> clues;         ///< In the order of the files and their lines.
    std::vector<CollectiveProgress> progress_reports;
    std::vector<KeyLines> key_lines;  ///< For each of Evidence::tasks, unless those are `watched`.
    int world_size = 0;               ///< 0 if unknown.
    int earlier_runs = 0;        ///< Steps or restarts that the files hold before the one that `tasks` shows.
    bool lines_missing = false;  ///< Some were skipped or folded, so that silence shows nothing.
    bool watched = false;        ///< The tasks are a saved step's, rather than made from the logs.

    bool operator==(const LogEvidence&) const = default;
};

}  // namespace nccl_diag
