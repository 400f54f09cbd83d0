#include "env/script_command.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace nccl_diag::env {
namespace {

constexpr std::string_view computed_command =
    "the command or its options are known only once the script runs";

bool is_launcher(std::string_view program) {
    return starts_with_any(program, {"python", "mpirun", "mpiexec"}) ||
           is_one_of(program,
                     {"srun", "ibrun", "torchrun", "horovodrun", "deepspeed", "accelerate", "nccl-diag"});
}

/// Whether the program runs the command in its arguments, and takes assignments before it as a shell does.
bool takes_assignments(std::string_view program) {
    return is_one_of(program, {"env", "time", "exec", "sudo"});
}

bool is_container_runtime(std::string_view program) {
    return is_one_of(program,
                     {"singularity", "apptainer", "docker", "podman", "podman-hpc", "enroot", "shifter"});
}

/// Whether the program runs a command that comes somewhere among its arguments.
bool runs_its_arguments(std::string_view program) {
    return is_container_runtime(program) || manages_environments(program) ||
           starts_with_any(program, {"mpirun", "mpiexec"}) ||
           is_one_of(program, {"ibrun", "horovodrun", "nohup", "nice", "timeout", "stdbuf", "setsid",
                               "numactl", "taskset", "nsys", "ncu", "salloc", "xargs", "uv", "poetry"});
}

/// Whether the program hands its arguments to a shell of its own, often on another host.
bool starts_own_shell(std::string_view program) {
    return is_one_of(program,
                     {"ssh", "pdsh", "clush", "parallel", "su", "sg", "tmux", "screen", "csh", "tcsh"});
}

/// Whether the program's arguments may name a launcher, a script or a setting without running or setting it.
bool only_names_its_arguments(std::string_view program) {
    return is_one_of(program,
                     {"which",  "type",    "command",  "hash",     "pip",      "pip3",    "ls",    "cp",
                      "mv",     "rm",      "ln",       "cat",      "chmod",    "mkdir",   "touch", "pkill",
                      "pgrep",  "grep",    "egrep",    "tee",      "sed",      "git",     "scp",   "rsync",
                      "sbcast", "dirname", "basename", "realpath", "readlink", "dos2unix"});
}

}  // namespace

bool manages_environments(std::string_view program) {
    return is_one_of(program, {"conda", "mamba", "micromamba", "pixi", "pyenv"});
}

Launch& ScriptCommand::started() {
    return launch ? *launch : launch.emplace(Launch{exported_, allocation_});
}

void ScriptCommand::warn(const std::string& name, const std::string& message, const std::string& fix) {
    findings.push_back({shown(name), Severity::warning, shown(message), shown(fix), shown(place_)});
}

void ScriptCommand::leave_components_unread() {
    started().allocation.layout.known = false;
    unread.emplace_back("the components of a heterogeneous job are not told apart");
}

SlurmOptions ScriptCommand::read_options(Words words) {
    SlurmOptions options = read_slurm_options(words, started().allocation);
    apply_export_list(options.exported);
    for (const std::string& option : options.unread)
        unread.push_back(fmt::format("the file of {} is not followed", option));
    if (options.folder) folder = options.folder;
    return options;
}

void ScriptCommand::read(Words words, bool under_slurm) {
    constexpr std::size_t max_words = 2000;
    if (words.size() > max_words) {
        unread.push_back(fmt::format("only the first {} words of a command are read", max_words));
        words = words.first(max_words);
    }
    under_slurm_ = under_slurm;
    for (Words rest = words; !rest.empty() && !subscript;) {
        const std::size_t taken = std::min(read_word(rest), rest.size());
        const std::string& last = rest[taken - 1].text;
        after_option_ = taken == 1 && last.starts_with('-') && !has(last, "=") && last != "--";
        rest = rest.subspan(taken);
    }
    if (opaque_argument_ && !subscript) unread.emplace_back(computed_command);
    if (!subscript && unread.empty() && !names_only_) find_missed_settings(words);
}

/// Gives the number of words that it has read. Assignments count before a command, after `env`, and as the
/// value of a launcher's option.
std::size_t ScriptCommand::read_word(Words words) {
    const Word& word = words.front();
    if (!assigned_name(word).empty()) {
        if (assigning_) pass(word);
        return 1;
    }
    if (assigning_ && word.text == "-u") return 2;
    if (word.text.starts_with('-')) {
        if (is_one_of(until(word.text, "="), {"--env-file", "--tune", "-tune"}))
            unread.push_back(fmt::format("the file of {} is not followed", until(word.text, "=")));
        if (is_one_of(word.text, {"--no-python", "--no_python"})) position_ = Position::launcher_argument;
        return read_passing_option(words);
    }
    if (word.text == ":" && launch && launch->allocation.layout.by_srun) leave_components_unread();
    return read_program(words);
}

/// Launchers are looked for among all words, since any program may be a wrapper that runs its arguments.
std::size_t ScriptCommand::read_program(Words words) {
    const std::string program = program_of(words.front());
    const Words arguments = words.subspan(1);
    const bool was_assigning = std::exchange(assigning_, takes_assignments(program));
    if (position_ == Position::program && only_names_its_arguments(program) &&
        (program != "command" || arguments.empty() || arguments.front().text.starts_with('-'))) {
        names_only_ = true;
        return words.size();
    }
    if (is_launcher(program) ||
        (was_assigning && (words.front().computed || words.front().text.starts_with("./"))))
        started();
    if (program == "srun") return 1 + read_srun(arguments);
    if (program == "sbatch") return 1 + read_sbatch(arguments);
    // After a program's option, a shell's name is only that option's value unless commands follow it.
    const bool is_value =
        after_option_ && position_ == Position::argument &&
        (arguments.empty() || (arguments[0].text != "-c" && !has_script_suffix(arguments[0].text)));
    if (is_one_of(program, {"bash", "sh", "zsh", "dash", "ksh"}) && !is_value)
        return 1 + read_shell(arguments);
    // After an option, "deepspeed" is a training script's strategy or the name of an environment.
    if (const auto workers = read_worker_launcher(words);
        workers && !(after_option_ && program == "deepspeed"))
        check_workers(*workers);
    if (manages_environments(program) && !arguments.empty() && arguments.front().text == "run")
        unread.push_back(fmt::format("what {} sets is not seen, as nothing is run", program));
    if (is_container_runtime(program)) enter_container();
    if (starts_with_any(program, {"mpirun", "mpiexec"})) read_mpirun(program, arguments);
    if (position_ == Position::program && starts_own_shell(program)) {
        unread.push_back(fmt::format("the command that {} runs is not followed", program));
        started().allocation.layout.copies.reset();
    }
    if (position_ != Position::argument) {
        advance_position(words);
    } else if (has_script_suffix(program) && !after_option_ && unread.empty()) {
        unread.push_back(fmt::format("{} is given to a program that may run it", program));
    }
    return 1;
}

/// Decides whether the first word is the program that the command ends in, and follows it if it is a script.
void ScriptCommand::advance_position(Words words) {
    const Word& word = words.front();
    const std::string program = program_of(word);
    // After a container runtime, `exec` is that runtime's subcommand, and the image comes next.
    if (program == "exec" && position_ == Position::launcher_argument) return;
    if (assigning_ || (position_ == Position::program && program == "command")) {
        position_ = Position::program;
    } else if (runs_its_arguments(program) ||
               (program == "nccl-diag" && words.size() > 1 && words[1].text == "run")) {
        position_ = Position::launcher_argument;
    } else if (is_launcher(program)) {
        position_ = Position::argument;
        opaque_argument_ = false;
    } else if (is_opaque(word) && !files_.is_written(word, folder_)) {
        opaque_argument_ |= position_ == Position::launcher_argument && !after_option_;
        if (position_ != Position::program) return;
        unread.emplace_back(computed_command);
        position_ = Position::argument;
    } else if (position_ == Position::program || has_script_suffix(program) ||
               (word.text.starts_with("./") && !program.ends_with(".sif") && !after_option_)) {
        position_ = Position::argument;
        opaque_argument_ = false;
        run_file(words, false);
    }
}

void ScriptCommand::run_file(Words words, bool by_shell) {
    const bool wraps_launcher =
        std::ranges::any_of(words.subspan(1), [](const Word& word) { return is_launcher(program_of(word)); });
    // Without a path, only a task's own program is taken for a wrapper, since many tools merely name Python.
    const bool is_task = launch && launch->allocation.layout.by_srun;
    FoundScript found =
        files_.find(words.front(), folder_,
                    {.by_shell = by_shell,
                     .wraps_launcher = wraps_launcher && (is_task || has(words.front().text, "/")),
                     .in_container = (launch ? launch->allocation : allocation_).job.in_container});
    if (!found.problem.empty()) unread.push_back(std::move(found.problem));
    if (found.pieces.empty()) return;
    started();
    subscript = {.pieces = std::move(found.pieces), .arguments = {words.begin() + 1, words.end()}};
}

/// Gives the number of the arguments that it has read.
std::size_t ScriptCommand::read_shell(Words arguments) {
    started();
    position_ = Position::argument;
    opaque_argument_ = false;
    std::size_t index = 0;
    std::string letters;
    for (; index < arguments.size() && starts_with_any(arguments[index].text, {"-", "+"}); ++index) {
        const std::string& option = arguments[index].text;
        if (option == "--version") return arguments.size();
        if (option.starts_with("--")) continue;
        letters += option;
        if (option.ends_with('o') || option.ends_with('O')) ++index;
    }
    const Words operands = arguments.subspan(std::min(index, arguments.size()));
    if (operands.empty() || has(letters, "s") || operands.front().text == "/dev/stdin") {
        subscript = {.from_input = true, .arguments = {operands.begin(), operands.end()}};
    } else if (has(letters, "c")) {
        // The first operand after the text is the inner shell's $0.
        const Words rest = operands.subspan(std::min<std::size_t>(2, operands.size()));
        subscript = {.text = operands.front(), .arguments = {rest.begin(), rest.end()}};
    } else {
        run_file(operands, true);
    }
    return index + 1;
}

/// Applies srun's options, and works out how many copies of its command run on a node.
SlurmOptions ScriptCommand::read_step_options(Words arguments) {
    Allocation& allocation = started().allocation;
    TaskLayout& layout = allocation.layout;
    const Allocation job = allocation;
    SlurmOptions options = read_options(arguments);
    // Slurm's releases differ in what they make of the job's --ntasks when the step has another shape.
    const bool reshaped =
        layout.tasks_per_node != job.layout.tasks_per_node || allocation.job.nodes != job.job.nodes;
    if (reshaped && layout.tasks && layout.tasks == job.layout.tasks && layout.tasks != 1) {
        layout.tasks.reset();
        if (!layout.tasks_per_node) layout.tasks_per_node = 0;
    }
    layout.by_srun = true;
    layout.copies = options.opaque || !layout.known ? std::nullopt : tasks_on_node(allocation);
    if (layout.copies && layout.copies < allocation.job.tasks_per_node)
        allocation.job.tasks_per_node = layout.copies;
    if (options.opaque && (options.count == arguments.size() || !is_opaque(arguments[options.count])))
        unread.emplace_back(computed_command);
    // After an option that is not known to take a value, the next word may be that value or the program.
    position_ = Position::program;
    if (options.count + 1 < arguments.size() && options.count > 0 &&
        arguments[options.count + 1].text.starts_with('-') &&
        arguments[options.count - 1].text.starts_with("--") && !has(arguments[options.count - 1].text, "=") &&
        !has(arguments[options.count].text, "/"))
        position_ = Position::launcher_argument;
    return options;
}

/// A job that the script submits has an allocation of its own.
std::size_t ScriptCommand::read_sbatch(Words arguments) {
    started().allocation = {};
    const SlurmOptions options = read_options(arguments);
    const Words operands = arguments.subspan(options.count);
    if (options.wrap) {
        subscript = {.text = options.wrap};
    } else if (operands.empty()) {
        subscript = {.from_input = true};
    } else {
        run_file(operands, true);
    }
    if (!subscript) launch.reset();
    if (subscript) subscript->sbatch_options.emplace(arguments.begin(), arguments.begin() + options.count);
    return arguments.size();
}

void ScriptCommand::read_mpirun(std::string_view program, Words arguments) {
    if (program == "mpirun" && !under_slurm_) check_open_mpi(arguments);
    TaskLayout& layout = started().allocation.layout;
    layout.by_srun = false;
    layout.copies = mpirun_ranks_on_node(arguments, started().allocation.job.nodes);
}

void ScriptCommand::check_workers(const WorkerLauncher& launcher) {
    Launch& step = started();
    const auto finding = check_worker_count(launcher, step);
    if (finding) findings.push_back(*finding);
    if (finding) findings.back().place = shown(place_);
    // The launcher's workers are the ranks, so Slurm's count of tasks says nothing more about sharing GPUs.
    step.allocation.job.tasks_per_node.reset();
}

/// A setting may stand where this reader does not look, as in the argument of a program that it does not
/// know.
void ScriptCommand::find_missed_settings(Words words) {
    for (const Word& word : words) {
        for (const std::string& name : settings_in(word.text)) {
            const Environment& environment = launch ? launch->environment : exported_;
            if (const auto found = environment.find(name);
                found != environment.end() && found->second.place == place_)
                continue;
            return unread.push_back(fmt::format("{} is set in a way that is not followed", name));
        }
    }
}

}  // namespace nccl_diag::env
