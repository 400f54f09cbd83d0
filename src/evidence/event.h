#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "evidence/causes.h"
#include "evidence/moment.h"
#include "evidence/rank_id.h"

namespace nccl_diag {

/// The last stage of init that a rank's log shows it to have reached.
enum class InitStage {
    none,
    interface_chosen,
    network_chosen,
    rendezvous,
    topology,
    channels,
    connecting,
    complete
};

/// What a line of a log, the kernel or a device says. Whether that is a cause or an effect is for the rules.
enum class FaultKind : std::uint8_t {
    warning,  ///< An NCCL WARN that is none of the below, such as those about the set-up.

    init_refused,       ///< The rendezvous saw different sizes, or a rank claimed twice.
    operations_differ,  ///< A message was truncated, or a library's own check failed.

    gpu_error,    ///< A fault of the hardware. `code` is the Xid, if any.
    gpu_unclear,  ///< A faulty kernel, another process or a faulty GPU can all cause it.
    gpu_full,     ///< NCCL could not allocate on a GPU, which is sound.
    cuda_failed,  ///< Any other CUDA call inside NCCL, which is the program's or its installation's doing.
    p2p_failed,   ///< GPUs could not map each other's memory.
    link_failed,  ///< An RDMA request got no answer from `peer`. `code` is the completion's status.
    rdma_error,   ///< A verbs call or an adapter failed.
    port_down,
    port_up,
    odd_hardware,  ///< A topology dump shows `device` to be worse connected than its like.

    connect_retried,  ///< To `peer`, which NCCL will try again.
    connect_failed,
    peer_closed,  ///< A connection of NCCL, Gloo or the store closed, which is nearly always an effect.
    nccl_failed,  ///< A framework or a test passes on an error of NCCL's.

    rendezvous_failed,  ///< A launcher, the store or Gloo could not bring the processes together.
    clients_missing,    ///< At PyTorch's store. `code` have joined, of `total`.
    store_unreachable,  ///< At `peer`.
    id_awaited,         ///< From the one in `ranks`. That and `code`, the waiter, count within the group.
    key_awaited,        ///< Any other wait in the store or in torchrun's rendezvous.
    ranks_absent,       ///< `ranks` did not join a barrier or a collective.
    timed_out,          ///< An operation did.
    watchdog_stuck,

    exception,  ///< Of the program's own. `code` is 1 if the lines show that nothing caught it.
    exited,     ///< With the status `code`. That is 0 only if the line gives a `reason` in place of it.
    killed,     ///< By the signal `code`.
    out_of_memory,
    node_failed,
    cancelled,   ///< A launcher or a user has begun to end the job. `reason` says how, if from outside.
    finished,    ///< `code` is one of the said_by_ constants.
    error_line,  ///< Any other line that speaks of an error.

    test_began,  ///< nccl-tests has printed the head of its table. `code` counts the rows since.
    test_passed,
    test_wrong,

    ras_behind,  ///< The origin has launched `code` operations, and others `total`.
    ras_silent,  ///< It does not answer RAS.
    ras_gone,    ///< It has left a communicator that others still use.
    ras_empty,   ///< RAS knows of no communicator.
};

/// A line, and where it stands if it was read from a user's file.
struct Quote {
    std::string file;
    std::uint64_t line = 0;  ///< 0 in a dump.
    std::string text;

    bool operator==(const Quote&) const = default;
};

struct FaultEvent {
    FaultKind kind = FaultKind::warning;
    std::optional<Reason> reason;  ///< The fault or the ending that the line names by itself. Not saved.
    /// The same line also appears when the fault lies elsewhere, or when there is none. Not saved.
    bool inconclusive = false;
    RankId origin;
    Quote quote;
    std::optional<Seconds> time;  ///< A log's stamp: since 1970, as if its clock were UTC.
    Moment at;                    ///< When an agent saw it.
    std::string peer;             ///< An address or a host name, without the port.
    int peer_port = 0;
    std::string device;      ///< "mlx5_0:1", a GPU's PCI address, or an exception's class.
    bool from_nccl = false;  ///< The words are NCCL's own, though a framework may have passed them on.
    std::int64_t code = 0;
    std::int64_t total = 0;
    std::vector<int> ranks;
    std::uint64_t repeats = 0;  ///< How often an agent saw the same again after `at`, or a log repeats it.
    std::string place;          ///< The user's line in an exception's traceback: "train.py:21".
    std::string path;           ///< The same with its callers: "train.py:90 > train.py:21 step".

    bool after_cancel = false;  ///< The job was already being ended.
    bool survived = false;  ///< The same process went on to finish an init or to connect, or the job to work.
    bool earlier_run = false;  ///< The file holds several runs, and this is not from the last.

    bool operator==(const FaultEvent&) const = default;
};

/// The `code` of a link_failed whose queue had already failed, which says nothing about the cause.
inline constexpr int flushed_completion = 5;

/// The `code` of a warning after which NCCL returned an error.
inline constexpr int returned_to_caller = 1;

/// The `code` of FaultKind::cancelled.
inline constexpr int cancelled_from_outside = 0;
inline constexpr int cancelled_by_slurm_after_failure = 1;
/// torchrun and mpirun end the other workers first, and then report the one that failed.
inline constexpr int cancelled_by_launcher = 2;

/// The `code` of FaultKind::finished. A job's script says "done" whatever became of its program.
inline constexpr int said_by_script = 0;
inline constexpr int said_by_trainer = 1;
inline constexpr int said_by_launcher = 2;

inline bool is_connect(const FaultEvent& event) {
    return event.kind == FaultKind::connect_retried || event.kind == FaultKind::connect_failed;
}

}  // namespace nccl_diag
