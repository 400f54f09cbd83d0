#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "diagnose/causes.h"
#include "evidence/wording.h"

// The last to arrive spends the least time inside a collective. That needs no common clock.

namespace nccl_diag {
namespace {

constexpr Seconds least_loss = 1;
constexpr double least_share_lost = 0.05;
/// Fewer long waits than this are checkpoints and the like, not a habit.
constexpr std::uint64_t least_waits = 8;

/// Over all its communicators, since a rank that waits in one comes late to the next through no fault of its
/// own.
TimeInside total_inside(const Process& process) {
    TimeInside sum;
    for (const Communicator& view : process.communicators) {
        sum.total += view.time_inside.total;
        std::ranges::transform(sum.longer_than, view.time_inside.longer_than, sum.longer_than.begin(),
                               std::plus());
    }
    return sum;
}

/// How many times the others waited long where this one did not.
std::uint64_t times_last(const TimeInside& own, const TimeInside& others) {
    std::uint64_t times = 0;
    for (std::size_t level = own.longer_than.size(); level-- > 0 && times == 0;) {
        const std::uint64_t theirs = others.longer_than[level];
        if (theirs >= least_waits && own.longer_than[level] <= theirs / 3)
            times = theirs - own.longer_than[level];
    }
    return times;
}

/// A record that has stopped growing, or is only older, also shows little time inside.
bool is_as_recent(const Scene& scene, const Member& one, const Member& other) {
    const bool current = scene.in_sight(one.seat) || scene.seat(one.seat).task->contact == Contact::finished;
    return current && one.view->started * 10 >= other.view->started * 9;
}

}  // namespace

std::vector<Verdict> stragglers(const Scene& scene) {
    std::vector<TimeInside> totals;
    for (const SeatId id : scene.seats()) {
        totals.push_back(total_inside(scene.process(id)));
    }
    const auto inside = [&](const Member& member) -> const TimeInside& {
        return totals[static_cast<std::size_t>(member.seat)];
    };

    std::map<SeatId, Verdict> found;
    for (const Group& group : scene.groups()) {
        const Communicator& view = *group.members.front().view;
        const auto timed = [](const Member& member) { return member.view->time_inside.total > 0; };
        if (view.size < 2 || std::ssize(group.members) != view.size ||
            !std::ranges::all_of(group.members, timed))
            continue;
        std::vector<Member> order(2);
        std::ranges::partial_sort_copy(group.members, order, [&](const Member& one, const Member& other) {
            return inside(one).total < inside(other).total;
        });
        const Member& last = order[0];
        if (!is_as_recent(scene, last, order[1])) continue;
        const Seconds lost = std::min(inside(order[1]).total - inside(last).total,
                                      order[1].view->time_inside.total - last.view->time_inside.total);
        const Seconds span = last.view->changed_at - last.view->entered_at;
        const std::uint64_t times = times_last(inside(last), inside(order[1]));
        if (times == 0 || lost < least_loss || lost < least_share_lost * span || last.seat == order[1].seat)
            continue;
        found.emplace(
            last.seat,
            Verdict{.cause = Cause::straggler,
                    .certainty = Certainty::likely,
                    .summary = fmt::format("{} keeps arriving last, which has cost {}",
                                           scene.name({last.seat}), duration_text(lost)),
                    .culprits = scene.culprits({last.seat}),
                    .details = {fmt::format(
                        "the other ranks of {} waited for it about {} times, for {:.0f}% of the run",
                        communicator_text(view), times, 100 * lost / std::max(span, lost))},
                    .next = {"If it follows the node, check that GPU's clocks and cooling. If it follows the "
                             "rank, check its share of the data and any work that it alone does."},
                    .stalled_for = lost});
    }
    std::vector<Verdict> verdicts;
    verdicts.reserve(found.size());
    for (auto& [seat, verdict] : found) {
        verdicts.push_back(std::move(verdict));
    }
    return verdicts;
}

}  // namespace nccl_diag
