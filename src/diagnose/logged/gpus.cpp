#include <fmt/core.h>

#include <algorithm>
#include <csignal>

#include "diagnose/logged/rules.h"
#include "events/gpu_errors.h"

namespace nccl_diag::logged {
namespace {

bool is_of_hardware(const Clue* clue) {
    return gpu_error_in(clue->quote.text) == GpuError::hardware;
}

/// When a GPU fails, those linked to it report vaguer errors, and so may any GPU once its job is aborted.
bool is_of_own_gpu(const Clue* clue) {
    return !clue->device.empty() ||
           (is_of_hardware(clue) && !says(*clue, {"NVLink", "NVLINK", "not yet init"}));
}

/// Plain `dmesg` counts seconds since the node started, so this may be of any day.
bool is_undated(const Clue* clue) {
    return !clue->time && !clue->from_nccl && !clue->device.empty();
}

/// Uncaught exceptions other than CUDA's own.
Clues program_errors(const LogIndex& hearing) {
    return only(hearing.clues({Sign::exception}),
                [](const Clue* clue) { return clue->code == 1 && !clue->device.empty(); });
}

/// This also happens to a sound GPU whose peer has exited, before the launcher reports that.
bool is_of_peers_memory(const Clue& clue) {
    return says(clue, {"peer GPU memory"});
}

std::vector<Culprit> gpu_culprits(const Clues& clues, const LineOrigins& origins) {
    std::vector<Culprit> culprits = culprits_of(origins);
    std::map<std::pair<std::optional<int>, std::string>, std::string> devices;
    for (const Clue* clue : clues) {
        if (!clue->device.empty())
            devices.emplace(std::pair(clue->origin.rank, clue->origin.host), clue->device);
    }
    for (Culprit& culprit : culprits) {
        culprit.device = devices[{culprit.rank, culprit.host}];
    }
    if (culprits.empty() && !clues.front()->device.empty())
        culprits.push_back({.device = clues.front()->device});
    return culprits;
}

std::string on_whom(const LineOrigins& origins) {
    const std::string who = name_of(origins, "");
    return who.empty() ? "" : " (" + who + ")";
}

}  // namespace

Ruling failed_gpu(const LogIndex& hearing) {
    const Onset trouble(
        hearing.clues({Sign::timed_out, Sign::link_failed, Sign::out_of_memory, Sign::killed}));
    const Onset raised(program_errors(hearing));
    const bool killed = std::ranges::any_of(hearing.clues({Sign::killed, Sign::out_of_memory}),
                                            [](const Clue* clue) { return clue->code != SIGABRT; });
    const Clues all = only(hearing.clues({Sign::gpu_fault}), [&](const Clue* clue) {
        if (killed && is_of_peers_memory(*clue)) return false;
        return is_of_own_gpu(clue) || (trouble.precedes(*clue) != true && raised.precedes(*clue) != true);
    });
    if (all.empty()) return std::nullopt;
    Clues clues = preferring(preferring(all, is_of_own_gpu), is_of_hardware);
    // An Xid of NVLink's is also logged for the GPU at the other end.
    clues = preferring(clues, [](const Clue* clue) { return !says(*clue, {"NVLink", "NVLINK"}); });
    LineOrigins origins = origins_of(clues);
    if (culprits_of(origins).empty()) origins = origins_of(all);
    const bool sure = is_of_own_gpu(clues.front());
    if (!sure && (culprits_of(origins).size() > 1 || is_of_peers_memory(*clues.front())))
        origins = hosts_of(origins);
    const GpuError error = is_of_hardware(clues.front()) ? GpuError::hardware : GpuError::unclear;
    const bool undated = std::ranges::all_of(all, is_undated);

    Verdict verdict{.cause = Cause::gpu_error,
                    .certainty = sure && !undated ? Certainty::likely : Certainty::possible,
                    .summary = gpu_error_summary(error) + on_whom(origins),
                    .culprits = gpu_culprits(clues, origins)};
    cite(verdict, clues);
    const std::string host = verdict.culprits.empty() ? "" : verdict.culprits.front().host;
    verdict.next = {gpu_error_advice(error, host)};
    if (undated)
        verdict.next.insert(verdict.next.begin(),
                            "That line has no date: `dmesg -T` shows whether it came while this job ran.");
    return verdict;
}

Ruling gpu_at_fault(const LogIndex& hearing) {
    const bool own_error = std::ranges::any_of(program_errors(hearing), [](const Clue* clue) {
        // CUDA's libraries raise this one.
        return clue->device != "RuntimeError";
    });
    if (own_error && std::ranges::all_of(hearing.clues({Sign::gpu_fault}), is_undated)) return std::nullopt;
    return failed_gpu(hearing);
}

Ruling failed_cuda_call(const LogIndex& hearing) {
    const Onset waits(hearing.clues({Sign::timed_out}));
    const Clues all =
        only(hearing.clues({Sign::gpu_full, Sign::p2p_failed, Sign::cuda_failed}), [&](const Clue* clue) {
            const Clue* first = hearing.complaint_of(clue->origin);
            if (clue->sign == Sign::cuda_failed && hearing.outlived_init()) return false;
            // That GPUs which are linked have no peer access only makes a job slow.
            return waits.precedes(*clue) != true && (first == nullptr || first->sign != Sign::peer_lost) &&
                   !says(*clue, {"P2P is disabled", "driver shutting down"});
        });
    if (all.empty()) return std::nullopt;
    const Clues clues = preferring(all, [](const Clue* clue) { return clue->sign != Sign::cuda_failed; });
    LineOrigins origins = origins_of(clues);
    Verdict verdict{.cause = Cause::gpu_error, .certainty = Certainty::likely};
    if (clues.front()->sign == Sign::gpu_full) {
        verdict.summary = gpu_error_summary(GpuError::out_of_memory);
        verdict.next = {gpu_error_advice(GpuError::out_of_memory, "")};
    } else if (clues.front()->sign == Sign::p2p_failed) {
        origins = hosts_of(origins);
        verdict.cause = Cause::p2p_stall;
        verdict.summary = "GPUs could not map each other's memory";
        verdict.next = {
            "Run again with NCCL_P2P_DISABLE=1. If that works, let each task see all of its node's GPUs "
            "(--gpu-bind=none), and check PCIe ACS and the IOMMU."};
    } else {
        verdict.certainty = Certainty::possible;
        verdict.summary = gpu_error_summary(GpuError::program);
        verdict.next = {gpu_error_advice(GpuError::program, "")};
    }
    verdict.summary += on_whom(origins);
    verdict.culprits = culprits_of(origins);
    cite(verdict, clues);
    return verdict;
}

}  // namespace nccl_diag::logged
