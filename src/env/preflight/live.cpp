#include "env/preflight/live.h"

#include <unistd.h>

#include <algorithm>

#include "env/packing.h"
#include "host/containers.h"
#include "host/libraries.h"
#include "host/processes.h"
#include "util/files.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

constexpr Seconds device_timeout = 3;

std::string network_id() {
    const std::string boot = file_text("/proc/sys/kernel/random/boot_id");
    const std::string space = link_target("/proc/self/ns/net");
    return boot.empty() || space.empty() ? "" : boot.substr(0, boot.find('\n')) + " " + space;
}

Workload workload_of(const LiveTask& task, env::Environment environment) {
    std::erase_if(environment,
                  [](const auto& entry) { return env::is_private(entry.first, entry.second.value); });
    for (auto& [name, variable] : environment) {
        variable.value = env::saved_value(name, variable.value);
    }
    Workload workload{.environment = std::move(environment), .job = task.job, .home = task.home};
    workload.job.rccl = access("/dev/kfd", F_OK) == 0 && access("/dev/nvidiactl", F_OK) != 0;
    workload.reading.timeout = device_timeout;
    // libibverbs is slow to open the adapters, and gives every task of a node the same answer.
    if (!task.first_on_node) workload.reading.verbs_library.clear();
    return workload;
}

/// Runs the preflight, and runs it again with NCCL's release if that could change a finding. Loading the
/// library to ask its release takes time, so that is not done first.
Preflight preflight_for_release(const LiveTask& task, Workload& workload) {
    Preflight preflight = run_preflight(workload);
    const bool in_container = task.job.in_container || !workload.reading.root.empty();
    if (in_container) return preflight;
    if (const auto logged = workload.job.nccl) {
        // A process that has gone no longer shows its library, but the installed one may be the same.
        if (!workload.libraries.empty() ||
            env::unrecognised_names(preflight.environment, workload.job).empty())
            return preflight;
        find_release(workload);
        if (workload.job.nccl != logged) return preflight;
    } else if (release_matters(preflight.environment, workload.job)) {
        find_release(workload);
    }
    return workload.job.nccl ? run_preflight(workload) : preflight;
}

/// Whether the finding is only that a node has more tasks than GPUs. Not every task need be a rank, so only
/// the ranks themselves can show that they share a GPU.
bool is_guess_at_gpu_sharing(const Finding& finding) {
    return finding.is(Cause::duplicate_gpu) && finding.variable.empty();
}

void record(Setup& setup, const env::Environment& environment) {
    for (const auto& [name, variable] : environment) {
        const bool added = variable.source != SetBy::user;
        if (added || env::is_relevant(name))
            setup.variables.push_back(
                {name, variable.value, variable.source, variable.place, variable.reason});
    }
}

Findings findings_to_report(const LiveTask& task, const Preflight& preflight) {
    Findings findings = task.settings.env == EnvCheck::off ? preflight.plan.findings : preflight.findings;
    env::drop_notes(findings);
    // A container's NCCL cannot be seen yet, so the check of each process judges the names that it may read.
    const Strings deferred =
        task.job.in_container ? env::unrecognised_names(preflight.environment, task.job) : Strings();
    std::erase_if(findings, [&](const Finding& finding) {
        if (std::ranges::count(deferred, finding.variable) != 0) return true;
        if (is_guess_at_gpu_sharing(finding)) return !task.job.gpus_per_node;
        // A step without GPUs may never use NCCL, so findings about the node wait until it does.
        const bool about_node = !preflight.environment.contains(finding.variable) && finding.place.empty();
        return about_node && !task.has_gpus && !task.waits;
    });
    return findings;
}

/// What NCCL reads in the process, less what we set, and with the source of whatever is as it was at launch.
env::Environment environment_of(const Process& process, const Setup& launch) {
    env::Environment environment = env::environment_from(process.environment.all());
    for (const auto& [name, value] : ProcessTable().environment(process.pid)) {
        if (process.environment.empty() || name == "HOME" || name == "LD_LIBRARY_PATH")
            environment.emplace(name, env::Variable{value});
    }
    for (auto& [name, variable] : environment)
        variable.place = env::set_after_launch;
    // Our own variables are recorded last, so going backwards first removes each of them, and then restores
    // the value that it replaced.
    Strings ours;
    for (auto known = launch.variables.rbegin(); known != launch.variables.rend(); ++known) {
        const bool unchanged = env::value_of(environment, known->name) == known->value;
        if (known->set_by == SetBy::nccl_diag) {
            // In a container our files have other paths.
            const bool moved = has(env::value_of(environment, known->name).value_or(""), "nccl-diag");
            if ((unchanged || moved) && environment.erase(known->name) != 0) ours.push_back(known->name);
        } else if (unchanged || std::ranges::count(ours, known->name) != 0) {
            environment[known->name] = {known->value, known->set_by.value_or(SetBy::user), known->place};
        }
    }
    return environment;
}

bool is_tuned(const LiveTask& task, const Setup& launch) {
    const std::string tune(word_of(task.settings.tune));
    return std::ranges::any_of(launch.variables, [&](const LaunchVariable& each) {
        return each.set_by == SetBy::preset && env::is_set_by_tune(tune, each.name);
    });
}

bool is_linked_by(const Process& process, std::string_view transport) {
    return std::ranges::any_of(process.log.links, [&](auto& link) { return link.starts_with(transport); });
}

}  // namespace

Setup check_launch(const LiveTask& task) {
    const env::Environment given = env::environment_from(environ);
    Workload workload = workload_of(task, given);
    const auto handed_over = [&](const char* name) {
        return env::unpacked(env::value_of(given, name).value_or(""));
    };
    workload.wishes.site = handed_over(env::site_variable);
    workload.wishes.net = word_of(task.settings.net);
    workload.wishes.tune = word_of(task.settings.tune);

    const bool checks = task.settings.env != EnvCheck::off;
    // NVML is slow to start, so a task waits for it only if the answer may refuse the step.
    const bool needs_nvlink = task.job.nodes <= 1 && task.settings.net == Net::nvlink;
    workload.with_host = checks || task.waits;
    workload.reading.limits_of.reset();  // Slurm has yet to set them.
    if (task.waits) workload.reading.verbs_library.clear();
    if (!needs_nvlink) workload.reading.nvml_library.clear();
    const Preflight preflight = checks ? preflight_for_release(task, workload) : run_preflight(workload);

    Setup setup{
        .findings = findings_to_report(task, preflight), .checked = checks, .network_id = network_id()};
    const bool strict = task.settings.env == EnvCheck::strict;
    setup.refused =
        task.settings.mode == Mode::on && (preflight.plan.refused || (strict && any_error(setup.findings)));
    record(setup, preflight.environment);
    record(setup, handed_over(env::ours_variable));
    return setup;
}

env::Environment additions_in(const Setup& launch) {
    env::Environment additions;
    for (const LaunchVariable& variable : launch.variables) {
        if (variable.set_by == SetBy::site || variable.set_by == SetBy::preset)
            additions[variable.name] = {variable.value};
    }
    return additions;
}

ProcessSetup check_process(const LiveTask& task, const Setup& launch, const Process& process) {
    join_container_if_closed(process.pid);
    const ProcessTable table;
    const auto space_of = [&](const char* kind) { return link_target(table.path(process.pid, kind)); };
    const std::string mounts = space_of("ns/mnt");
    const std::string network = space_of("ns/net");
    Workload workload = workload_of(task, environment_of(process, launch));
    workload.job.nccl = env::parse_version(process.log.version);
    workload.reading.limits_of = process.pid;
    workload.with_host = network.empty() || network == link_target("/proc/self/ns/net");
    // A process that has gone has taken its root, its folder and its search path with it.
    workload.job.in_container = mounts.empty() || chdir(table.path(process.pid, "cwd").c_str()) != 0;
    workload.job.elsewhere = workload.job.in_container && task.job.in_container;
    if (!workload.job.in_container) workload.reading.root = container_root(process.pid);
    if (!workload.reading.root.empty()) workload.reading.verbs_library.clear();
    for (const std::string& library : mapped_nccl(process.pid))
        workload.libraries.push_back(under_root(workload.reading.root, library));
    const bool checks_tune = task.first_on_node && is_tuned(task, launch);
    const bool checks_path = is_linked_by(process, "SHM") && !is_linked_by(process, "P2P");
    if (!checks_tune && !checks_path) workload.reading.nvml_library.clear();

    Preflight preflight = preflight_for_release(task, workload);
    if (!workload.reading.root.empty() && space_of("ns/mnt").empty()) {
        workload.with_host = false;
        preflight = run_preflight(workload);
    }
    ProcessSetup setup{.pid = process.pid, .findings = std::move(preflight.findings)};
    env::drop_notes(setup.findings);
    std::erase_if(setup.findings, is_guess_at_gpu_sharing);
    if (checks_tune && preflight.host && preflight.host->nvlink == false)
        setup.findings.push_back(env::tune_without_nvlink(word_of(task.settings.tune)));
    if (preflight.host)
        setup.slow_paths = env::find_slow_paths(process.log, preflight.environment, *preflight.host);
    for (const auto& [name, variable] : preflight.environment) {
        if (env::is_relevant(name) && !process.environment.contains(name))
            setup.unrecorded[name] = variable.value;
    }
    return setup;
}

}  // namespace nccl_diag
