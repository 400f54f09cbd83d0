#include "health/env_check.h"

#include <fmt/core.h>
#include <pwd.h>
#include <unistd.h>

#include "env/job_script.h"
#include "env/preflight/preflight.h"
#include "env/spelling.h"
#include "host/libraries.h"
#include "launcher/injection.h"
#include "settings/site.h"
#include "settings/values.h"
#include "util/complain.h"
#include "util/not_utf8.h"

namespace nccl_diag {
namespace {

constexpr std::size_t max_env_input_length = std::size_t{1} << 20;
/// Reading the host for each of a script's thousand launches would take seconds.
constexpr std::size_t launches_with_host = 8;

std::string read_env_input(const std::string& path) {
    auto text = read_file(path, max_env_input_length);
    if (text) return std::move(*text);
    throw Refusal(fmt::format("cannot read {}: {}", path,
                              errno == EFBIG ? "it is larger than 1 MiB" : std::strerror(errno)));
}

/// Repeats are dropped later, by one env::merge().
void append(Findings& findings, const Findings& more) {
    findings.insert(findings.end(), more.begin(), more.end());
}

std::string own_value(const env::Environment& own, std::string_view name) {
    return env::value_of(own, name).value_or("");
}

std::optional<int> own_count(const env::Environment& own, std::initializer_list<const char*> names) {
    for (const char* name : names) {
        if (const auto count = env::integer_of(own, name); count > 0) return static_cast<int>(*count);
    }
    return std::nullopt;
}

/// Without a script, the present environment is the only launch.
env::JobScript present_launch(const env::Environment& own) {
    env::Allocation allocation{.partition = own_value(own, "SLURM_JOB_PARTITION"),
                               .account = own_value(own, "SLURM_JOB_ACCOUNT")};
    allocation.job.nodes = own_count(own, {"SLURM_STEP_NUM_NODES", "SLURM_JOB_NUM_NODES", "SLURM_NNODES"});
    return {.launches = {{own, allocation}}};
}

env::JobScript launches_to_check(const EnvRequest& arguments, const env::Environment& own) {
    if (arguments.script.empty()) return present_launch(own);
    try {
        env::JobScript script = env::read_job_script(read_env_input(arguments.script), arguments.script, own);
        for (env::Launch& launch : script.launches)
            launch.allocation.job.elsewhere |= !own.contains("SLURM_JOB_ID") && arguments.root.empty();
        return script;
    } catch (const env::UnreadableScript& error) {
        throw Refusal(fmt::format("cannot check {}: {}", arguments.script, error.what()));
    }
}

StepTraits traits_of(const EnvRequest& arguments, const env::Allocation& allocation) {
    const auto either = [](const std::string& first, const std::string& second) {
        return first.empty() ? second : first;
    };
    // Of a constraint with alternatives, no feature is certain.
    const std::string demanded = has(allocation.constraint, "|") ? "" : allocation.constraint;
    return {.partition = either(arguments.partition, allocation.partition),
            .account = either(arguments.account, allocation.account),
            .features = split(either(arguments.features, demanded), ",&"),
            .has_gpus = true};
}

/// The mistakes of the whole file, and those of each section's variables on top of the general ones.
Findings check_site_file(const std::string& path, const SiteForStep& file, const env::Job& job) {
    Findings findings;
    for (const std::string& problem : file.site.problems) {
        findings.push_back({.severity = Severity::error,
                            .summary = env::shown(problem),
                            .next = "fix or remove the line; until then no step is ended or refused",
                            .place = env::shown(path)});
    }
    std::map<int, std::vector<SiteVariable>> sections{{0, {}}};
    for (const SiteVariable& variable : file.all_variables)
        sections[variable.section_line].push_back(variable);
    for (auto [line, variables] : sections) {
        if (line != 0) variables.insert(variables.begin(), sections[0].begin(), sections[0].end());
        append(findings, env::validate(site_environment(variables, path), job, nullptr));
    }
    return findings;
}

/// The settings that `srun --nccl-diag=on` would have, unless something else is asked for.
std::optional<Settings> settings_for(const EnvRequest& arguments, const env::Launch& launch, const Site& site,
                                     Findings& findings) {
    std::string request = arguments.request;
    if (request.empty())
        request = launch.allocation.request.value_or(own_value(launch.environment, "NCCL_DIAG"));
    try {
        return resolve_settings(site, trimmed(request).empty() ? "on" : request);
    } catch (const SettingsError& error) {
        if (!arguments.request.empty()) throw Refusal(std::string("--nccl-diag: ") + error.what());
        append(findings,
               {{"NCCL_DIAG", Severity::error,
                 env::shown(fmt::format("srun will refuse the request {}: {}", request, error.what())),
                 "--nccl-diag=on"}});
        return std::nullopt;
    }
}

/// What all of the launches have in common.
Workload common_workload(const EnvRequest& arguments) {
    Workload workload;
    if (const passwd* user = getpwuid(getuid())) workload.home = user->pw_dir;
    if (!arguments.root.empty()) {
        if (access((arguments.root + "/.").c_str(), R_OK) != 0)
            throw Refusal(fmt::format("cannot read {}: {}", arguments.root, std::strerror(errno)));
        workload.reading = {.root = arguments.root, .verbs_library = "", .nvml_library = ""};
    }
    if (arguments.release.empty()) {
        find_release(workload);
    } else if (workload.job.nccl = env::parse_version(arguments.release); !workload.job.nccl) {
        throw Refusal("--nccl-version must be like 2.28.9, not " + quote_value(arguments.release));
    }
    return workload;
}

/// Whether the script may load another NCCL than the one that this environment leads to.
bool changes_libraries(const env::Launch& launch, const env::Environment& own) {
    const auto path_in = [](const env::Environment& environment) {
        const auto found = environment.find("LD_LIBRARY_PATH");
        return found == environment.end() ? env::Variable{} : found->second;
    };
    return launch.allocation.job.in_container || path_in(launch.environment) != path_in(own);
}

/// The NCCL in the folders that a script adds, as far as they can be seen from here, or else the usual one.
std::vector<std::string> libraries_of(const env::Launch& launch, const Workload& common) {
    if (launch.allocation.job.in_container) return {};
    const auto path = launch.environment.find("LD_LIBRARY_PATH");
    const auto own = path != launch.environment.end() ? nccl_in_folders(path->second.value) : std::nullopt;
    return own ? std::vector{*own} : common.libraries;
}

}  // namespace

EnvAnswer check_environment(const EnvRequest& arguments) {
    // Inside a watched task, the watchdog's own variables are not the user's.
    change_own_environment(undo_changes(variables_from(environ)));
    const env::Environment own = env::environment_from(environ);
    const env::JobScript script = launches_to_check(arguments, own);
    const std::string site_path = arguments.site.empty() ? default_site_path : arguments.site;
    const std::string site_text = arguments.site.empty()
                                      ? read_file(site_path, max_env_input_length).value_or("")
                                      : read_env_input(site_path);
    if (!arguments.site.empty() && site_text.find('\0') != std::string::npos)
        throw Refusal(site_path + " " + not_utf8_message());
    const Workload common = common_workload(arguments);

    EnvAnswer answer;
    Findings findings = script.findings;
    if (!arguments.site.empty())
        append(findings, check_site_file(site_path, parse_site_for(site_text, {}), common.job));
    std::size_t left = script.launches.size();
    for (const env::Launch& launch : script.launches) {
        const SiteForStep site = parse_site_for(site_text, traits_of(arguments, launch.allocation));
        const auto settings = settings_for(arguments, launch, site.site, findings);
        if (!arguments.site.empty())
            answer.site_mode = resolve_settings(site.site, std::nullopt).value_or(parse_settings("off")).mode;
        const bool watched = settings && settings->mode != Mode::off;
        Workload workload = common;
        workload.environment = launch.environment;
        workload.job = launch.allocation.job;
        if (!arguments.release.empty() || !changes_libraries(launch, own))
            workload.job.nccl = common.job.nccl;
        if (arguments.release.empty() && changes_libraries(launch, own))
            workload.libraries = libraries_of(launch, common);
        workload.job.rccl = common.job.rccl;
        const bool real = !workload.job.what_if;
        if (real && arguments.nodes > 0) workload.job.nodes = arguments.nodes;
        if (real && watched)
            workload.wishes = wishes_of(*settings, site_environment(site.variables, site_path));
        workload.with_host = --left < launches_with_host && real && !arguments.no_host;

        Preflight preflight = run_preflight(workload);
        append(findings, preflight.findings);
        answer.job = workload.job;
        answer.plan = std::move(preflight.plan);
        answer.environment = std::move(preflight.environment);
        answer.ours = watched ? watch_preview(*settings, answer.environment) : env::Environment{};
    }
    env::merge(answer.findings, findings);

    return answer;
}

env::Plan plan_presets(const Settings& settings) {
    if (settings.net == Net::unset && settings.tune == Tune::unset) return {};
    const Variables own = variables_from(environ);
    Workload workload{.environment = env::environment_from(environ),
                      .wishes = wishes_of(settings, {}),
                      .job = job_of(own, variable_number(own, "OMPI_COMM_WORLD_SIZE").value_or(1),
                                    variable_number(own, "OMPI_COMM_WORLD_LOCAL_SIZE").value_or(1)),
                      .home = variable_text(own, "HOME")};
    find_release(workload);
    return run_preflight(workload).plan;
}

}  // namespace nccl_diag
