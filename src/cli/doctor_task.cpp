#include "cli/doctor_task.h"

#include <fcntl.h>

#include <algorithm>

#include "cli/command.h"
#include "cli/status_query.h"
#include "launcher/installation.h"
#include "launcher/variables.h"
#include "launcher/watch_variables.h"
#include "util/clock.h"
#include "util/command.h"
#include "util/descriptor.h"
#include "util/files.h"
#include "util/host_name.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

constexpr Seconds py_spy_limit = 20;
constexpr int max_captures = 3;

/// As the agent calls it, which outside Slurm is by a time stamp. Empty without an agent.
std::string watched_step(const Variables& variables) {
    const auto agent = leading_number(variable_text(variables, "NCCL_DIAG_AGENT"));
    if (!agent) return {};
    const std::string command = read_file("/proc/" + std::to_string(*agent) + "/cmdline").value_or("");
    const auto words = pieces_of(command, std::string_view("\0", 1));
    const auto option = std::ranges::find(words, "--step");
    return words.end() - option > 1 ? std::string(option[1]) : "";
}

std::string py_spy_version() {
    const std::string agent = Installation::around("/proc/self/exe", "bin").agent();
    for (const std::string& program :
         {std::string("py-spy"), agent.substr(0, agent.rfind('/')) + "/py-spy"}) {
        const CommandResult result = run_command({program, "--version"}, py_spy_limit);
        if (result.succeeded()) return result.output.substr(0, result.output.find('\n'));
    }
    return {};
}

Document task_facts(const Variables& variables, const std::string& step) {
    const std::string node = variable_text(variables, "SLURMD_NODENAME");
    return Document::object(
        {{"task", variable_number(variables, "SLURM_PROCID").value_or(0)},
         {"tasks", variable_number(variables, "SLURM_STEP_NUM_TASKS").value_or(1)},
         {"node", node.empty() ? this_host_name() : node},
         {"ran", true},
         {"step", step},
         {"probe", read_file("/proc/self/maps").value_or("").find(probe_file) != std::string::npos},
         {"kernel_log", bool(Descriptor(open("/dev/kmsg", O_RDONLY | O_CLOEXEC)))},
         {"py_spy", py_spy_version()}});
}

bool is_live(const Task& task) {
    return task.contact == Contact::live || task.contact == Contact::silent;
}

Stacks stacks_of(const Task& task) {
    const auto own = std::ranges::find_if(task.processes, &Process::is_task);
    return own != task.processes.end() ? own->stacks.value_or(Stacks{}) : Stacks{};
}

bool is_traced(const Task& task) {
    return std::ranges::any_of(stacks_of(task).threads,
                               [](const ThreadStack& thread) { return !thread.frames.empty(); });
}

}  // namespace

Document collectors_comm(const std::string& step, double patience) try {
    std::vector<CollectorAddress> found;
    std::optional<Evidence> evidence;
    for (const double deadline = monotonic_seconds() + patience;; usleep(200'000)) {
        if (found.empty()) found = find_collectors(geteuid(), step);
        if (!found.empty()) evidence = ask_collector(found.front(), false);
        const bool all =
            evidence && !evidence->tasks.empty() && std::ranges::all_of(evidence->tasks, is_live);
        if (all || monotonic_seconds() > deadline) break;
    }
    // A busy node can miss the collector's own deadline for a capture.
    for (int captures = 0; evidence && captures < max_captures; ++captures) {
        evidence = ask_collector(found.front(), true);
        if (evidence && std::ranges::all_of(evidence->tasks, [](const Task& task) {
                return !is_live(task) || is_traced(task);
            }))
            break;
    }
    if (!evidence) throw Refusal(found.empty() ? "it left no address" : "it has gone");
    Document tasks = Document::list();
    for (const Task& task : evidence->tasks) {
        tasks.push(Document::object({{"task", task.id},
                                     {"reached", is_live(task)},
                                     {"traced", is_traced(task)},
                                     {"problem", stacks_of(task).problem}}));
    }
    return Document::object(
        {{"collector", found.front().host + ':' + std::to_string(found.front().port)}, {"heard", tasks}});
} catch (const Refusal& refusal) {
    return Document::object({{"problem", refusal.what()}});
}

int run_trial_task(double patience) {
    const Variables variables = variables_from(environ);
    const std::string step = watched_step(variables);
    print(std::string(trial_mark) + task_facts(variables, step).json());
    const bool first =
        variable_text(variables, "SLURM_NODEID") == "0" && variable_text(variables, "SLURM_LOCALID") == "0";
    // The doctor holds the other end, and has the deadline.
    for (char letter = 0; read(STDIN_FILENO, &letter, 1) == 1;) {
        if (first && letter == '\n') print(std::string(trial_mark) + collectors_comm(step, patience).json());
    }
    return status_fine;
}

}  // namespace nccl_diag
