#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "evidence/step.h"
#include "evidence/verdict.h"

namespace nccl_diag {

/// How long before a stall is reported its stacks are asked for: time for one round from the awaited, and
/// another from everyone.
inline constexpr Seconds request_lead = 4;

/// What to find out next.
struct DataRequests {
    bool sample_in_detail = false;  ///< Every agent is to send its ranks' activity and sockets.
    std::vector<int> stacks;        ///< Task ids.
    std::set<int> kernels;          ///< The tasks whose ranks' running kernels are to be named.
    std::set<int> full_state;       ///< The tasks of a large step that are to leave nothing out.
    std::map<int, std::vector<ConnectTest>> connect_tests;  ///< By the task that is to run them.
    /// By communicator id, the count whose histories explain a mismatch and must not be replaced.
    std::map<std::uint64_t, std::uint64_t> keep_histories;
};

struct Assessment {
    Diagnosis diagnosis;
    std::vector<Verdict> pending;  ///< Stalls that are too young to be reported.
    DataRequests requests;
};

enum class Asked : bool { no, yes };

/// Pure: the same evidence gives the same result, live or saved.
Assessment assess(const Evidence& evidence, Asked asked = Asked::no);

/// Adds to the findings what has been reported and no longer holds.
void add_earlier_verdicts(const Evidence& evidence, Diagnosis& diagnosis);

/// The assessment's diagnosis, with those and with what is amiss in the set-up among its findings.
Diagnosis diagnose(const Evidence& evidence);
/// The same for a user who asks now, and who also learns of a wait that is too short for a note.
Diagnosis diagnose_when_asked(const Evidence& evidence);

}  // namespace nccl_diag
