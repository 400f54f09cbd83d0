#include "diagnose/rules/rules.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "diagnose/incident.h"
#include "evidence/names.h"

namespace nccl_diag::rules {
namespace {

constexpr Seconds min_loss = 1;
constexpr double min_share_lost = 0.05;
/// Fewer long waits than this are checkpoints and the like, not a habit.
constexpr std::uint64_t min_waits = 8;

/// Over all its communicators, since a rank that waits in one comes late to the next through no fault of its
/// own.
TimeInside total_inside(const Process& process) {
    TimeInside sum;
    for (const Communicator& comm : process.communicators) {
        sum.total += comm.time_inside.total;
        std::ranges::transform(sum.longer_than, comm.time_inside.longer_than, sum.longer_than.begin(),
                               std::plus());
    }
    return sum;
}

/// How many times the others waited long where this one did not.
std::uint64_t times_last(const TimeInside& own, const TimeInside& others) {
    std::uint64_t times = 0;
    for (std::size_t level = own.longer_than.size(); level-- > 0 && times == 0;) {
        const std::uint64_t theirs = others.longer_than[level];
        if (theirs >= min_waits && own.longer_than[level] <= theirs / 3)
            times = theirs - own.longer_than[level];
    }
    return times;
}

/// A record that has stopped growing, or is only older, also shows little time inside.
bool is_as_recent(const JobView& job, const CommMember& one, const CommMember& other) {
    const bool current = job.in_sight(one.proc) || job.at(one.proc).task->contact == Contact::finished;
    return current && one.comm->started * 10 >= other.comm->started * 9;
}

}  // namespace

std::vector<Verdict> stragglers(const JobView& job) {
    std::vector<TimeInside> totals;
    for (const ProcRef id : job.procs()) {
        totals.push_back(total_inside(job.process(id)));
    }
    const auto inside = [&](const CommMember& member) -> const TimeInside& {
        return totals[static_cast<std::size_t>(member.proc)];
    };

    std::map<ProcRef, Verdict> found;
    for (const CommMembers& group : job.comms()) {
        const Communicator& comm = *group.members.front().comm;
        const auto timed = [](const CommMember& member) { return member.comm->time_inside.total > 0; };
        if (comm.size < 2 || std::ssize(group.members) != comm.size ||
            !std::ranges::all_of(group.members, timed))
            continue;
        std::vector<CommMember> order(2);
        std::ranges::partial_sort_copy(group.members, order,
                                       [&](const CommMember& one, const CommMember& other) {
                                           return inside(one).total < inside(other).total;
                                       });
        const CommMember& last = order[0];
        if (!is_as_recent(job, last, order[1])) continue;
        const Seconds lost = std::min(inside(order[1]).total - inside(last).total,
                                      order[1].comm->time_inside.total - last.comm->time_inside.total);
        const Seconds span = last.comm->changed_at - last.comm->entered_at;
        const std::uint64_t times = times_last(inside(last), inside(order[1]));
        if (times == 0 || lost < min_loss || lost < min_share_lost * span || last.proc == order[1].proc)
            continue;
        const Subject waits{.site = {.comm = name_of(comm)},
                            .count = static_cast<std::int64_t>(times),
                            .total = std::llround(100 * lost / std::max(span, lost))};
        found.emplace(last.proc,
                      verdict_on(Reason::arrives_last, {.who = {job.id_of(last.proc)}, .duration = lost},
                                 {.details = {{Detail::waited_for_it, waits}}, .stalled_for = lost}));
    }
    std::vector<Verdict> verdicts;
    verdicts.reserve(found.size());
    for (auto& [proc, verdict] : found) {
        verdicts.push_back(std::move(verdict));
    }
    return verdicts;
}

}  // namespace nccl_diag::rules
