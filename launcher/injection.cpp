#include "launcher/injection.h"

#include <fmt/core.h>

#include <algorithm>

#include "launcher/installation.h"
#include "launcher/watch_variables.h"
#include "slurm/job_traits.h"
#include "util/child.h"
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

Variables values_of(const env::Environment& environment) {
    Variables values;
    for (const auto& [name, variable] : environment) {
        values[name] = variable.value;
    }
    return values;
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

env::Environment with_reasons(const Variables& ours) {
    const Variables reasons{
        {"ASAN_OPTIONS", "lets AddressSanitizer start behind the probe"},
        {"LD_PRELOAD", "the probe sees NCCL's calls"},
        {"NCCL_ALLGATHERV_ENABLE", "keeps NCCL's count of the GPU's progress right, for probe=gpu"},
        {"NCCL_PROFILER_PLUGIN", "the probe sees the GPU start and finish operations"},
        {dump_pipe_variable, "lets the agent ask PyTorch's flight recorder"}};
    env::Environment described;
    for (const auto& [name, value] : ours) {
        if (name.starts_with("NCCL_DIAG")) continue;
        described[name] = {value, SetBy::nccl_diag, "",
                           reasons.contains(name) ? reasons.at(name) : "ranks=torch"};
    }
    return described;
}

env::Environment watch_preview(const Settings& settings, const env::Environment& environment) {
    const Variables user = values_of(environment);
    const std::string probe = Installation::around("/proc/self/exe", "bin").probe();
    Variables added = settings.probe != Probe::off ? preload_variables(probe, user) : Variables{};
    if (settings.probe == Probe::gpu) added.merge(profiler_variables(probe, user));
    return with_reasons(added);
}

}  // namespace nccl_diag
