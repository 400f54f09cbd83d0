#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <functional>

#include "diagnose/logged/rules.h"
#include "env/catalogue.h"
#include "util/format.h"

namespace nccl_diag::logged {
namespace {

constexpr std::size_t max_camps_cited = 4;

/// Those who have the same of something. Logs show unequal shares of each node's ranks, so nodes vote.
struct Camp {
    std::string value;
    Parties parties;
    std::set<std::string> hosts;
};

/// The largest first. Those whose value is empty take no part.
std::vector<Camp> camps_by(const LogIndex& hearing,
                           const std::function<std::string(const Process&)>& value_of) {
    std::map<std::string, Camp> by_value;
    for (const Party* party : hearing.parties()) {
        const std::string value = value_of(*party->process);
        if (value.empty()) continue;
        Camp& camp = by_value[value];
        camp.value = value;
        camp.parties.push_back(party);
        camp.hosts.insert(party->origin.host);
    }
    std::vector<Camp> camps;
    camps.reserve(by_value.size());
    for (auto& [value, camp] : by_value) {
        camps.push_back(std::move(camp));
    }
    std::ranges::stable_sort(camps, std::greater(), [](const Camp& camp) { return camp.hosts.size(); });
    return camps;
}

bool is_tie(const std::vector<Camp>& camps) {
    return camps[0].hosts.size() == camps[1].hosts.size();
}

Verdict disagreement(const std::vector<Camp>& camps, bool tie, Cause cause, std::string_view what,
                     Quote KeyLines::*landmark) {
    Verdict verdict{.cause = cause, .certainty = Certainty::likely};
    LineOrigins odd;
    std::vector<std::string> values;
    for (const Camp& camp : camps) {
        const LineOrigins origins = origins_of(camp.parties);
        if (tie || &camp != camps.data()) odd.insert(odd.end(), origins.begin(), origins.end());
        if (values.size() == max_camps_cited) continue;
        values.push_back(
            fmt::format("{} on {}", camp.value, list_text({camp.hosts.begin(), camp.hosts.end()}, 2)));
        const Party& first = *camp.parties.front();
        cite(verdict, first.key_lines->*landmark, first.origin);
    }
    verdict.culprits = culprits_of(odd);
    verdict.summary = fmt::format("{}: {}", what, fmt::join(values, "; "));
    return verdict;
}

Ruling networks_differ(const LogIndex& hearing) {
    // The plugin that HPC-X ships talks to the built-in verbs transport.
    std::vector<Camp> camps = camps_by(hearing, [](const Process& process) {
        return process.log.network.starts_with("IBext") ? "IB" : process.log.network;
    });
    if (camps.size() < 2 || hearing.host_count() < 2) return std::nullopt;
    // Nobody asked for sockets, so that side has lost its adapters.
    const bool all_voted = camps[0].hosts.size() + camps[1].hosts.size() >= hearing.host_count();
    const auto fell_back = [&](const Camp& camp) {
        const auto& settings = camp.parties.front()->process->environment;
        return all_voted && camp.value == "Socket" && !settings.contains("NCCL_IB_DISABLE") &&
               !settings.contains("NCCL_NET");
    };
    if (is_tie(camps) && fell_back(camps[0])) std::swap(camps[0], camps[1]);
    Verdict verdict = disagreement(camps, is_tie(camps) && !fell_back(camps[1]), Cause::transport_mismatch,
                                   "nodes chose different networks", &KeyLines::network);
    if (is_tie(camps) && !all_voted) verdict.culprits.clear();
    verdict.next = {
        "Give every node the same adapters, plugin and NCCL_IB_DISABLE. NCCL_NET=Socket everywhere shows "
        "whether that is all."};
    return verdict;
}

Ruling releases_differ(const LogIndex& hearing) {
    const std::vector<Camp> camps = camps_by(hearing, [](const Process& process) {
        return process.log.version.substr(0, process.log.version.find_first_not_of("0123456789."));
    });
    if (camps.size() < 2) return std::nullopt;
    Verdict verdict = disagreement(camps, is_tie(camps), Cause::version_mismatch,
                                   "ranks run different releases of NCCL", &KeyLines::version);
    verdict.next = {"Load the same libnccl.so on every node."};
    return verdict;
}

/// A setting that a rank's lines do not show may only have been left out of them.
Ruling settings_differ(const LogIndex& hearing) {
    std::set<std::string_view> names;
    for (const Party* party : hearing.parties()) {
        for (const auto& [name, value] : party->process->environment) {
            names.insert(name);
        }
    }
    for (const env::Entry& entry : env::catalogue()) {
        if (entry.role != env::Role::must_agree || !names.contains(entry.name)) continue;
        const std::string name(entry.name);
        const std::vector<Camp> camps = camps_by(hearing, [&](const Process& process) {
            std::string value = process.environment.contains(name) ? process.environment.at(name) : "";
            std::ranges::transform(value, value.begin(),
                                   [](unsigned char letter) { return std::toupper(letter); });
            return value;
        });
        if (camps.size() < 2) continue;
        Verdict verdict = disagreement(camps, is_tie(camps), Cause::bad_env,
                                       name + " must be the same on every rank", &KeyLines::progress);
        verdict.next = {fmt::format("Set {} in one place for the whole job, or unset it.", name)};
        return verdict;
    }
    return std::nullopt;
}

}  // namespace

Ruling odd_set_up(const LogIndex& hearing) {
    // Ranks that have finished collectives together can live with their differences.
    const bool worked = std::ranges::any_of(
        hearing.progress_reports(), [](const CollectiveProgress& progress) { return progress.waits_in > 1; });
    const bool troubled = hearing.shows_trouble();
    if (worked || (!troubled && std::ranges::none_of(hearing.parties(),
                                                     [](const Party* party) { return is_in_init(*party); })))
        return std::nullopt;
    for (const auto rule : {networks_differ, releases_differ, settings_differ}) {
        Ruling verdict = rule(hearing);
        if (!verdict) continue;
        cite(*verdict, only(hearing.clues(), [](const Clue* clue) { return clue->from_nccl; }), 1);
        return verdict;
    }
    return std::nullopt;
}

}  // namespace nccl_diag::logged
