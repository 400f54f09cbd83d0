#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <set>

#include "diagnose/causes.h"
#include "diagnose/live/condition.h"
#include "evidence/wording.h"
#include "util/format.h"

namespace nccl_diag {
namespace {

constexpr int remote_error = 6;
/// Deaths this close together cannot be put in order, nor can one have caused the other.
constexpr Seconds simultaneous = 0.02;

const Exit& exit_of(const JobView& job, ProcRef id) {
    return *job.process(id).exit;
}

bool has_event(const Process& process, EventKind kind) {
    return std::ranges::count(process.log.events, kind, &Event::kind) != 0;
}

bool lost_a_peer(const Process& process) {
    return has_event(process, EventKind::peer_closed) ||
           std::ranges::count(process.communicators, remote_error, &Communicator::error) != 0;
}

/// A launcher sends SIGTERM to the rest once one worker has failed.
bool stopped_by_launcher(const JobView& job, ProcRef id) {
    const Exit& exit = exit_of(job, id);
    return exit.signal == SIGTERM &&
           std::ranges::any_of(job.at(id).task->processes, [&](const Process& other) {
               return other.exit && other.exit->at <= exit.at && other.exit->signal != SIGTERM &&
                      other.exit->status != 0;
           });
}

/// Those whose death nothing before it explains. Alike deaths that saw no error are all named.
ProcRefs first_to_die(const JobView& job, ProcRefs dead) {
    const auto order = [&](ProcRef id) {
        const Process& process = job.process(id);
        const bool effect = died_of_an_error(process) || stopped_by_launcher(job, id);
        return std::tuple(effect, effect && lost_a_peer(process), process.exit->at);
    };
    std::ranges::sort(dead, {}, order);
    const ProcRef first = dead.front();
    const Exit& exit = exit_of(job, first);
    std::erase_if(dead, [&](ProcRef id) {
        const Exit& other = exit_of(job, id);
        const bool alike = other.status == exit.status && other.signal == exit.signal &&
                           std::get<0>(order(id)) == std::get<0>(order(first));
        const bool before_nccl = !uses_nccl(job.process(id)) && !uses_nccl(job.process(first));
        const bool finished = other.status == 0 && !lost_a_peer(job.process(id));
        return !alike || (other.at - exit.at > simultaneous && !before_nccl && !finished);
    });
    sort_unique(dead);
    return dead;
}

std::string advice(const JobView& job, ProcRef id) {
    const Exit& exit = exit_of(job, id);
    const std::string who = job.short_name({id});
    if (exit.out_of_memory)
        return "Ask for more memory with --mem, or use less: the kernel had none left for " + who + ".";
    if (exit.signal == SIGKILL)
        return fmt::format("Find who killed {}: `dmesg` on {} shows whether it was for memory.", who,
                           job.at(id).host());
    if (exit.status == 0)
        return fmt::format(
            "{} finished before the others: look for an early return, or a shorter share of the data.", who);
    return fmt::format("Read the last output of {}. What the other ranks report after it is an effect.", who);
}

void describe(const JobView& job, const ProcRefs& culprits, const std::string& circumstance,
              Verdict& verdict) {
    const ProcRef first = culprits.front();
    const Process& process = job.process(first);
    verdict.summary = fmt::format("{} {} {}", job.name(culprits), exit_text(*process.exit), circumstance);
    if (const auto was = verdict.summary.find(" was killed");
        was != std::string::npos && culprits.size() > 1) {
        verdict.summary.replace(was, 4, " were");
    }
    verdict.details.push_back(identity_text(job, first) + " " + exit_text(*process.exit));
    if (!process.log.events.empty())
        verdict.details.push_back("NCCL had told it: " + process.log.events.front().text);
    verdict.next = {advice(job, first)};
    verdict.place.clear();
    if (died_of_an_error(process) && lost_a_peer(process)) {
        verdict.certainty = Certainty::possible;
        verdict.culprits.clear();
        verdict.next = {
            "It only reported that a peer had gone. Look in the job's output for the first error."};
    }
}

/// A rank whose GPU fails usually learns of it from CUDA and exits, with no word from NCCL.
std::optional<Verdict> gpu_fault_before_death(const JobView& job, const ProcRefs& dead) {
    if (!job.failed(dead.front())) return std::nullopt;
    std::optional<Verdict> fault = hardware_fault(job, {}, dead, job.process(dead.front()).started_at);
    return fault && fault->cause == Cause::gpu_error ? fault : std::nullopt;
}

/// Whether it ended with work outstanding that its peers had issued.
bool left_early(const JobView& job, ProcRef id) {
    return std::ranges::any_of(job.process(id).communicators, [&](const Communicator& comm) {
        if (comm.id == 0 || !comm.wrapped) return false;
        const CommMembers& group = job.members_of(comm.id);
        return comm.state == CommunicatorState::initialising ||
               std::ranges::any_of(group.members, [&](const CommMember& member) {
                   return group.collectives_of(*member.comm) > group.collectives_of(comm);
               });
    });
}

bool is_done_with_nccl(const Process& process) {
    return !process.communicators.empty() &&
           std::ranges::all_of(process.communicators, [](const Communicator& comm) {
               return comm.state == CommunicatorState::destroyed;
           });
}

/// Whether its end may be Slurm's doing: a signal for the whole step, or a SIGKILL that took the agent too.
bool ended_by_slurm(const JobView& job, ProcRef id) {
    const Task& task = *job.at(id).task;
    const Exit& exit = exit_of(job, id);
    if (exit.signal == SIGINT || (exit.signal && std::ranges::count(task.signals, *exit.signal) != 0))
        return true;
    const bool killed = exit.signal == SIGKILL || (!exit.signal && !exit.status);
    return killed && !exit.out_of_memory && task.contact == Contact::lost && task.heard_at - exit.at < 0.5;
}

}  // namespace

bool died_of_an_error(const Process& process) {
    const bool outright = process.exit->signal && process.exit->signal != SIGABRT &&
                          process.exit->signal != SIGTERM && process.exit->signal != SIGPIPE;
    if (outright || process.exit->status == 0) return false;
    return lost_a_peer(process) || has_event(process, EventKind::connect_failed) ||
           has_event(process, EventKind::rdma_error) || has_event(process, EventKind::gpu_error) ||
           std::ranges::any_of(process.communicators,
                               [](const Communicator& comm) { return comm.error != 0; });
}

Verdict dead_ranks(const JobView& job, const Stall& stall, const ProcRefs& dead) {
    const ProcRefs culprits = first_to_die(job, dead);
    Verdict verdict = blame(job, stall, culprits, Cause::rank_died, StallClass::forever);
    verdict.stalled_for = std::min(stall.age, job.since(exit_of(job, culprits.front()).at));
    const Wait& wait = stall.wait_for(culprits);
    describe(job, culprits, "while the others wait in " + stage_of(wait), verdict);
    std::optional<Verdict> fault = gpu_fault_before_death(job, culprits);
    if (!fault) return verdict;
    fault->details.insert(fault->details.begin(), verdict.details.begin(), verdict.details.end());
    fault->stall_class = verdict.stall_class;
    fault->stalled_for = verdict.stalled_for;
    return *fault;
}

bool only_felt_cancellation(const JobView& job, const ProcRefs& failed) {
    // Over a heartbeat, and the time that Slurm takes to reach all nodes.
    constexpr Seconds spread = 2;
    const Moment failed_at = exit_of(job, failed.front()).at;
    // SIGKILL takes the agents too. One node's may have gone for reasons of its own.
    std::set<std::string> killed;
    for (const ProcRef id : job.ranks()) {
        const Task& task = *job.at(id).task;
        const bool vanished = job.process(id).exit ? ended_by_slurm(job, id) : task.contact == Contact::lost;
        if (vanished && std::abs(task.heard_at - failed_at) < spread) killed.insert(task.node);
    }
    return killed.size() > 1 &&
           std::ranges::all_of(failed, [&](ProcRef id) { return lost_a_peer(job.process(id)); });
}

std::optional<Verdict> fatal_death(const JobView& job) {
    ProcRefs dead;
    for (const ProcRef id : job.procs()) {
        if (!job.dead(id) || job.at(id).role == Role::launcher || ended_by_slurm(job, id)) continue;
        const Exit& exit = exit_of(job, id);
        if (exit.at < job.recovered_at() && (uses_nccl(job.process(id)) || job.process(id).ended_by_us))
            continue;
        if (exit.status == 0 ? left_early(job, id) : !is_done_with_nccl(job.process(id))) dead.push_back(id);
    }
    if (dead.empty()) return std::nullopt;
    const ProcRefs culprits = first_to_die(job, dead);
    const Process& first = job.process(culprits.front());
    if (died_of_an_error(first)) return std::nullopt;
    if (auto fault = gpu_fault_before_death(job, culprits)) return fault;

    // One that was already out of sight may have failed first, or kept the others waiting until they gave up.
    const auto was_unseen = [&](ProcRef id) {
        const Task& task = *job.at(id).task;
        return !job.process(id).exit && task.contact == Contact::lost &&
               first.exit->at - task.heard_at > job.stillness();
    };
    const bool outright =
        first.exit->signal && first.exit->signal != SIGABRT && first.exit->signal != SIGTERM;
    if (!outright && std::ranges::any_of(job.ranks(), was_unseen)) return std::nullopt;

    // If all fail alike and for reasons of their own, or the others finish, no rank has brought them down.
    const auto brought_down = std::ranges::count_if(job.ranks(), [&](ProcRef id) {
        const Process& other = job.process(id);
        if (std::ranges::binary_search(culprits, id) || !uses_nccl(other) || is_done_with_nccl(other))
            return false;
        if (!other.exit) return job.at(id).task->contact == Contact::lost && !was_unseen(id);
        const bool alike =
            other.exit->status == first.exit->status && other.exit->signal == first.exit->signal;
        return other.exit->status != 0 &&
               (died_of_an_error(other) || !alike || left_early(job, culprits.front()));
    });
    if (brought_down == 0) return std::nullopt;
    if (auto extra = extra_collective(job, culprits.front())) return extra;

    Verdict verdict{
        .cause = Cause::rank_died, .certainty = Certainty::likely, .culprits = job.culprits(culprits)};
    describe(job, culprits, "before the others failed", verdict);
    verdict.details.push_back(count_text(brought_down, "other rank") + " failed or were ended after it");
    return verdict;
}

}  // namespace nccl_diag
