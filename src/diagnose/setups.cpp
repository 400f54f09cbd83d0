#include "diagnose/setups.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>

#include "env/spelling.h"
#include "env/validate.h"

namespace nccl_diag {
namespace {

using Values = std::map<std::string, std::string>;

bool has_sound_communicator(const Process& process) {
    return std::ranges::any_of(process.communicators, is_sound);
}

/// A network plugin sets variables during init, so ranks that are through it would seem to differ from the
/// rest.
bool settings_are_comparable(const JobView& job, const ProcRefs& ids) {
    const auto through =
        std::ranges::count_if(ids, [&](ProcRef id) { return has_sound_communicator(job.process(id)); });
    return through == std::ssize(ids) || std::ranges::all_of(ids, [&](ProcRef id) {
               return is_one_of(job.process(id).log.network, {"", "IB", "Socket"});
           });
}

/// Null if it is not known. `kept` holds those that had to be put together.
const Values* effective_environment(const RankProcess& proc, std::deque<Values>& kept) {
    const Values& recorded = proc.process->environment;
    const ProcessSetup* checked = checked_setup(proc);
    // NCCL copies its config files into the environment, but only in ranks that have come that far.
    if (checked == nullptr)
        return recorded.empty() || (proc.task->setup && !has_sound_communicator(*proc.process)) ? nullptr
                                                                                                : &recorded;
    if (checked->unrecorded.empty()) return &recorded;
    kept.push_back(recorded);
    kept.back().insert(checked->unrecorded.begin(), checked->unrecorded.end());
    return &kept.back();
}

/// Up to 2.21 only rank 0 logs its release, but a newer peer tells it. By rank in the first communicator.
std::map<int, std::string> releases_told_by_peers(const JobView& job, const ProcRefs& ids) {
    std::map<int, std::string> releases;
    for (const ProcRef id : ids) {
        for (const Event& event : job.process(id).log.events) {
            if (!event.text.starts_with("Mismatched NCCL version")) continue;
            const Strings words = split(event.text.substr(event.text.find(':') + 1), " ");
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
           at_launch.message.starts_with(env::shown(value->first + "=" + shell_word(value->second) + ":"));
}

int number_of(const JobView& job, ProcRef id) {
    return job.at(id).rank.value_or(static_cast<int>(id));
}

}  // namespace

const ProcessSetup* checked_setup(const RankProcess& proc) {
    if (!proc.task->setup) return nullptr;
    const auto& all = proc.task->setup->processes;
    const auto found = std::ranges::find(all, proc.process->pid, &ProcessSetup::pid);
    return found == all.end() ? nullptr : &*found;
}

env::Findings own_findings(const Process& process) {
    env::Findings findings = env::validate(env::environment_from(process.environment),
                                           {.nccl = env::parse_version(process.log.version)}, nullptr);
    std::erase_if(findings, [](const env::Finding& each) { return each.severity == env::Severity::note; });
    return findings;
}

env::Findings own_findings(const RankProcess& proc) {
    const ProcessSetup* checked = checked_setup(proc);
    env::Findings findings = checked != nullptr ? checked->findings : own_findings(*proc.process);
    if (!proc.task->setup) return findings;
    // A process that failed at once was gone before its files could be looked for.
    for (const env::Finding& early : proc.task->setup->findings) {
        if (may_still_hold(early, *proc.process) &&
            std::ranges::count(findings, early.variable, &env::Finding::variable) == 0)
            findings.push_back(early);
    }
    return findings;
}

env::Findings compare_procs(const JobView& job, const ProcRefs& ids, env::Differences which) {
    const bool comparable = settings_are_comparable(job, ids);
    std::deque<Values> kept;
    std::deque<LogFacts> completed_logs;
    const auto releases = releases_told_by_peers(job, ids);
    std::vector<env::RankSetup> ranks;
    ranks.reserve(ids.size());
    for (const ProcRef id : ids) {
        const RankProcess& proc = job.at(id);
        const auto driver = proc.task->versions.find("GPU driver");
        ranks.push_back({.rank = number_of(job, id),
                         .host = proc.host(),
                         .environment = comparable ? effective_environment(proc, kept) : nullptr,
                         .log = log_with_release(*proc.process, releases, completed_logs),
                         .interfaces = &proc.task->interfaces,
                         .driver_version = driver == proc.task->versions.end() ? "" : driver->second,
                         .network_id = proc.task->setup ? proc.task->setup->network_id : ""});
    }
    return env::compare_ranks(ranks, which);
}

std::vector<ProcRefs> whole_communicators(const JobView& job) {
    std::vector<const CommMembers*> whole;
    for (const CommMembers& group : job.comms()) {
        const int size = group.members.front().comm->size;
        if (size > 1 && std::ssize(group.members) >= size) whole.push_back(&group);
    }
    std::ranges::stable_sort(whole, std::greater(),
                             [](const CommMembers* group) { return group->members.size(); });
    std::vector<bool> covered(job.procs().size());
    std::vector<ProcRefs> found;
    for (const CommMembers* group : whole) {
        const auto is_covered = [&](const CommMember& member) {
            return covered[static_cast<std::size_t>(member.proc)];
        };
        if (std::ranges::all_of(group->members,
                                [&](const CommMember& member) -> bool { return is_covered(member); }))
            continue;
        ProcRefs& ids = found.emplace_back();
        for (const CommMember& member : group->members) {
            ids.push_back(member.proc);
            is_covered(member) = true;
        }
        sort_unique(ids);
    }
    return found;
}

ProcRefs procs_named(const JobView& job, const ProcRefs& ids, const env::Finding& finding) {
    std::vector<int> numbers = finding.ranks;
    std::ranges::sort(numbers);
    ProcRefs named;
    std::ranges::copy_if(ids, std::back_inserter(named),
                         [&](ProcRef id) { return std::ranges::binary_search(numbers, number_of(job, id)); });
    return named;
}

std::string change_text(const env::Finding& finding) {
    const bool in_file = has(finding.place, ":");
    return fmt::format("{}: {}", in_file ? "Change " + finding.place : "Run again with this change",
                       finding.fix);
}

}  // namespace nccl_diag
