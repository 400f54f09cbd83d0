#include <algorithm>
#include <map>

#include "diagnose/live/condition.h"
#include "diagnose/live/observations.h"
#include "stacks/places.h"
#include "util/transform.h"
#include "util/vote.h"

namespace nccl_diag {
namespace {

bool was_advancing(const JobView& job) {
    return std::ranges::any_of(job.comms(), [](const CommMembers& group) {
        const Communicator& comm = *group.members.front().comm;
        return comm.calls.count + comm.launches.count + comm.p2p_ops != 0;
    });
}

/// The ranks that are not where more than half are. One that waits for its peers is no culprit unless all do,
/// nor is one that has finished or whose stack is not known.
ProcRefs odd_ranks(const JobView& job) {
    std::map<std::string, ProcRefs> by_path;
    for (const ProcRef id : job.ranks()) {
        const ThreadStack* thread = job.dead(id) ? nullptr : present_thread(job.process(id));
        by_path[thread != nullptr ? path_of(*thread) : ""].push_back(id);
    }
    if (by_path.size() < 2) return {};
    auto sides = transformed(by_path, [](const auto& entry) { return entry.second; });
    const Vote vote = minority_vote(sides, [](const ProcRefs& side) { return side.size(); });
    if (2 * sides.front().size() <= job.ranks().size() ||
        present_thread(job.process(sides.front().front())) == nullptr)
        return {};
    const auto waits = [&](ProcRef id) { return library_wait(job, id) != KnownWait::none; };
    const bool all_wait = std::ranges::all_of(job.ranks(), waits);
    ProcRefs odd;
    for (const ProcRefs& side : vote.at_fault) {
        std::ranges::copy_if(side, std::back_inserter(odd), [&](ProcRef id) {
            return job.dead(id) ? job.failed(id)
                                : present_thread(job.process(id)) != nullptr && (all_wait || !waits(id));
        });
    }
    sort_unique(odd);
    return odd;
}

}  // namespace

std::optional<StillJob> still_job(const JobView& job) {
    const ProcRefs alive = only(job.ranks(), [&](ProcRef id) { return !job.dead(id); });
    if (alive.empty() || job.ranks().size() < 2 || job.given_up_at() || !was_advancing(job))
        return std::nullopt;
    Seconds still_for = job.since({});
    for (const ProcRef id : job.ranks()) {
        const Process& process = job.process(id);
        if (job.dead(id)) {
            // A rank takes some seconds to exit, which is no progress of the job's.
            still_for =
                std::min(still_for, job.since(process.exit->at) + (job.failed(id) ? 0 : job.notice()));
            continue;
        }
        const Condition condition = condition_of(job, id);
        const bool rests = condition == Condition::idle || condition == Condition::in_kernel ||
                           condition == Condition::stopped;
        // Until its stacks have been asked for, a rank may be a server.
        if (!rests || ((process.nccl_loaded || uses_nccl(process)) && present_stacks(process) == nullptr) ||
            may_wait_for_input(process))
            return std::nullopt;
        still_for = std::min(still_for, condition == Condition::stopped ? job.since(process.state_since)
                                                                        : resting_for(job, id));
    }
    const ProcRefs odd = odd_ranks(job);
    const auto has_exited_well = [&](ProcRef id) { return job.dead(id) && !job.failed(id); };
    const bool is_finished =
        2 * std::ranges::count_if(job.ranks(), has_exited_well) >= std::ssize(job.ranks()) ||
        std::ranges::all_of(alive, [&](ProcRef id) { return is_done_with_nccl(job.process(id)); });
    const ProcRefs named = is_finished && alive.size() < job.ranks().size() ? alive : odd;
    const std::string place = present_place(job.process((named.empty() ? alive : named).front()));
    const bool is_common = !named.empty() || std::ranges::all_of(alive, [&](ProcRef id) {
        return present_place(job.process(id)) == place;
    });
    StillJob still{job.ids_of(alive),
                   job.ids_of(named),
                   is_finished,
                   {.certainty = Certainty::likely,
                    .stall_class = is_finished ? StallClass::unseen : StallClass::idle,
                    .stalled_for = still_for,
                    .place = is_common ? place : ""}};
    if (!named.empty()) still.support.details.push_back(describe_rank(job, named.front()));
    return still;
}

}  // namespace nccl_diag
