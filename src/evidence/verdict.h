#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "evidence/moment.h"

namespace nccl_diag {

enum class Cause {
    healthy,
    unknown,
    rank_missing,
    rank_behind,
    rank_frozen,
    rank_died,
    straggler,
    node_lost,
    collective_mismatch,
    init_mismatch,
    deadlock,
    duplicate_gpu,
    bad_env,
    wrong_interface,
    transport_mismatch,
    version_mismatch,
    shm_exhausted,
    memlock_limit,
    network_unreachable,
    rdma_error,
    gpu_error,
    p2p_stall,
    init_stall,
    collective_stall,
};

enum class Certainty { proved, likely, possible };

/// What holds a stall up, which sets when it is told and when it may be ended.
enum class StallClass {
    none,     ///< Nothing is stalled: never a reason to end a step.
    unseen,   ///< The awaited ranks are not watched, or it is only a guess which they are.
    working,  ///< Or in a debugger.
    idle,
    stuck,
    forever,
};

struct Culprit {
    std::optional<int> rank;  ///< Job-wide.
    std::string host;
    std::string device;

    auto operator<=>(const Culprit&) const = default;
};

struct ProcessId {
    int task = 0;
    int pid = 0;

    auto operator<=>(const ProcessId&) const = default;
};

struct Verdict {
    Cause cause = Cause::healthy;
    Certainty certainty = Certainty::proved;
    std::string summary;
    std::vector<Culprit> culprits;
    std::vector<std::string> details;  ///< The evidence, a line each.
    std::vector<std::string> next;
    StallClass stall_class = StallClass::none;
    Seconds stalled_for = 0;
    std::string place;               ///< Where the culprit is in its code, if known.
    std::vector<ProcessId> stalled;  ///< All who wait in its stall or are awaited there, sorted. Not saved.

    bool operator==(const Verdict&) const = default;
};

struct Diagnosis {
    Verdict verdict;
    std::vector<Verdict> findings;

    bool operator==(const Diagnosis&) const = default;
};

/// "rank-missing".
std::string_view id_of(Cause cause);
std::string_view id_of(Certainty certainty);

}  // namespace nccl_diag
