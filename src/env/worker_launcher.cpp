#include "env/worker_launcher.h"

#include <fmt/core.h>

#include "env/slurm_options.h"
#include "env/spelling.h"
#include "util/format.h"
#include "util/transform.h"

namespace nccl_diag::env {
namespace {

/// If the script does not say how many GPUs a node has, more workers than this are taken for a mistake.
constexpr int most_gpus_in_a_node = 16;

struct LauncherOption {
    std::string name;
    Word value;
};

/// The last of these options before the training script, whose own options may have the same names. Launchers
/// take - and _ alike.
std::optional<LauncherOption> find_option(Words arguments, std::initializer_list<std::string_view> names) {
    std::optional<LauncherOption> found;
    for (std::size_t index = 0; index < arguments.size() && !arguments[index].text.ends_with(".py");
         ++index) {
        const Word& word = arguments[index];
        const std::string name(until(word.text, "="));
        if (!name.starts_with("--") || !is_one_of(with_replaced(name.substr(2), '-', "_"), names)) continue;
        if (name != word.text)
            found = {name, {word.text.substr(name.size() + 1), word.computed}};
        else
            found = {name, index + 1 < arguments.size() ? arguments[index + 1] : Word{}};
    }
    return found;
}

/// Of an elastic range such as 1:4, this is the upper end.
std::optional<int> number_in(const std::optional<LauncherOption>& option) {
    if (!option || option->value.computed) return std::nullopt;
    const auto number = leading_int(option->value.text.substr(option->value.text.rfind(':') + 1));
    return number > 0 ? number : std::nullopt;
}

WorkerLauncher read_torchrun(std::string name, Words arguments) {
    const auto workers = find_option(arguments, {"nproc_per_node", "nproc"});
    WorkerLauncher launcher{.name = std::move(name), .copies = number_in(find_option(arguments, {"nnodes"}))};
    if (!workers) {
        if (std::ranges::none_of(arguments, is_opaque)) launcher.workers = 1;
        return launcher;
    }
    launcher.workers_option = workers->name;
    launcher.workers = number_in(workers);
    launcher.one_per_gpu = is_one_of(workers->value.text, {"gpu", "auto"}) ||
                           has_any(workers->value.text, {"nvidia-smi", "device_count", "SLURM_GPUS_ON_NODE",
                                                         "SLURM_GPUS_PER_NODE"});
    return launcher;
}

/// Accelerate counts the workers of all nodes together, and may take either count from its config file.
WorkerLauncher read_accelerate(Words arguments) {
    WorkerLauncher launcher{.name = "accelerate launch",
                            .copies = number_in(find_option(arguments, {"num_machines"}))};
    const auto total = number_in(find_option(arguments, {"num_processes"}));
    if (total && launcher.copies && total >= launcher.copies) launcher.workers = *total / *launcher.copies;
    return launcher;
}

WorkerLauncher read_deepspeed(Words arguments) {
    const auto workers = find_option(arguments, {"num_gpus", "num_accelerators"});
    return {.name = "deepspeed",
            .workers_option = workers ? workers->name : "",
            .workers = number_in(workers),
            .one_per_gpu = !workers && !find_option(arguments, {"include", "exclude"}),
            .copies = number_in(find_option(arguments, {"num_nodes"}))};
}

/// The workers of one copy, if a launcher that starts one for each GPU is known to see them all.
std::optional<int> workers_of(const WorkerLauncher& launcher, std::optional<int> gpus, bool sees_all_gpus) {
    return launcher.one_per_gpu && sees_all_gpus ? gpus : launcher.workers;
}

std::optional<Finding> check_single_copy(const WorkerLauncher& launcher, const Allocation& allocation) {
    const auto gpus = gpus_on_node(allocation);
    // A job with --exclusive gets all of a node's GPUs, however few it asks for.
    if (!gpus || !(launcher.workers > gpus) || allocation.layout.exclusive) return std::nullopt;
    return Finding{
        .summary = fmt::format("{} starts {} workers on a node with {}, and NCCL refuses two ranks on one",
                               launcher.name, *launcher.workers, count_text(*gpus, "GPU")),
        .next = launcher.workers_option.empty()
                    ? fmt::format("--num_processes={}", 1LL * *gpus * launcher.copies.value_or(1))
                    : fmt::format("{}={}", launcher.workers_option, *gpus),
        .cause = row_of(Cause::duplicate_gpu).id};
}

std::optional<Finding> check_several_copies(const WorkerLauncher& launcher, const Launch& step, int copies) {
    const Allocation& allocation = step.allocation;
    const auto gpus = gpus_on_node(allocation);
    const auto visible = step.environment.find("CUDA_VISIBLE_DEVICES");
    const bool sees_all_gpus = !allocation.layout.gpus_per_task && !allocation.layout.tasks_per_gpu &&
                               (visible == step.environment.end() || !visible->second.computed);
    const auto workers = workers_of(launcher, gpus, sees_all_gpus);
    const long long all_copies = 1LL * copies * allocation.job.nodes.value_or(1);
    std::string problem;
    if (workers && 1LL * copies * *workers > gpus.value_or(most_gpus_in_a_node)) {
        problem = fmt::format("each starts {}: {} on {}", count_text(*workers, "worker"),
                              1LL * copies * *workers, gpus ? count_text(*gpus, "GPU") : "one node");
    } else if (launcher.one_per_gpu && sees_all_gpus) {
        problem = "each starts a worker on every GPU";
    } else if (launcher.copies > 1 && all_copies > launcher.copies) {
        problem = fmt::format("it expects only {} in the whole job", *launcher.copies);
    } else {
        return std::nullopt;
    }
    const bool by_srun = allocation.layout.by_srun;
    std::string fix = by_srun ? "srun --ntasks-per-node=1" : "mpirun --map-by ppr:1:node";
    if (by_srun && allocation.layout.tasks)
        fix +=
            " --ntasks=" + (allocation.job.nodes ? std::to_string(*allocation.job.nodes) : "$SLURM_NNODES");
    if (by_srun && allocation.layout.gpus_per_task && gpus) fix += fmt::format(" --gpus-per-task={}", *gpus);
    return Finding{.summary = fmt::format("{} starts {} copies of {} on each node, and {}",
                                          by_srun ? "srun" : "mpirun", copies, launcher.name, problem),
                   .next = fix,
                   .cause = row_of(Cause::duplicate_gpu).id};
}

}  // namespace

std::optional<WorkerLauncher> read_worker_launcher(Words words) {
    const std::string program = program_of(words.front());
    const Words arguments = words.subspan(1);
    if (arguments.empty()) return std::nullopt;
    const std::string& verb = arguments.front().text;
    if (is_one_of(program, {"torchrun", "ft_launcher", "torch.distributed.run", "torch.distributed.launch"}))
        return read_torchrun(program, arguments);
    if (is_one_of(program, {"tune", "colossalai"}) && verb == "run")
        return read_torchrun(program + " run", arguments);
    if ((program == "accelerate" && verb == "launch") ||
        is_one_of(program, {"accelerate-launch", "accelerate.commands.launch"}))
        return read_accelerate(arguments);
    if (program != "deepspeed") return std::nullopt;
    // Elsewhere "deepspeed" is usually the value of a training script's option, or an environment's name.
    const bool names_script =
        std::ranges::any_of(arguments, [](auto& word) { return word.text.ends_with(".py"); });
    if (names_script && (verb.starts_with('-') || verb.ends_with(".py"))) return read_deepspeed(arguments);
    return std::nullopt;
}

std::optional<Finding> check_worker_count(const WorkerLauncher& launcher, const Launch& step) {
    const auto copies = step.allocation.layout.copies;
    const bool may_share = integer_of(step.environment, "NCCL_MULTI_RANK_GPU_ENABLE").value_or(0) != 0 ||
                           step.environment.contains("NCCL_HOSTID");
    if (!copies || may_share || !step.allocation.layout.known) return std::nullopt;
    return copies > 1 ? check_several_copies(launcher, step, *copies)
                      : check_single_copy(launcher, step.allocation);
}

std::optional<int> mpirun_ranks_on_node(Words arguments, std::optional<int> nodes) {
    std::optional<int> total;
    for (std::size_t index = 1;
         index < arguments.size() && !read_worker_launcher(arguments.subspan(index - 1)); ++index) {
        const std::string &option = arguments[index - 1].text, &value = arguments[index].text;
        if (is_one_of(option, {"-N", "-npernode", "--npernode", "-ppn", "--ppn"})) return leading_int(value);
        if (value.starts_with("ppr:") && has(value, ":node")) return leading_int(value.substr(4));
        if (is_one_of(option, {"-pernode", "--pernode"})) return 1;
        if (is_one_of(option, {"-n", "-np", "--np"}) && !total) total = leading_int(value);
    }
    return total > 0 && nodes > 0 ? std::optional((*total - 1) / *nodes + 1) : std::nullopt;
}

}  // namespace nccl_diag::env
