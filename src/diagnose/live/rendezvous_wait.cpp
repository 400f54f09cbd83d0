#include <algorithm>
#include <map>
#include <set>

#include "diagnose/live/condition.h"
#include "diagnose/live/relaunches.h"
#include "diagnose/live/waits.h"
#include "stacks/places.h"

namespace nccl_diag {
namespace {

/// The MPI calls through which programs hand out NCCL's id.
bool shares_id_by_mpi(const Process& process) {
    return std::ranges::any_of(leading_thread(*process.stacks)->frames, [](const Frame& frame) {
        const std::string_view name = frame.function;
        return known_wait(frame) == KnownWait::mpi &&
               (name.ends_with("_Bcast") || name.ends_with("_Barrier") || name.ends_with("_Allgather") ||
                name.ends_with("_Recv") || name.find("MPI_Init") != std::string_view::npos);
    });
}

/// Without the probe, only a stack shows that a rank has come to NCCL's init.
bool was_seen_in_init(const Process& process) {
    return process.communicators.empty() && present_wait(process) == KnownWait::nccl &&
           meets_peers(*present_thread(process));
}

KnownWait rendezvous_of(const JobView& job, ProcRef id) {
    const Process& process = job.process(id);
    if (!process.nccl_loaded || resting_for(job, id) == 0) return KnownWait::none;
    const KnownWait wait = present_wait(process).value_or(KnownWait::none);
    if (wait == KnownWait::none || last_work(process) > process.stacks->taken_at) return KnownWait::none;
    switch (wait) {
        case KnownWait::pmix:
        case KnownWait::store_clients:
        case KnownWait::store_host:
        case KnownWait::unique_id:
            return wait;
        // Once NCCL works, these are as likely to be any other barrier.
        case KnownWait::store_key:
            return job.comms().empty() ? wait : KnownWait::none;
        case KnownWait::nccl:
            return was_seen_in_init(process) ? wait : KnownWait::none;
        case KnownWait::mpi:
            return job.comms().empty() && shares_id_by_mpi(process) ? wait : KnownWait::none;
        default:
            return KnownWait::none;
    }
}

/// A rank that has joined the store keeps its connection to it.
ProcRefs not_connected_to(const JobView& job, ProcRef host, const ProcRefs& candidates) {
    std::set<int> ports;
    for (const Connection& socket : job.process(host).connections) {
        if (socket.state == ConnectionState::listening) ports.insert(socket.local_port);
    }
    ProcRefs found;
    for (const ProcRef id : candidates) {
        const bool joined = std::ranges::any_of(job.process(id).connections, [&](const Connection& socket) {
            return socket.state == ConnectionState::established && ports.contains(socket.peer_port);
        });
        if (!joined) found.push_back(id);
    }
    return found.empty() ? candidates : found;
}

void drop_finished(const JobView& job, ProcRefs& ids) {
    const auto finished = [&](ProcRef id) { return job.dead(id) && job.process(id).exit->status == 0; };
    if (!std::ranges::all_of(ids, finished)) std::erase_if(ids, finished);
}

/// Programs also hand out NCCL's id by means that no stack names, such as a file that the others poll for. If
/// a rank has failed before any init, or rank 0, which makes the id, has ended at all, and the others have
/// loaded NCCL and do nothing, they wait for it.
void add_wait_for_failed(const JobView& job, std::vector<Wait>& waits) {
    if (!job.comms().empty()) return;
    Wait wait{.kind = WaitKind::rendezvous,
              .site = {.kind = SiteKind::own_code},
              .certainty = Certainty::likely,
              .max_class = StallClass::idle};
    for (const ProcRef id : job.ranks()) {
        const Process& process = job.process(id);
        if (job.failed(id) || (job.dead(id) && job.at(id).rank == 0 && process.nccl_loaded)) {
            if (process.exit->at >= job.recovered_at()) wait.awaited.push_back(id);
        } else if (process.nccl_loaded && resting_for(job, id) > 0) {
            wait.waiters.push_back(id);
            wait.since = std::max(wait.since, last_work(process).value_or(process.advanced_at));
        } else if (!job.dead(id)) {
            return;
        }
    }
    if (!wait.waiters.empty() && !wait.awaited.empty()) waits.push_back(std::move(wait));
}

}  // namespace

void add_rendezvous_wait(const JobView& job, std::vector<Wait>& waits) {
    Wait wait{.kind = WaitKind::rendezvous, .certainty = Certainty::likely};
    std::map<KnownWait, ProcRefs> waiting_in;
    for (const ProcRef id : job.ranks()) {
        const KnownWait kind = rendezvous_of(job, id);
        if (kind == KnownWait::none) {
            // A rank that has worked since its stack showed it in the init may no longer wait, but it did
            // arrive.
            if (is_out_of_action(job, id) || !was_seen_in_init(job.process(id)))
                wait.awaited.push_back(or_its_script(job, id));
            continue;
        }
        const Process& process = job.process(id);
        waiting_in[kind].push_back(id);
        wait.waiters.push_back(id);
        wait.since = std::max(wait.since, last_work(process).value_or(process.advanced_at));
    }
    if (wait.waiters.empty()) return add_wait_for_failed(job, waits);
    if (wait.awaited.empty()) return;

    const bool for_first =
        waiting_in.contains(KnownWait::store_host) || waiting_in.contains(KnownWait::unique_id);
    if (waiting_in.contains(KnownWait::store_clients)) {
        wait.site.kind = SiteKind::store_join;
        wait.awaited = not_connected_to(job, waiting_in[KnownWait::store_clients].front(), wait.awaited);
    } else if (for_first && job.comms().empty() && job.at(wait.awaited.front()).rank == 0) {
        wait.site.kind =
            waiting_in.contains(KnownWait::unique_id) ? SiteKind::store_id : SiteKind::store_connect;
        wait.awaited.resize(1);
    } else {
        wait.site.kind = waiting_in.contains(KnownWait::nccl)   ? SiteKind::rendezvous
                         : waiting_in.contains(KnownWait::mpi)  ? SiteKind::mpi
                         : waiting_in.contains(KnownWait::pmix) ? SiteKind::pmix
                                                                : SiteKind::store_key;
        drop_finished(job, wait.awaited);
        // The stacks do not say for whom they wait, so only a minority that stays away is named.
        if (wait.awaited.size() > wait.waiters.size()) wait.needed = 1;
        const bool surely_for_nccl =
            for_first || waiting_in.contains(KnownWait::pmix) || waiting_in.contains(KnownWait::nccl);
        if (!surely_for_nccl &&
            !std::ranges::all_of(wait.awaited, [&](ProcRef id) { return job.dead(id); })) {
            wait.max_class = StallClass::idle;
        }
    }
    sort_unique(wait.awaited);
    waits.push_back(std::move(wait));
}

}  // namespace nccl_diag
