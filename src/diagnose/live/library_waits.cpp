#include <algorithm>
#include <map>

#include "diagnose/live/condition.h"
#include "diagnose/live/process_groups.h"
#include "diagnose/live/waits.h"
#include "evidence/names.h"
#include "stacks/call_paths.h"
#include "stacks/places.h"

namespace nccl_diag {
namespace {

WaitSite site_in_library(const JobView& job, KnownWait kind, ProcRef waiter) {
    const Frames& frames = leading_thread(*job.process(waiter).stacks)->frames;
    const bool in_gloo = kind == KnownWait::gloo || kind == KnownWait::gloo_p2p;
    WaitSite site{.kind = in_gloo ? SiteKind::gloo_call : SiteKind::store_call, .called = call_place(frames)};
    if (kind == KnownWait::mpi || kind == KnownWait::pmix) {
        const std::string& function = std::ranges::find_if(frames, [&](const Frame& frame) {
                                          return known_wait(frame) == kind;
                                      })->function;
        site.kind = SiteKind::mpi_call;
        site.call = function.substr(function.starts_with("PMPI_") ? 1 : 0);
    }
    if (const ProcessGroup* group = group_in_use(job, waiter)) site.comm = name_of_group(group->name);
    return site;
}

/// Those whom a rank's call involves. Empty if that is not known, or if it is a call to a store, which all
/// share.
std::vector<RankSpan> ranks_of_call(const JobView& job, KnownWait kind, ProcRef id) {
    const ProcessGroup* group = group_in_use(job, id);
    if (group == nullptr) return {};
    if (kind == KnownWait::gloo_p2p && group->peer) return {{.first = *group->peer, .count = 1}};
    return kind == KnownWait::gloo || kind == KnownWait::unique_id ? group->ranks : std::vector<RankSpan>();
}

/// `members` are empty where the stacks do not say who belongs to the call.
Wait wait_of(const JobView& job, KnownWait kind, const ProcRefs& waiters, const ProcRefs& members) {
    // Only a sample shows such a wait, so unless its group is known it justifies no end that the user has not
    // asked for. Nor does a receive, in which a helper may well wait for its next task.
    Wait wait{
        .kind = WaitKind::library,
        .waiters = waiters,
        .site = site_in_library(job, kind, waiters.front()),
        .certainty = Certainty::likely,
        .max_class = members.empty() || kind == KnownWait::gloo_p2p ? StallClass::idle : StallClass::stuck};
    for (const ProcRef id : waiters) {
        wait.since = std::max(wait.since, last_work(job.process(id)).value_or(Moment{}));
    }
    std::ranges::set_difference(members.empty() ? job.ranks() : members, waiters,
                                std::back_inserter(wait.awaited));
    if (kind == KnownWait::unique_id && !members.empty())
        std::erase_if(wait.awaited, [&](ProcRef id) { return id != members.front(); });
    std::erase_if(wait.awaited,
                  [&](ProcRef id) { return job.dead(id) && job.process(id).exit->at < job.recovered_at(); });
    if (!members.empty()) return wait;
    wait.awaited = preferring(wait.awaited, [&](ProcRef id) { return !job.dead(id) || job.failed(id); });
    // Any of the others may be meant, so they are named only if they are a minority, or if all but one wait
    // too.
    if (wait.awaited.size() > waiters.size()) wait.needed = 1;
    return wait;
}

}  // namespace

void add_library_waits(const JobView& job, std::vector<Wait>& waits) {
    // What follows the last communicator is the job's way out, where a rank may well upload its results
    // first.
    if (std::ranges::all_of(job.ranks(),
                            [&](ProcRef id) { return job.dead(id) || is_done_with_nccl(job.process(id)); }))
        return;
    std::map<std::pair<KnownWait, std::vector<RankSpan>>, ProcRefs> waiting_in;
    for (const ProcRef id : job.ranks()) {
        const KnownWait kind = library_wait(job, id);
        if (kind != KnownWait::none) waiting_in[{kind, ranks_of_call(job, kind, id)}].push_back(id);
    }
    for (const auto& [key, waiters] : waiting_in) {
        Wait wait = wait_of(job, key.first, waiters, members_of(job, key.second));
        if (!wait.awaited.empty()) waits.push_back(std::move(wait));
    }
}

}  // namespace nccl_diag
