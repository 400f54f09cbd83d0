#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "diagnose/live/stalls.h"

// The rules, one file each under causes/. None asks whether its verdict is due yet.

namespace nccl_diag {

/// A verdict on a stall that these ranks hold up, with the waits that lead to them. The summary is left to
/// fill.
Verdict blame(const JobView& job, const Stall& stall, const ProcRefs& culprits, Cause cause,
              StallClass stall_class);

/// "NCCL init" or "collective 12".
std::string stage_of(const Wait& wait);

/// rank-missing or rank-behind, for a stall whose roots are alive.
Verdict absent_ranks(const JobView& job, const Stall& stall);
Verdict frozen_ranks(const JobView& job, const Stall& stall, const ProcRefs& frozen);
Verdict lost_nodes(const JobView& job, const Stall& stall, const ProcRefs& unreachable);
Verdict dead_ranks(const JobView& job, const Stall& stall, const ProcRefs& dead);

/// Whether NCCL had told it of trouble with a peer or a device, so that its death is an effect.
bool died_of_an_error(const Process& process);

/// Whether these ranks failed only because Slurm, in killing the step, reached their peers first.
bool only_felt_cancellation(const JobView& job, const ProcRefs& failed);

/// The death that brought down a step which has ended without a stall.
std::optional<Verdict> fatal_death(const JobView& job);

/// For a stall without roots. Nothing if its waits form no cycle.
std::optional<Verdict> deadlock(const JobView& job, const Stall& stall);

/// init-stall, collective-stall or p2p-stall: only the place is known.
Verdict unexplained(const JobView& job, const Stall& stall, const Wait& wait);
bool moves_bytes(const JobView& job, const Stall& stall);

/// network-unreachable or wrong-interface, from the connections of these ranks. The hold is left to fill.
std::optional<Verdict> network_fault(const JobView& job, const ProcRefs& ranks);

/// rdma-error or gpu-error, from what these ranks logged after `since` and what the nodes of `local` saw.
std::optional<Verdict> hardware_fault(const JobView& job, const ProcRefs& ranks, const ProcRefs& local,
                                      Moment since);

/// The fault of the set-up that one of NCCL's warnings points to, with no culprits. The setting behind it is
/// looked for among `known`, or else in the process, which may be empty.
std::optional<Verdict> setup_warning(std::string_view warning, const Process& process,
                                     const std::vector<SetupFinding>* known = nullptr);

/// The fault of the set-up for which NCCL failed some of these ranks. The hold is left to fill.
std::optional<Verdict> setup_failure(const JobView& job, const ProcRefs& ranks);
std::optional<Verdict> failed_setup(const JobView& job, const Stall& stall);

/// A difference that keeps these ranks, which are sorted, from working together. The hold is left to fill.
/// `only_logged` leaves out all but the releases and networks that NCCL itself has named.
std::optional<Verdict> setup_mismatch(const JobView& job, const ProcRefs& ranks, bool only_logged = false);

bool was_refused(const Task& task);
/// For a step with a task that was not run. It is `healthy` while the other tasks may yet be refused too.
std::optional<Verdict> refusal(const Evidence& evidence);

std::optional<SetupFinding> slow_init(const JobView& job);

std::optional<Verdict> init_mismatch(const JobView& job, const CommMembers& group);

struct Mismatch {
    Verdict verdict;
    std::uint64_t seen_at = 0;  ///< The count at which digests differ.
    bool settled = false;       ///< Every history that can come has come.
    ProcRefs witnesses;         ///< One of each side.
    bool decided = false;       ///< Enough ranks have come that far to say who is at fault.
};
std::optional<Mismatch> collective_mismatch(const JobView& job, const CommMembers& group);

/// If most of a communicator's ranks finished where `finisher` did: the few that went on.
std::optional<Verdict> extra_collective(const JobView& job, ProcRef finisher);

std::vector<Verdict> stragglers(const JobView& job);

}  // namespace nccl_diag
