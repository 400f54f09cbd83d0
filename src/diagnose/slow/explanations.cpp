#include "diagnose/slow/explanations.h"

#include <cmath>
#include <map>
#include <set>

#include "stacks/call_paths.h"
#include "stacks/places.h"
#include "util/statistics.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

struct PlaceShare {
    const Frames* frames = nullptr;
    double share = 0;
};

struct SampledPlaces {
    std::map<std::string, PlaceShare> by_path;
    double samples = 0;
};

SampledPlaces sampled_places(const std::vector<RankTime>& ranks) {
    constexpr int max_ranks = 256;
    SampledPlaces places;
    int sampled = 0;
    for (const RankTime& rank : ranks) {
        if (rank.profile->stacks.empty() || ++sampled > max_ranks) continue;
        for (const StackCount& stack : rank.profile->stacks) {
            PlaceShare& place = places.by_path[call_path(stack.frames)];
            place = {&stack.frames, place.share + stack.count};
            places.samples += stack.count;
        }
    }
    places.by_path.erase("");
    for (auto& [path, place] : places.by_path) {
        place.share /= std::max(places.samples, 1.0);
    }
    return places;
}

/// Adds the place at which the late ranks spend more of their time than the others, if that accounts for
/// enough.
bool add_extra_work(Explanation& why, const SampledPlaces& late, const SampledPlaces& others,
                    double late_share) {
    Subject best;
    const Frames* frames = nullptr;
    for (const auto& [path, place] : late.by_path) {
        const auto found = others.by_path.find(path);
        const double usual = found == others.by_path.end() ? 0 : found->second.share;
        const double middle = (place.share + usual) / 2;
        const double error = std::sqrt(middle * (1 - middle) * (1 / late.samples + 1 / others.samples));
        const double extra = place.share - usual;
        if (extra < std::max({0.3 * late_share, 2.5 * error, best.after - best.before})) continue;
        best = {.value = path, .before = usual, .after = place.share};
        frames = place.frames;
    }
    if (frames == nullptr) return false;
    const bool loads = traits_of(*frames).code == CodeKind::data_loader;
    why.place = best.place = place_of(*frames);
    why.details.push_back({loads ? Detail::extra_time_loading : Detail::extra_time_at, best});
    why.next.push_back({loads ? Detail::speed_up_loader : Detail::even_out_work, best});
    return true;
}

/// The counters of a fault in the node's own adapter or cable. Pauses and retransmissions also rise on its
/// peers.
bool counts_own_fault(const std::string& counter) {
    return has_any(counter, {"symbol_error", "link_downed", "link_error_recovery", "rcv_errors", "rx_errors",
                             "tx_errors"});
}

void add_counters(NetworkSigns& signs, const JobView& job, const std::vector<RankTime>& ranks) {
    constexpr std::uint64_t min_rise = 50;
    constexpr std::size_t max_lines = 3;
    // By counter and node. Every task of a node reads the same counters.
    std::map<std::string, std::map<std::string, std::uint64_t>> rises;
    for (const RankTime& rank : ranks) {
        for (const auto& [name, rise] : rank.profile->counters) {
            rises[name][job.at(rank.proc).host()] = rise;
        }
    }
    for (const auto& [name, by_node] : rises) {
        const auto& [node, rise] =
            *std::ranges::max_element(by_node, {}, [](const auto& entry) { return entry.second; });
        const auto is_close = [&, most = rise](const auto& entry) { return 10 * entry.second > most; };
        if (rise < min_rise || std::ranges::count_if(by_node, is_close) > 1) continue;
        if (counts_own_fault(name)) signs.faulty.push_back({.host = node});
        if (signs.details.size() < max_lines)
            signs.details.push_back(
                {Detail::counter_rose,
                 {.who = {{.host = node}}, .name = name, .count = static_cast<std::int64_t>(rise)}});
    }
}

void add_slow_links(NetworkSigns& signs, const JobView& job, const std::vector<RankTime>& ranks) {
    constexpr double min_busy_share = 0.1;
    std::map<std::string, std::string> nodes;
    for (const RankTime& rank : ranks) {
        for (const Interface& interface : job.at(rank.proc).task->interfaces) {
            if (!interface.host_local) nodes[interface.address] = job.at(rank.proc).host();
        }
    }
    std::map<std::pair<std::string, std::string>, double> links;
    for (const RankTime& rank : ranks) {
        const auto peer = nodes.find(rank.profile->busiest_peer);
        if (peer == nodes.end() || peer->second == job.at(rank.proc).host()) continue;
        double& share = links[{job.at(rank.proc).host(), peer->second}];
        share = std::max(share, rank.profile->busiest_share);
    }
    const double usual = quantile(links, 0.49, [](const auto& link) { return link.second; });
    std::erase_if(links, [&](const auto& link) { return link.second < std::max(min_busy_share, 3 * usual); });
    std::map<std::string, std::set<std::string>> slow_peers;
    for (const auto& [ends, share] : links) {
        slow_peers[ends.first].insert(ends.second);
        slow_peers[ends.second].insert(ends.first);
        if (links.size() > 4) continue;
        signs.details.push_back({Detail::link_busy,
                                 {.who = {{.host = ends.first}},
                                  .others = {{.host = ends.second}},
                                  .before = usual,
                                  .after = share}});
        if (links.size() == 1) signs.link = {{.host = ends.first}, {.host = ends.second}};
    }
    for (const auto& [node, peers] : slow_peers) {
        if (peers.size() > 1 && peers.size() + 1 == slow_peers.size() && signs.faulty.empty())
            signs.faulty.push_back({.host = node});
    }
}

}  // namespace

Explanation explain_lateness(const JobView& job, const std::vector<RankTime>& late,
                             const std::vector<RankTime>& others, Seconds late_by, Seconds step) {
    const auto usual = [](const std::vector<RankTime>& ranks, auto field) {
        return median(ranks, [&](const RankTime& rank) { return std::invoke(field, *rank.profile); });
    };
    const RankTime& worst = *std::ranges::min_element(late, {}, &RankTime::inside);
    const Profile& profile = *worst.profile;
    Explanation why;
    const auto add = [&](Detail::Kind finding, Detail::Kind advice, Subject subject) {
        subject.who = {job.id_of(worst.proc)};
        why.details.push_back({finding, subject});
        why.next.push_back({advice, subject});
        why.lies_with_the_node = true;
    };
    // Most GPUs of a busy job are at their power limit, so only a clock well below the others' counts.
    if (const double clock = usual(others, &Profile::clock_mhz);
        profile.clock_mhz > 0 && profile.clock_mhz < clock * (1 - std::max(0.05, late_by / step / 3))) {
        add(Detail::gpu_throttled, Detail::check_cooling,
            {.name = profile.gpu,
             .value = profile.throttled_by,
             .count = profile.clock_mhz,
             .total = std::llround(clock)});
    }
    if (const double users = usual(others, &Profile::gpu_processes);
        users > 0 && profile.gpu_processes > users) {
        // GPU 0 often holds an idle context of each of its node's ranks, so this alone does not blame the
        // node.
        const bool known = why.lies_with_the_node;
        add(Detail::gpu_shared, Detail::find_other_user,
            {.name = profile.gpu, .count = profile.gpu_processes, .total = std::llround(users)});
        why.lies_with_the_node = known;
    }
    const double cpu_wait = usual(others, &Profile::cpu_wait);
    const bool lacks_cores =
        profile.cpu_wait > 2 * cpu_wait && profile.cpu_wait - cpu_wait > 0.4 * late_by / step;
    if (lacks_cores)
        add(Detail::too_few_cores, Detail::give_cores,
            {.count = profile.cores, .before = cpu_wait, .after = profile.cpu_wait});

    const auto host_wait = [](const Profile& one) { return one.during.waited; };
    const bool host_is_late = usual(others, host_wait) - usual(late, host_wait) > late_by / 3;
    const SampledPlaces own = sampled_places(late);
    const SampledPlaces theirs = sampled_places(others);
    // Where no wait of the hosts' is seen, the samples alone must tell.
    const bool may_be_host = host_is_late || usual(others, host_wait) < late_by / 3;
    if (may_be_host && own.samples > 0 && theirs.samples > 0 &&
        add_extra_work(why, own, theirs, late_by / step))
        return why;
    if (why.details.empty())
        why.details.push_back({host_is_late ? Detail::host_is_late : Detail::gpu_is_late});
    return why;
}

Explanation explain_time(const JobView& job, const std::vector<RankTime>& ranks) {
    constexpr std::size_t max_places = 3;
    const SampledPlaces sampled = sampled_places(ranks);
    std::vector<std::pair<std::string, PlaceShare>> places(sampled.by_path.begin(), sampled.by_path.end());
    std::ranges::stable_sort(places, std::greater(), [](const auto& place) { return place.second.share; });
    places.resize(std::min(places.size(), max_places));
    Explanation where;
    for (const auto& [path, place] : places) {
        const bool loads = traits_of(*place.frames).code == CodeKind::data_loader;
        if (place.share >= 0.05)
            where.details.push_back(
                {loads ? Detail::time_loading : Detail::time_at, {.value = path, .after = place.share}});
    }
    Subject throttled;
    for (const RankTime& rank : ranks) {
        if (rank.profile->throttled_by.empty() || rank.profile->throttled_by == "its power limit") continue;
        throttled.who.push_back(job.id_of(rank.proc));
        throttled.value = rank.profile->throttled_by;
    }
    if (!throttled.who.empty()) where.details.push_back({Detail::gpus_throttled, throttled});
    where.lies_with_the_node = 2 * throttled.who.size() > ranks.size();
    return where;
}

NetworkSigns explain_transfers(const JobView& job, const std::vector<RankTime>& ranks) {
    NetworkSigns signs;
    add_counters(signs, job, ranks);
    add_slow_links(signs, job, ranks);
    return signs;
}

}  // namespace nccl_diag
