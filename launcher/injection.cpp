#include "launcher/injection.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "env/packing.h"
#include "launcher/installation.h"
#include "launcher/watch_variables.h"
#include "util/child.h"
#include "protocol/timing.h"
#include "slurm/job_traits.h"
#include "util/clock.h"
#include "util/counted_texts.h"
#include "util/files.h"

namespace nccl_diag {
namespace {

constexpr long config_timeout = 3;

/// A file in a folder that hangs counts as empty. The node's own files are read all the same.
std::vector<std::string> read_config_files(const std::vector<std::string>& paths) {
    const auto read_all = [&](bool only_nodes_own) {
        std::vector<std::string> texts;
        for (const std::string& path : paths) {
            const bool skipped = only_nodes_own && path != "/etc/nccl.conf" && path != "/etc/rccl.conf";
            texts.push_back(skipped ? "" : read_plain_file(path, env::max_config_file_length).value_or(""));
        }
        return texts;
    };
    try {
        return uncounted_texts(run_with_timeout(config_timeout, "a config file",
                                                [&] { return counted_texts(read_all(false)); }));
    } catch (const std::runtime_error&) {
        return read_all(true);
    }
}

std::optional<int> count_in_variable(const Variables& user, const std::string& name) {
    const auto number = variable_number(user, name);
    return number > 0U ? std::optional(static_cast<int>(*number)) : std::nullopt;
}

}  // namespace

SiteForStep load_site_for_job(const std::string& path, const std::string& job,
                              const std::vector<std::string>& nodes) {
    SiteForStep general = load_site_for(path, {.unknown = true});
    if (!general.depends_on_step) return general;
    const auto traits = job_traits(job);
    const auto features = general.depends_on_features ? shared_features(nodes) : std::vector<std::string>{};
    if (traits && features)
        return load_site_for(path, {traits->partition, traits->account, *features, traits->has_gpus});
    general.site.problems.emplace_back(
        "its sections were left out, as squeue or sinfo did not describe the step");
    return general;
}

env::Environment site_environment(const std::vector<SiteVariable>& variables, const std::string& path) {
    env::Environment environment;
    for (const SiteVariable& variable : variables) {
        environment[variable.name] = {
            variable.value, SetBy::site, fmt::format("{}:{}", path, variable.line),
            "the default for " + (variable.section.empty() ? "steps with GPUs" : variable.section)};
    }
    return environment;
}

env::Wishes wishes_of(const Settings& settings, env::Environment site) {
    return {.net = word_of(settings.net), .tune = word_of(settings.tune), .site = std::move(site)};
}

env::Environment with_config_files(const Variables& user, const std::string& home) {
    env::Environment environment = env::environment_from(user);
    std::vector<std::string> paths;
    // Whether the task will load NCCL or RCCL is not known yet.
    for (const bool rccl : {false, true}) {
        std::ranges::copy(
            env::config_paths(environment, env::newest_known, {home, variable_text(user, "HOME")}, rccl),
            std::back_inserter(paths));
    }
    const std::vector<std::string> texts = read_config_files(paths);
    for (std::size_t at = 0; at < texts.size(); ++at) {
        env::apply_config(environment, paths[at], texts[at]);
    }
    return environment;
}

env::Job job_of(const Variables& user, unsigned world_size, unsigned local_world_size) {
    env::Job job{.nodes = count_in_variable(user, "SLURM_STEP_NUM_NODES"),
                 .tasks_per_node = static_cast<int>(local_world_size),
                 .in_container = user.contains("SLURM_CONTAINER")};
    // A task that is alone may be a launcher with peers on other nodes.
    if (!job.nodes && world_size > 1 && local_world_size > 0)
        job.nodes = static_cast<int>((world_size + local_world_size - 1) / local_world_size);
    // Where GPUs are bound to tasks, Slurm may count only the task's own.
    const bool bound = user.contains("SLURM_GPUS_PER_TASK") || user.contains("SLURM_GPU_BIND") ||
                       variable_text(user, "SLURM_TRES_PER_TASK").find("gpu") != std::string::npos;
    if (!bound) job.gpus_per_node = count_in_variable(user, "SLURM_GPUS_ON_NODE");
    return job;
}

bool needs_preflight(const Settings& settings) {
    const bool may_refuse = settings.env == EnvCheck::strict && settings.mode == Mode::on;
    return may_refuse || settings.net != Net::unset || settings.tune != Tune::unset;
}

std::optional<PreflightAnswer> await_preflight(const Descriptor& agent) {
    const double deadline = monotonic_seconds() + preflight_timeout;
    std::string text;
    std::array<char, 4096> block;
    for (ssize_t size = 1; size != 0; text.append(block.data(), size)) {
        if (!wait_until(agent.get(), POLLIN, deadline)) return std::nullopt;
        size = read(agent.get(), block.data(), block.size());
        if (size < 0) return std::nullopt;
    }
    if (!text.ends_with(env::run_mark) && !text.ends_with(env::refusal_mark)) return std::nullopt;
    return PreflightAnswer{text.ends_with(env::refusal_mark), env::unpacked(text)};
}

env::Environment watch_preview(const Settings& settings, const env::Environment& environment) {
    Variables user;
    for (const auto& [name, variable] : environment)
        user[name] = variable.value;
    const std::string probe = Installation::around("/proc/self/exe", "bin").probe();
    Variables added = settings.probe != Probe::off ? preload_variables(probe, user) : Variables{};
    if (settings.probe == Probe::gpu) added.merge(profiler_variables(probe, user));
    return with_reasons(added);
}

}  // namespace nccl_diag
