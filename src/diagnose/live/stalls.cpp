#include "diagnose/live/stalls.h"

#include <algorithm>
#include <map>

#include "diagnose/live/condition.h"
#include "diagnose/waits/components.h"

namespace nccl_diag {
namespace {

constexpr std::size_t max_links_shown = 5;

bool works_ahead(const JobView& job, ProcRef id) {
    if (job.given_up_at() || condition_of(job, id) != Condition::working) return false;
    const Process& process = job.process(id);
    // Where tracing is forbidden, only work that spinning cannot explain counts.
    return !is_blocked(process).value_or(present_stacks(process) == nullptr || may_be_spinning(job, id));
}

/// A rank that has only posted an operation is no waiter while it sleeps. Where the probe cannot see it poll,
/// that holds only for a send or receive. And what it has posted to a rank that has failed will never finish.
bool sleeps_ahead(const JobView& job, ProcRef id, const Wait& wait, bool awaits_failed) {
    const Process& process = job.process(id);
    return !wait.before_operations() && !wait.comm->in_call && !awaits_failed && !job.given_up_at() &&
           sleeps(process) && (process.driver_probed || wait.kind == WaitKind::p2p);
}

void drop_those_ahead(const JobView& job, Wait& wait, ProcRefs& dropped) {
    if (wait.kind == WaitKind::library) return;
    const bool awaits_failed = std::ranges::any_of(wait.awaited, [&](ProcRef id) { return job.failed(id); });
    std::erase_if(wait.waiters, [&](ProcRef id) {
        if (!works_ahead(job, id) && !sleeps_ahead(job, id, wait, awaits_failed)) return false;
        dropped.push_back(id);
        return true;
    });
}

bool has_pending(const Process& process) {
    return std::ranges::any_of(process.communicators, [](const Communicator& comm) {
        const bool unknown_to_gpu = comm.error != 0 || (!sees_gpu(comm) && comm.p2p_ops != 0);
        return comm.state == CommunicatorState::ready && (comm.in_p2p || comm.in_call || unknown_to_gpu);
    });
}

/// The abort with which a rank gave up is no progress.
Moment waiting_since(const JobView& job, const Process& process) {
    Seconds waited = 0;
    for (const Communicator& comm : process.communicators) {
        if (job.given_up_at() && comm.state == CommunicatorState::aborted)
            waited = std::max(waited, comm.waited_before_abort);
    }
    return process.advanced_at + -waited;
}

void find_ends(const JobView& job, Stall& stall) {
    auto [waiters, roots] = ends_of(stall.waits);
    stall.waiters = std::move(waiters);
    stall.roots = std::move(roots);
    Moment last_advance = std::ranges::max_element(stall.waits, {}, &Wait::since)->since;
    for (const ProcRef id : stall.everyone()) {
        last_advance = std::max(last_advance, waiting_since(job, job.process(id)));
    }
    stall.age = job.since(last_advance);
}

/// A server's first rank waits for a request, and the others for it to pass that on.
bool waits_for_requests(const JobView& job, const Stall& stall) {
    const auto passes_on = [](const Wait& wait) {
        return wait.kind == WaitKind::library || wait.site.kind == SiteKind::receive ||
               (wait.site.operation && wait.site.operation->function == "Broadcast");
    };
    const auto serves = [&](ProcRef id) {
        return !is_out_of_action(job, id) && serves_requests(job.process(id));
    };
    return !stall.roots.empty() && !job.given_up_at() && std::ranges::all_of(stall.roots, serves) &&
           std::ranges::all_of(stall.waits, passes_on);
}

bool overlap(const ProcRefs& sorted, const ProcRefs& ids) {
    return std::ranges::any_of(ids, [&](ProcRef id) { return std::ranges::binary_search(sorted, id); });
}

}  // namespace

const Wait& Stall::wait_for(const ProcRefs& ids) const {
    ProcRefs sorted = ids;
    sort_unique(sorted);
    return *std::ranges::max_element(waits, {}, [&](const Wait& wait) {
        return std::tuple(overlap(sorted, wait.awaited), wait.needed == 0, wait.before_operations(),
                          wait.kind != WaitKind::p2p, wait.waiters.size());
    });
}

ProcRefs Stall::surely_awaited() const {
    ProcRefs sure;
    for (const Wait& wait : waits) {
        if (wait.needed != 0) continue;
        std::ranges::copy_if(wait.awaited, std::back_inserter(sure),
                             [&](ProcRef id) { return std::ranges::binary_search(roots, id); });
    }
    sort_unique(sure);
    return sure;
}

const Wait* Stall::inside() const {
    const auto found = std::ranges::find_if(waits, &Wait::all_inside);
    return found == waits.end() ? nullptr : &*found;
}

ProcRefs Stall::everyone() const {
    ProcRefs all = waiters;
    all.insert(all.end(), roots.begin(), roots.end());
    sort_unique(all);
    return all;
}

Stalls find_stalls(const JobView& job) {
    std::vector<Wait> waits;
    add_init_waits(job, waits);
    for (const CommMembers& group : job.comms()) {
        add_collective_wait(job, group, waits);
        add_host_call_wait(job, group, waits);
        add_p2p_waits(job, group, waits);
    }
    add_queue_waits(job, waits);
    add_presumed_waits(job, waits);
    Stalls found;
    found.any_pending = !waits.empty() || std::ranges::any_of(job.ranks(), [&](ProcRef id) {
        return stands_still(job, id) && has_pending(job.process(id));
    });
    if (waits.empty()) add_rendezvous_wait(job, waits);
    if (waits.empty() || waits.front().kind != WaitKind::rendezvous) add_library_waits(job, waits);

    Components components(job.procs().size());
    for (Wait& wait : waits) {
        drop_those_ahead(job, wait, found.working_ahead);
        if (wait.waiters.empty()) continue;
        components.join(wait.waiters.front(), wait.waiters);
        components.join(wait.waiters.front(), wait.awaited);
        components.join(wait.waiters.front(), wait.partners);
    }
    sort_unique(found.working_ahead);

    std::map<std::size_t, Stall> by_component;
    for (Wait& wait : waits) {
        if (!wait.waiters.empty())
            by_component[components.of(wait.waiters.front())].waits.push_back(std::move(wait));
    }
    for (auto& [component, stall] : by_component) {
        find_ends(job, stall);
        if (!waits_for_requests(job, stall)) found.stalls.push_back(std::move(stall));
    }
    return found;
}

Details describe_waits(const JobView& job, const Stall& stall, const Wait& lead) {
    Subject waited{.site = site_of(job, lead), .duration = stall.age};
    if (lead.kind == WaitKind::p2p) {
        waited.who = job.ids_of(lead.waiters);
    } else {
        waited.count = std::ssize(lead.waiters);
        waited.total =
            lead.comm != nullptr && lead.comm->size > 0 ? lead.comm->size : std::ssize(job.ranks());
    }
    Details lines{{Detail::have_waited, std::move(waited)}};

    // Outward from the lead, so that each line's awaited ranks have been met in the lines before.
    std::vector<const Wait*> chain{&lead};
    ProcRefs reached = lead.waiters;
    reached.insert(reached.end(), lead.awaited.begin(), lead.awaited.end());
    sort_unique(reached);
    while (chain.size() <= max_links_shown) {
        const auto next = std::ranges::find_if(stall.waits, [&](const Wait& wait) {
            return std::ranges::count(chain, &wait) == 0 && wait.needed == 0 &&
                   overlap(reached, wait.awaited);
        });
        if (next == stall.waits.end()) break;
        chain.push_back(&*next);
        reached.insert(reached.end(), next->waiters.begin(), next->waiters.end());
        sort_unique(reached);
        lines.push_back({Detail::waits_for,
                         {.who = job.ids_of(next->waiters),
                          .others = job.ids_of(next->awaited),
                          .site = site_of(job, *next)}});
    }
    if (chain.size() < stall.waits.size())
        lines.push_back(
            {Detail::all_waits, {.count = std::ssize(stall.waiters), .total = std::ssize(stall.waits)}});
    return lines;
}

bool moves_bytes(const JobView& job, const Stall& stall) {
    return std::ranges::any_of(stall.waits, [&](const Wait& wait) {
        return wait.all_inside() && std::ranges::any_of(wait.waiters, [&](ProcRef id) {
                   const Process& process = job.process(id);
                   if (!process.activity) return false;
                   const Activity& activity = *process.activity;
                   const bool on_gpu = !wait.before_operations() && gpu_is_busy(process);
                   return on_gpu || (activity.network_at && activity.until - *activity.network_at < 3);
               });
    });
}

}  // namespace nccl_diag
