#include "diagnose/setups.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>

#include "env/spelling.h"
#include "env/validate.h"

#include "diagnose/live/observations.h"
#include "events/classify.h"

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
    const Values& recorded = proc.process->environment.all();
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

/// Up to 2.21 only rank 0 logs its release, but a newer peer names it in a warning. By rank in the first
/// communicator.
std::map<int, std::string> releases_named_by_peers(const JobView& job, const ProcRefs& ids) {
    std::map<int, std::string> releases;
    const auto learn = [&](const FaultEvent& event) {
        if (event.reason == Reason::releases_clash && !event.earlier_run && !event.ranks.empty() &&
            event.code != 0)
            releases[event.ranks.front()] =
                fmt::format("{}.{}.{}", event.code / 10000, event.code / 100 % 100, event.code % 100);
    };
    if (job.evidence().is_from_logs()) std::ranges::for_each(job.evidence().log_evidence->events, learn);
    for (const ProcRef id : ids) {
        for (const FaultEvent& event : job.process(id).log.events) {
            if (has_failed(job, id)) learn(reclassified(event));
        }
    }
    return releases;
}

const LogFacts* log_with_release(const Process& process, const std::map<int, std::string>& releases,
                                 std::deque<LogFacts>& kept) {
    if (process.communicators.empty()) return &process.log;
    const auto named = releases.find(process.communicators.front().rank);
    if (named == releases.end() || process.log.version.starts_with(named->second)) return &process.log;
    kept.emplace_back(process.log).version = named->second;
    return &kept.back();
}

/// Whether the process still has the value that its task started with. One task of each node keeps those
/// values.
bool has_launch_value(const Evidence& evidence, const RankProcess& proc, const std::string& variable) {
    if (!proc.process->probed) return true;
    const auto value = proc.process->environment.find(variable);
    if (value == proc.process->environment.end()) return false;
    for (const Task* task = proc.task + 1; task-- != evidence.tasks.data();) {
        if (task->node != proc.task->node || !task->setup || task->setup->variables.empty()) continue;
        return std::ranges::any_of(task->setup->variables, [&](const LaunchVariable& launched) {
            return launched.name == variable && launched.value == value->second;
        });
    }
    return false;
}

/// Its job-wide rank, or else a negative number of its own.
int number_of(const JobView& job, ProcRef id) {
    return job.at(id).rank.value_or(-1 - static_cast<int>(id));
}

}  // namespace

const ProcessSetup* checked_setup(const RankProcess& proc) {
    if (!proc.task->setup) return nullptr;
    const auto& all = proc.task->setup->processes;
    const auto found = std::ranges::find(all, proc.process->pid, &ProcessSetup::pid);
    return found == all.end() ? nullptr : &*found;
}

Findings own_findings(const JobView& job, ProcRef id) {
    const RankProcess& proc = job.at(id);
    const ProcessSetup* checked = checked_setup(proc);
    Findings findings = checked != nullptr
                            ? checked->findings
                            : env::validate(env::environment_from(proc.process->environment.all()),
                                            {.nccl = env::parse_version(proc.process->log.version)}, nullptr);
    if (checked == nullptr)
        std::erase_if(findings, [](const Finding& each) { return each.severity == Severity::note; });
    if (!proc.task->setup) return findings;
    // A process that failed at once was gone before its files could be looked for.
    for (const Finding& early : proc.task->setup->findings) {
        if (has_launch_value(job.evidence(), proc, early.variable) &&
            std::ranges::count(findings, early.variable, &Finding::variable) == 0)
            findings.push_back(early);
    }
    return findings;
}

bool all_launched_with_wrong(const JobView& job, const std::string& variable) {
    return !variable.empty() && std::ranges::all_of(job.evidence().tasks, [&](const Task& task) {
        return task.setup && std::ranges::count(task.setup->findings, variable, &Finding::variable) != 0;
    });
}

bool is_clash_between_ranks(Reason reason) {
    return reason == Reason::releases_clash || reason == Reason::networks_clash ||
           reason == Reason::no_address;
}

std::vector<SetupFault> serious_differences(const JobView& job, const ProcRefs& ids) {
    std::vector<SetupFault> faults;
    for (Finding& finding : compare_procs(job, ids, env::Differences::serious)) {
        const bool certain = finding.severity == Severity::error;
        const bool logged_by_nccl = finding.is(Cause::version_mismatch)
                                        ? certain
                                        : finding.is(Cause::transport_mismatch) && finding.variable.empty();
        RankIds odd = job.ids_of(procs_named(job, ids, finding));
        faults.push_back({logged_by_nccl ? Reason::software_differs : Reason::settings_differ,
                          std::move(finding),
                          std::move(odd),
                          {certain ? Certainty::proved : Certainty::likely}});
    }
    return faults;
}

Findings compare_procs(const JobView& job, const ProcRefs& ids, env::Differences which) {
    const bool from_logs = job.evidence().is_from_logs();
    const bool comparable = from_logs || settings_are_comparable(job, ids);
    std::deque<Values> kept;
    std::deque<LogFacts> completed_logs;
    const auto releases = releases_named_by_peers(job, ids);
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
                         .network_id = proc.task->setup ? proc.task->setup->network_id : "",
                         .from_log = from_logs});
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

ProcRefs procs_named(const JobView& job, const ProcRefs& ids, const Finding& finding) {
    std::vector<int> numbers = finding.ranks;
    std::ranges::sort(numbers);
    ProcRefs named;
    std::ranges::copy_if(ids, std::back_inserter(named),
                         [&](ProcRef id) { return std::ranges::binary_search(numbers, number_of(job, id)); });
    return named;
}

Details advice_on(const Finding& finding) {
    if (finding.next.empty()) return {};
    const bool in_file = has(finding.place, ":");
    return {{Detail::change_setting, {.value = finding.next, .place = in_file ? finding.place : ""}}};
}

}  // namespace nccl_diag
