#include "diagnose/setups.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>

#include "env/text.h"
#include "env/validate.h"

namespace nccl_diag {
namespace {

using Values = std::map<std::string, std::string>;

bool has_sound_communicator(const Process& process) {
    return std::ranges::any_of(process.communicators, is_sound);
}

/// A network plugin sets variables during init, so ranks that are through it would seem to differ from the
/// rest.
bool settings_are_comparable(const Scene& scene, const SeatIds& ids) {
    const auto through =
        std::ranges::count_if(ids, [&](SeatId id) { return has_sound_communicator(scene.process(id)); });
    return through == std::ssize(ids) || std::ranges::all_of(ids, [&](SeatId id) {
               return env::is_one_of(scene.process(id).log.network, {"", "IB", "Socket"});
           });
}

/// Null if it is not known. `kept` holds those that had to be put together.
const Values* effective_environment(const Seat& seat, std::deque<Values>& kept) {
    const Values& recorded = seat.process->environment;
    const ProcessSetup* checked = checked_setup(seat);
    // NCCL copies its config files into the environment, but only in ranks that have come that far.
    if (checked == nullptr)
        return recorded.empty() || (seat.task->setup && !has_sound_communicator(*seat.process)) ? nullptr
                                                                                                : &recorded;
    if (checked->unrecorded.empty()) return &recorded;
    kept.push_back(recorded);
    kept.back().insert(checked->unrecorded.begin(), checked->unrecorded.end());
    return &kept.back();
}

/// Up to 2.21 only rank 0 logs its release, but a newer peer tells it. By rank in the first communicator.
std::map<int, std::string> releases_told_by_peers(const Scene& scene, const SeatIds& ids) {
    std::map<int, std::string> releases;
    for (const SeatId id : ids) {
        for (const Event& event : scene.process(id).log.events) {
            if (!event.text.starts_with("Mismatched NCCL version")) continue;
            const env::Strings words = env::split(event.text.substr(event.text.find(':') + 1), " ");
            if (words.size() < 4) continue;
            const auto rank = env::parse_integer(words[1]).value.value_or(-1);
            const auto code = env::parse_integer(words[3]).value.value_or(0);
            releases[static_cast<int>(rank)] =
                fmt::format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
        }
    }
    return releases;
}

const LogFacts* log_with_release(const Process& process, const std::map<int, std::string>& releases,
                                 std::deque<LogFacts>& kept) {
    if (!process.log.version.empty() || process.communicators.empty()) return &process.log;
    const auto told = releases.find(process.communicators.front().rank);
    if (told == releases.end()) return &process.log;
    kept.emplace_back(process.log).version = told->second;
    return &kept.back();
}

bool may_still_hold(const env::Finding& at_launch, const Process& process) {
    if (!process.probed) return true;
    const auto value = process.environment.find(at_launch.variable);
    return value != process.environment.end() &&
           at_launch.message.starts_with(
               env::shown(value->first + "=" + env::shell_word(value->second) + ":"));
}

int number_of(const Scene& scene, SeatId id) {
    return scene.seat(id).rank.value_or(static_cast<int>(id));
}

}  // namespace

const ProcessSetup* checked_setup(const Seat& seat) {
    if (!seat.task->setup) return nullptr;
    const auto& all = seat.task->setup->processes;
    const auto found = std::ranges::find(all, seat.process->pid, &ProcessSetup::pid);
    return found == all.end() ? nullptr : &*found;
}

env::Findings own_findings(const Process& process) {
    env::Findings findings = env::validate(env::environment_from(process.environment),
                                           {.nccl = env::parse_version(process.log.version)}, nullptr);
    std::erase_if(findings, [](const env::Finding& each) { return each.severity == env::Severity::note; });
    return findings;
}

env::Findings own_findings(const Seat& seat) {
    const ProcessSetup* checked = checked_setup(seat);
    env::Findings findings = checked != nullptr ? checked->findings : own_findings(*seat.process);
    if (!seat.task->setup) return findings;
    // A process that failed at once was gone before its files could be looked for.
    for (const env::Finding& early : seat.task->setup->findings) {
        if (may_still_hold(early, *seat.process) &&
            std::ranges::count(findings, early.variable, &env::Finding::variable) == 0)
            findings.push_back(early);
    }
    return findings;
}

env::Findings compare_seats(const Scene& scene, const SeatIds& ids, env::Differences which) {
    const bool comparable = settings_are_comparable(scene, ids);
    std::deque<Values> kept;
    std::deque<LogFacts> completed_logs;
    const auto releases = releases_told_by_peers(scene, ids);
    std::vector<env::RankSetup> ranks;
    ranks.reserve(ids.size());
    for (const SeatId id : ids) {
        const Seat& seat = scene.seat(id);
        const auto driver = seat.task->versions.find("GPU driver");
        ranks.push_back({.rank = number_of(scene, id),
                         .host = seat.host(),
                         .environment = comparable ? effective_environment(seat, kept) : nullptr,
                         .log = log_with_release(*seat.process, releases, completed_logs),
                         .interfaces = &seat.task->interfaces,
                         .driver_version = driver == seat.task->versions.end() ? "" : driver->second,
                         .network_id = seat.task->setup ? seat.task->setup->network_id : ""});
    }
    return env::compare_ranks(ranks, which);
}

std::vector<SeatIds> whole_communicators(const Scene& scene) {
    std::vector<const Group*> whole;
    for (const Group& group : scene.groups()) {
        const int size = group.members.front().view->size;
        if (size > 1 && std::ssize(group.members) >= size) whole.push_back(&group);
    }
    std::ranges::stable_sort(whole, std::greater(), [](const Group* group) { return group->members.size(); });
    std::vector<bool> covered(scene.seats().size());
    std::vector<SeatIds> found;
    for (const Group* group : whole) {
        const auto is_covered = [&](const Member& member) {
            return covered[static_cast<std::size_t>(member.seat)];
        };
        if (std::ranges::all_of(group->members,
                                [&](const Member& member) -> bool { return is_covered(member); }))
            continue;
        SeatIds& ids = found.emplace_back();
        for (const Member& member : group->members) {
            ids.push_back(member.seat);
            is_covered(member) = true;
        }
        sort_unique(ids);
    }
    return found;
}

SeatIds seats_named(const Scene& scene, const SeatIds& ids, const env::Finding& finding) {
    std::vector<int> numbers = finding.ranks;
    std::ranges::sort(numbers);
    SeatIds named;
    std::ranges::copy_if(ids, std::back_inserter(named), [&](SeatId id) {
        return std::ranges::binary_search(numbers, number_of(scene, id));
    });
    return named;
}

std::string change_text(const env::Finding& finding) {
    const bool in_file = env::has(finding.place, ":");
    return fmt::format("{}: {}", in_file ? "Change " + finding.place : "Run again with this change",
                       finding.fix);
}

}  // namespace nccl_diag
