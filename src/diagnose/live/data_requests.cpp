#include "diagnose/live/data_requests.h"

#include <algorithm>

#include "diagnose/links.h"
#include "diagnose/live/condition.h"
#include "diagnose/policy.h"
#include "stacks/places.h"

namespace nccl_diag {
namespace {

constexpr std::size_t max_nodes_tested = 8;
constexpr std::size_t max_addresses_tested = 4;
constexpr std::size_t max_liveness_probes = 256;
constexpr std::size_t max_full_states = 48;
constexpr std::size_t max_roots_in_full = 16;
constexpr std::size_t max_tasks_debugged = 1024;
constexpr std::size_t max_counts_sampled = 8;

Seconds stacks_due_after(const JobView& job) {
    return std::max(min_wait, job.notice() - request_lead);
}

bool is_cycle(const Stall& stall) {
    return stall.roots.empty() && stall.inside() == nullptr;
}

void want_stacks(const JobView& job, ProcRef id, std::optional<Seconds> no_older_than,
                 DataRequests& requests) {
    const Process& process = job.process(id);
    if (process.exit || !job.in_sight(id) || process.state == RunState::debugged) return;
    const Stacks* stacks = present_stacks(process);
    const bool partial =
        stacks != nullptr && leading_thread(*stacks) == nullptr &&
        !std::ranges::all_of(stacks->threads, [](auto& thread) { return thread.frames.empty(); });
    if (partial) no_older_than = std::min(no_older_than.value_or(job.notice()), job.notice());
    if (stacks == nullptr ||
        (no_older_than && job.now() - stacks->taken_at > std::max(*no_older_than, request_lead))) {
        requests.stacks.push_back(job.at(id).task->id);
    }
}

/// The ends of failing connections and the nodes on odd interfaces, and then others to compare with.
ProcRefs nodes_to_test(const JobView& job, const ProcRefs& ranks) {
    std::set<std::string> suspects;
    for (const FailedConnection& failure : failed_connections(job, ranks)) {
        if (suspects.size() < max_nodes_tested / 2) suspects.insert({failure.from, failure.to});
    }
    std::map<std::string, std::size_t> users_of;
    for (const ProcRef id : ranks) {
        ++users_of[job.process(id).log.interface];
    }
    std::vector<std::tuple<bool, std::size_t, ProcRef>> order;
    order.reserve(ranks.size());
    for (const ProcRef id : ranks) {
        order.emplace_back(!suspects.contains(job.at(id).host()), users_of[job.process(id).log.interface],
                           id);
    }
    std::ranges::sort(order);
    ProcRefs chosen;
    std::set<std::string> hosts;
    for (const auto& [unsuspected, users, id] : order) {
        const bool ready =
            job.at(id).task->contact == Contact::live && job.at(id).task->connect_test_port != 0;
        if (ready && chosen.size() < max_nodes_tested && hosts.insert(job.at(id).host()).second)
            chosen.push_back(id);
    }
    return chosen;
}

void want_connect_tests(const JobView& job, const ProcRefs& ranks, DataRequests& requests) {
    const ProcRefs nodes = nodes_to_test(job, ranks);
    for (const ProcRef target : nodes) {
        want_full_state(job, target, requests);
        const Task& task = *job.at(target).task;
        const std::string offered = offered_address(job.process(target));
        if (offered.empty()) continue;
        std::vector<std::string> addresses{offered};
        for (const Interface& interface : task.interfaces) {
            const bool usable = !interface.host_local && interface.address != offered &&
                                !interface.address.starts_with("fe80");
            if (usable && addresses.size() < max_addresses_tested) addresses.push_back(interface.address);
        }
        for (const ProcRef source : nodes) {
            const Task& from = *job.at(source).task;
            if (source == target || !std::ranges::all_of(from.connect_tests, &ConnectTest::is_liveness_probe))
                continue;
            for (const std::string& address : addresses) {
                requests.connect_tests[from.id].push_back(
                    {.task = task.id, .address = address, .port = task.connect_test_port});
            }
        }
    }
}

/// A node that ignores the collector's host may be only behind a firewall, so its peers try it too.
void want_liveness_probes(const JobView& job, const Stall& stall, DataRequests& requests) {
    std::vector<ConnectTest> probes;
    std::set<std::string> hosts;
    for (const ProcRef id : stall.roots) {
        const Task& task = *job.at(id).task;
        if (task.contact != Contact::unreachable || hosts.size() == max_liveness_probes) continue;
        const std::string address = offered_address(job.process(id));
        const auto own = std::ranges::find(task.interfaces, address, &Interface::address);
        if (address.empty() || (own != task.interfaces.end() && own->host_local)) continue;
        if (hosts.insert(task.node).second) probes.push_back({.task = task.id, .address = address});
    }
    const auto prober = std::ranges::find_if(
        stall.waiters, [&](ProcRef id) { return job.at(id).task->contact == Contact::live; });
    if (!probes.empty() && prober != stall.waiters.end())
        requests.connect_tests.try_emplace(job.at(*prober).task->id, std::move(probes));
}

/// Members at different counts can be compared only through their histories, and one at each count will do.
void want_sample_of(const JobView& job, const Wait& wait, DataRequests& requests) {
    if (wait.kind != WaitKind::collective) return want_full_state(job, wait.waiters.front(), requests);
    const auto latest = [](const Track& track) {
        return track.digests.empty() ? 0 : track.digests.back().weighted;
    };
    std::set<std::pair<std::uint64_t, std::uint64_t>> sampled;
    for (const auto& [proc, comm] : job.members_of(wait.comm->id).members) {
        const bool novel = sampled.size() < max_counts_sampled && !is_out_of_action(job, proc) &&
                           sampled.emplace(latest(comm->calls), latest(comm->launches)).second;
        if (novel || comm == wait.comm) want_full_state(job, proc, requests);
    }
}

/// The ends of the chain, and some who wait there.
void want_full_states(const JobView& job, const Stall& stall, DataRequests& requests) {
    for (std::size_t i = 0; i < std::min(stall.roots.size(), max_roots_in_full); ++i) {
        want_full_state(job, stall.roots[i], requests);
    }
    const auto is_root = [&](ProcRef id) { return std::ranges::binary_search(stall.roots, id); };
    for (const Wait& wait : stall.waits) {
        if (requests.full_state.size() >= max_full_states) return;
        if (is_cycle(stall) || wait.all_inside() || std::ranges::any_of(wait.awaited, is_root))
            want_sample_of(job, wait, requests);
    }
}

/// Only stacks show that ranks spin in MPI, or without the profiler in a graph or an operation that all have
/// issued. While every rank seems busy that is most likely work, so one rank is looked at before the others
/// are.
void look_for_gpu_waits(const JobView& job, Seconds quiet, bool some_rest, DataRequests& requests) {
    if (quiet < stacks_due_after(job)) return;
    const auto unseen = [&](const Communicator& comm) {
        return comm.state == CommunicatorState::ready && comm.size > 1 && (some_rest || !sees_gpu(comm)) &&
               comm.calls.count + comm.p2p_ops != 0;
    };
    ProcRefs suspects;
    std::ranges::copy_if(job.ranks(), std::back_inserter(suspects), [&](ProcRef id) {
        return !is_out_of_action(job, id) && may_be_spinning(job, id) &&
               std::ranges::any_of(job.process(id).communicators, unseen);
    });
    if (suspects.empty()) return;
    const bool first_waits =
        (waits_for_gpu(job, suspects.front()) && !gpu_is_busy(job.process(suspects.front()))) ||
        library_wait(job, suspects.front()) != KnownWait::none;
    if (!some_rest && !first_waits) suspects.resize(1);
    for (const ProcRef id : suspects) {
        want_stacks(job, id, std::max(job.notice(), quiet / 2), requests);
    }
}

/// A rank that waits for its GPU may be held by an operation of any of its communicators. The other ranks of
/// that operation seem to work while they spin or move its bytes, and only their stacks join them to the
/// stall.
void want_stacks_behind_gpus(const JobView& job, const Stall& stall, DataRequests& requests) {
    const auto may_be_held = [&](ProcRef id) {
        return waits_for_gpu(job, id) && condition_of(job, id) != Condition::working;
    };
    const bool ends_at_gpu = is_cycle(stall) || std::ranges::any_of(stall.roots, may_be_held);
    if (std::ranges::none_of(stall.waits, &Wait::presumed) && (job.evidence().large || !ends_at_gpu)) return;
    for (const ProcRef id : job.ranks()) {
        if (stands_still(job, id)) want_stacks(job, id, std::nullopt, requests);
    }
}

/// cuda-gdb may leave a GPU suspended for good, so it is used only on ranks that are about to be ended
/// anyway.
bool may_use_debugger(const JobView& job, const Verdict& verdict) {
    const std::optional<Seconds> end = ended_after(verdict, job.evidence().thresholds);
    return end && *end - verdict.stalled_for <= request_lead;
}

/// Asks once in a stall, and only about a rank that waits for a GPU which has moved no memory.
void want_kernel_of(const JobView& job, ProcRef id, DataRequests& requests) {
    const Process& process = job.process(id);
    const bool asked = process.kernels && process.kernels->asked_at >= process.advanced_at;
    if (!asked && !is_out_of_action(job, id) && present_wait(process) == KnownWait::cuda &&
        !gpu_is_busy(process) && condition_of(job, id) != Condition::working &&
        requests.kernels.size() < max_tasks_debugged)
        requests.kernels.insert(job.at(id).task->id);
}

void want_kernels(const JobView& job, const Stall& stall, DataRequests& requests) {
    for (const Wait& wait : stall.waits) {
        const bool any_may_be_held =
            wait.presumed && wait.all_inside() && wait.waiters.size() <= max_tasks_debugged;
        for (const ProcRef id : any_may_be_held ? wait.waiters : only(wait.enqueued, [&](ProcRef one) {
                 return std::ranges::binary_search(stall.roots, one);
             })) {
            want_kernel_of(job, id, requests);
        }
    }
}

}  // namespace

void request_for_mismatch(const JobView& job, const CommMembers& group, DataRequests& requests) {
    const auto is_quiet = [&](const CommMember& member) {
        return job.since(job.process(member.proc).advanced_at) >= min_wait;
    };
    if (job.evidence().large || !std::ranges::all_of(group.members, is_quiet)) return;
    for (const CommMember& member : group.members) {
        if (may_be_spinning(job, member.proc)) want_stacks(job, member.proc, std::nullopt, requests);
    }
}

void request_for_still_job(const JobView& job, const Verdict& verdict, DataRequests& requests) {
    const RankIds& shown = verdict.subject.who.empty() ? verdict.subject.others : verdict.subject.who;
    if (verdict.stalled_for < 2 * job.notice() || !shown.front().process) return;
    const auto first = static_cast<ProcRef>(shown.front().process.value_or(0));
    want_full_state(job, first, requests);
    if (may_use_debugger(job, verdict)) want_kernel_of(job, first, requests);
}

void want_full_state(const JobView& job, ProcRef id, DataRequests& requests) {
    const Task& task = *job.at(id).task;
    if (job.evidence().large && task.contact == Contact::live && requests.full_state.size() < max_full_states)
        requests.full_state.insert(task.id);
}

void request_for_stall(const JobView& job, const Stall& stall, const Verdict& verdict,
                       DataRequests& requests) {
    const bool has_dead = std::ranges::any_of(stall.roots, [&](ProcRef id) { return job.dead(id); });
    if (verdict.stall_class != StallClass::forever && !has_dead && stall.age < stacks_due_after(job)) {
        // Only histories may show a mismatch, which is reported at once.
        if (job.evidence().large && stall.roots.empty()) want_full_states(job, stall, requests);
        return;
    }
    want_liveness_probes(job, stall, requests);
    if (may_use_debugger(job, verdict)) want_kernels(job, stall, requests);
    // Stacks bring PyTorch's process groups, which may show why ranks do not find each other.
    if (!job.evidence().large && std::ranges::any_of(stall.waits, &Wait::guessed)) {
        for (const ProcRef id : job.ranks()) {
            if (!job.process(id).call_sites.empty() && condition_of(job, id) != Condition::unseen)
                want_stacks(job, id, std::nullopt, requests);
        }
    }
    const Seconds until_reported = reported_after(verdict, job.evidence().thresholds) - verdict.stalled_for;
    const bool soon_reported = until_reported <= request_lead || has_dead;
    // A rank that spins may go back to work, and the reverse; only a new stack tells which it does now.
    const std::optional<Seconds> end = ended_after(verdict, job.evidence().thresholds);
    const bool soon_ended = end && *end - verdict.stalled_for <= 2 * job.notice();
    const Seconds refresh = soon_ended ? job.notice() : std::max(job.notice(), stall.age / 4);
    for (const ProcRef id : stall.roots.empty() ? stall.waiters : stall.roots) {
        const Process& process = job.process(id);
        const bool busy = !stall.roots.empty() || is_blocked(process) != true || gpu_is_busy(process);
        if (soon_reported || may_be_spinning(job, id))
            want_stacks(job, id, busy ? std::optional(refresh) : std::nullopt, requests);
    }
    if (job.evidence().large && (soon_reported || stall.roots.empty()))
        want_full_states(job, stall, requests);
    want_stacks_behind_gpus(job, stall, requests);
    if (!soon_reported) return;
    for (const ProcRef id : stall.waiters) {
        want_stacks(job, id, std::nullopt, requests);
    }
    // Only a stack shows that a member waits behind its own queue, and a cycle's vote needs every member.
    for (const Wait& wait : stall.waits) {
        if (!is_cycle(stall) || wait.kind != WaitKind::collective) continue;
        for (const CommMember& member : job.members_of(wait.comm->id).members) {
            want_stacks(job, member.proc, std::nullopt, requests);
        }
    }
    const bool network_in_doubt =
        verdict.cause == Cause::network_unreachable || verdict.cause == Cause::wrong_interface ||
        (stall.inside() != nullptr && stall.roots.empty() && verdict.stall_class == StallClass::stuck);
    if (network_in_doubt) want_connect_tests(job, stall.everyone(), requests);
}

void request_after_termination(const JobView& job, DataRequests& requests) {
    const auto advances = [&](ProcRef id) {
        return job.since(job.process(id).advanced_at) < std::max(stacks_due_after(job), job.stillness());
    };
    if (std::ranges::any_of(job.ranks(), advances)) return;
    requests.sample_in_detail = true;
    for (const ProcRef id : job.ranks()) {
        if (condition_of(job, id) == Condition::working && may_be_spinning(job, id))
            want_stacks(job, id, std::max(job.notice(), job.since(job.process(id).advanced_at) / 4),
                        requests);
    }
}

void request_for_hidden_waits(const JobView& job, const Stalls& found, DataRequests& requests) {
    for (const ProcRef id : found.working_ahead) {
        // One that has woken, or stopped working, may have begun to wait.
        if (!may_be_spinning(job, id)) continue;
        want_stacks(job, id, std::max(job.notice(), job.since(job.process(id).advanced_at) / 4), requests);
    }
    requests.sample_in_detail = requests.sample_in_detail || found.any_pending;
    // A wait that only some ranks' stacks show is a reason to look at the others too.
    const bool ledgers_show_wait = std::ranges::any_of(found.stalls, [](const Stall& stall) {
        const Wait& first = stall.waits.front();
        return first.kind != WaitKind::rendezvous && first.kind != WaitKind::library && !first.presumed;
    });
    if (ledgers_show_wait || job.ranks().size() < 2) return;

    Seconds quiet = job.since({});
    Seconds longest_rest = 0;
    bool crashed = false;
    bool loaded = false;
    for (const ProcRef id : job.ranks()) {
        const Process& process = job.process(id);
        quiet = std::min(quiet, job.since(process.advanced_at));
        const bool gone = is_out_of_action(job, id) &&
                          !(job.dead(id) && !process.communicators.empty() && process.exit->status == 0);
        longest_rest = std::max(longest_rest, gone ? job.since(process.advanced_at) : resting_for(job, id));
        crashed = crashed || (job.dead(id) && (process.exit->status != 0 || job.comms().empty()));
        loaded = loaded || (process.nccl_loaded && !process.exit);
    }
    look_for_gpu_waits(job, quiet, longest_rest >= job.stillness(), requests);
    if (!loaded || std::min(quiet, longest_rest) < job.stillness()) return;
    requests.sample_in_detail = true;

    const Seconds rest_needed = crashed ? min_wait : stacks_due_after(job);
    for (const ProcRef id : job.ranks()) {
        const Process& process = job.process(id);
        const Seconds rest = resting_for(job, id);
        // MPI hands out the id at full CPU, and without a profiler only a stack shows a wait for the GPU.
        const bool unprofiled = std::ranges::none_of(process.communicators, sees_gpu) ||
                                std::ranges::any_of(process.communicators, &Communicator::error);
        const bool blind = unprofiled && (job.comms().empty() || crashed);
        const bool may_host_store = job.comms().empty() && job.at(id).rank == 0;
        const bool may_only_seem_busy = may_host_store || (rest == 0 && blind && may_be_spinning(job, id));
        const bool suspect =
            rest >= rest_needed || (may_only_seem_busy && std::min(quiet, longest_rest) >= rest_needed);
        if (!process.nccl_loaded || !suspect) continue;
        const bool worked_since = rest > 0 && process.stacks && last_work(process) > process.stacks->taken_at;
        want_stacks(job, id, worked_since ? 0 : std::max(job.notice(), (rest > 0 ? rest : quiet) / 2),
                    requests);
    }
}

}  // namespace nccl_diag
