#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "evidence/event.h"
#include "evidence/process.h"
#include "evidence/rank_id.h"

namespace nccl_diag {

enum class SiteKind : std::uint8_t {
    none,
    // Before NCCL's init, where only a stack or a log shows the wait.
    own_code,
    store_connect,
    store_join,
    store_id,
    store_key,
    mpi,
    pmix,
    rendezvous,

    init,        ///< `call` is its function, if known.
    collective,  ///< Or one of `first` to `number`, where only that range is known.
    graph,
    send,
    receive,
    signal,
    p2p,        ///< A send or a receive.
    host_call,  ///< `call` waits on the host for all ranks of the communicator, as ncclCommWindowRegister
                ///< does.
    barrier,    ///< A collective or a barrier that PyTorch monitors.
    same_call,  ///< Whatever call the stacks of the waiting ranks show.

    // In another library, at any time in the job.
    gloo_call,
    mpi_call,
    store_call,
};

/// Where in the user's code a call was made. Empty if that is not known.
struct CallPlace {
    std::string place;  ///< "train.py:21".
    std::string path;   ///< "train.py:21 training_step > log".
    CodeKind code = CodeKind::other;
    bool python = false;

    bool operator==(const CallPlace&) const = default;
};

/// What ranks wait in.
struct WaitSite {
    SiteKind kind = SiteKind::none;
    std::uint64_t number = 0;  ///< Of a collective; 0 if unknown.
    std::uint64_t first = 0;
    std::optional<Operation> operation;
    std::string call;
    RankIds peers;                  ///< The other end of a send, a receive or a signal.
    std::string comm;               ///< The name of the communicator or the process group; empty if unknown.
    bool in_process_group = false;  ///< `comm` is a process group, by the name that PyTorch logs.
    CallPlace called;
    std::string made_at;  ///< The place at which the communicator was made.

    bool before_operations() const { return kind != SiteKind::none && kind <= SiteKind::init; }
    bool is_p2p() const { return kind >= SiteKind::send && kind <= SiteKind::p2p; }
    bool operator==(const WaitSite&) const = default;
};

/// DDP reduces its gradients from within the backward pass, with no Python code of its own.
inline bool is_ddp_reduction(const WaitSite& site) {
    return site.called.code == CodeKind::backward && site.operation &&
           site.operation->function == "AllReduce";
}

/// What a rank is doing, as far as the evidence shows.
enum class Doing : std::uint8_t {
    unknown,
    ended,
    never_launched,  ///< No task of the step can be this rank.
    never_reported,
    unwatched,
    unreachable,
    stopped,
    in_d_state,
    ignores_ras,
    watchdog_stuck,
    misses_completions,  ///< Its dump shows operations as pending that its peers have long finished.
    running,             ///< It is not yet known whether it works.

    in_debugger,
    uses_files,
    children_work,
    uses_network,
    uses_gpu,
    computes,

    waits_for_gpu,
    polls_gpu,
    waits_in_nccl,
    waits_in_mpi,
    waits_in_gloo,
    waits_in_pmix,
    waits_in_store,
    idle,
};

inline bool is_work(Doing doing) {
    return doing >= Doing::in_debugger && doing <= Doing::computes;
}

/// The values that one statement of a verdict is about. Each statement fills those that its text names.
struct Subject {
    RankIds who;
    RankIds others;
    bool is_every_rank = false;  ///< `who` are the whole job, and are not listed.
    WaitSite site;
    Doing doing = Doing::unknown;
    std::optional<Exit> exit;
    std::string name;   ///< Of a device, an interface, a variable or an exception.
    std::string value;  ///< An address, a setting's value, or the text of a finding.
    std::int64_t count = 0;
    std::int64_t total = 0;
    std::vector<int> numbers;
    Seconds duration = 0;
    Seconds period = 0;
    double before = 0;  ///< Two times, rates or shares that the statement compares.
    double after = 0;
    InitStage init_stage = InitStage::none;
    std::string place;
    Quote quote;
    std::optional<Reason>
        summary;  ///< A reason whose summary, of this same subject, is part of the statement.

    bool operator==(const Subject&) const = default;
};

}  // namespace nccl_diag
