#include "diagnose/live/call_sites.h"

#include <algorithm>
#include <map>
#include <set>

#include "diagnose/waits/digests.h"
#include "stacks/call_paths.h"
#include "stacks/places.h"

namespace nccl_diag {
namespace {

struct Caller {
    const Process& process;
    const Track& track;

    const Frames& site(std::uint64_t number) const { return call_site(process, site_at(track, number)); }
};

/// The ledger holds the sites of this many collectives.
constexpr std::uint64_t sites_kept = 256;

std::size_t times_called_before(const Caller& caller, const std::string& path, std::uint64_t number) {
    std::size_t times = 0;
    for (std::uint64_t earlier = number - std::min(number, sites_kept); earlier < number; ++earlier) {
        times += call_path(caller.site(earlier)) == path ? 1 : 0;
    }
    return times;
}

/// A rank that skips a collective is noticed only when a shape differs, which may be some collectives later.
/// Ranks may also call one collective from two branches as a matter of course, so a pair of places that was
/// seen long before does not count.
std::optional<Disagreement::SiteDivergence> find_site_divergence(const Caller& majority,
                                                                 const Caller& minority,
                                                                 std::uint64_t number) {
    constexpr std::uint64_t max_distance = 64;
    std::map<std::pair<std::string, std::string>, std::size_t> times_seen;
    std::vector<std::pair<std::uint64_t, const std::size_t*>> differences;
    for (std::uint64_t earlier = number - std::min(number, sites_kept); earlier < number; ++earlier) {
        const std::pair places(call_path(majority.site(earlier)), call_path(minority.site(earlier)));
        if (!places.first.empty() && !places.second.empty() && places.first != places.second)
            differences.emplace_back(earlier, &++times_seen[places]);
    }
    for (const auto& [earlier, times] : differences) {
        if (*times == 1 && number - earlier <= max_distance)
            return {{earlier, call_place(majority.site(earlier)), call_place(minority.site(earlier))}};
    }
    return std::nullopt;
}

bool is_tie(const Disagreement& disagreement) {
    return disagreement.yet_to_vote == 0 &&
           disagreement.sides[0].ranks.size() == disagreement.sides[1].ranks.size();
}

/// Of two sides, the one that calls from a line from which no other rank ever has, while two or more ranks
/// outside the communicator call from the other side's.
RankIds alone_at_its_place(const JobView& job, const Disagreement& disagreement) {
    const auto callers_of = [&](const Disagreement::Side& side) {
        return static_cast<std::size_t>(std::ranges::count_if(job.ranks(), [&](ProcRef id) {
            return std::ranges::any_of(job.process(id).call_sites, [&](const Frames& site) {
                return call_path(site) == side.called.path;
            });
        }));
    };
    const std::vector<Disagreement::Side>& sides = disagreement.sides;
    if (sides.size() != 2 || sides[0].called.place.empty() || sides[1].called.place.empty() ||
        job.evidence().large)
        return {};
    const std::array callers{callers_of(sides[0]), callers_of(sides[1])};
    const std::size_t size = sides[0].ranks.size();
    for (const std::size_t index : {0, 1}) {
        if (!sides[index].is_routine && callers.at(index) == size && callers.at(1 - index) >= 2 * size + 2)
            return sides[index].ranks;
    }
    return {};
}

}  // namespace

std::string made_at(const JobView& job, const CommMember& member) {
    return member.comm->name == "0" ? ""
                                    : place_of(call_site(job.process(member.proc), member.comm->made_at));
}

void add_call_sites(const JobView& job, const CommMembers& group, Disagreement& disagreement) {
    const std::uint64_t number = disagreement.site.number;
    std::vector<Caller> callers;
    std::vector<Frames> sites;
    for (Disagreement::Side& side : disagreement.sides) {
        const Operation* operation = side.operation ? &*side.operation : nullptr;
        // In a large step only some ranks have sent their sites.
        const auto member = std::ranges::find_if(group.members, [&](const CommMember& one) {
            return !call_site(job.process(one.proc), site_at(one.comm->calls, number, operation)).empty() &&
                   std::ranges::count(side.ranks, static_cast<int>(one.proc), &RankId::process) != 0;
        });
        if (member == group.members.end()) continue;
        const Caller& caller = callers.emplace_back(Caller{job.process(member->proc), member->comm->calls});
        sites.push_back(call_site(caller.process, site_at(caller.track, number, operation)));
        side.called = call_place(sites.back());
        side.is_routine = times_called_before(caller, side.called.path, number) >= 2;
        const std::string next = call_path(caller.site(number + 1));
        side.resumes_routine = !next.empty() && times_called_before(caller, next, number) >= 2;
        disagreement.site.made_at = made_at(job, *member);
    }
    if (callers.size() != 2 || disagreement.sides.size() != 2) return;
    disagreement.divergence = find_site_divergence(callers[0], callers[1], number);
    for (const std::size_t index : {0, 1}) {
        Disagreement::Side& side = disagreement.sides[index];
        side.called.place = place_apart_from(sites[index], callers[1 - index].process.call_sites);
    }
}

void settle_ties(const JobView& job, std::span<Disagreement* const> disagreements) {
    std::map<std::optional<int>, std::size_t> times_suspected;
    for (const Disagreement* disagreement : disagreements) {
        for (const Disagreement::Side& side :
             std::span(disagreement->sides).subspan(is_tie(*disagreement) ? 0 : 1)) {
            for (const RankId& id : side.ranks) {
                ++times_suspected[id.process];
            }
        }
    }
    const auto is_in_all = [&](const RankId& id) {
        return times_suspected[id.process] == disagreements.size();
    };
    for (Disagreement* disagreement : disagreements) {
        if (!is_tie(*disagreement)) continue;
        const auto has_one = [&](const Disagreement::Side& side) {
            return std::ranges::any_of(side.ranks, is_in_all);
        };
        const auto side = std::ranges::find_if(disagreement->sides, has_one);
        if (std::ranges::count_if(disagreement->sides, has_one) == 1) {
            disagreement->odd = only(side->ranks, is_in_all);
        } else if (disagreement->odd.empty() && !disagreement->site.is_p2p()) {
            disagreement->odd = alone_at_its_place(job, *disagreement);
        }
        if (!disagreement->odd.empty()) disagreement->support.certainty = Certainty::likely;
    }
}

}  // namespace nccl_diag
