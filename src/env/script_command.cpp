#include "env/script_command.h"
#include "util/transform.h"

#include <fmt/core.h>

#include <algorithm>

namespace nccl_diag::env {
namespace {

/// sbatch leaves its --export here, and srun takes it for its own.
constexpr std::string_view inherited_export = "SLURM_EXPORT_ENV";

std::optional<int> count_in(const Word& word) {
    // The last part of "gpu:a100:4", and the first of "2-4".
    return word.computed ? std::nullopt : leading_int(word.text.substr(word.text.rfind(':') + 1));
}

bool takes_value(std::string_view option) {
    if (!option.starts_with("--"))
        return option.size() == 2 && has("ABCDGJLMNSacdeimnopqrtwx", option.substr(1));
    return starts_with_any(option, {"--ntasks", "--gpus", "--cpus", "--mem", "--container-image",
                                    "--container-mounts", "--container-name"}) ||
           is_one_of(option,
                     {"--nodes", "--gres", "--partition", "--account", "--constraint", "--export",
                      "--nccl-diag", "--mpi", "--time", "--output", "--error", "--job-name", "--nodelist",
                      "--exclude", "--cpu-bind", "--gpu-bind", "--qos", "--jobid", "--distribution"});
}

void apply_option(std::string_view option, const Word& value, Allocation& allocation,
                  std::vector<Word>& exported) {
    Job& job = allocation.job;
    if (is_one_of(option, {"-N", "--nodes"})) job.nodes = count_in(value);
    if (is_one_of(option, {"-n", "--ntasks"}) && count_in(value) == 1) job.nodes = 1;
    if (option == "--ntasks-per-node") job.tasks_per_node = count_in(value);
    if (option == "--gpus-per-node" ||
        (option == "--gres" && value.text.starts_with("gpu") && !has(value.text, ",")))
        job.gpus_per_node = count_in(value);
    if (is_one_of(option, {"-p", "--partition"})) allocation.partition = value.text;
    if (is_one_of(option, {"-A", "--account"})) allocation.account = value.text;
    if (is_one_of(option, {"-C", "--constraint"})) allocation.constraint = value.text;
    if (option == "--nccl-diag" && !value.computed) allocation.request = value.text;
    if (option.starts_with("--container")) job.elsewhere = job.in_container = true;
    if (option != "--export") return;
    for (const auto& item : split(value.text, ","))
        exported.push_back({item, value.computed && item.find_first_of("$`") != std::string::npos});
}

/// Applies the leading options of sbatch or srun, and gives the index of the first word after them.
/// The assignments in --export are added to `exported`.
std::size_t read_slurm_options(std::span<const Word> words, Allocation& allocation,
                               std::vector<Word>& exported) {
    std::size_t index = 0;
    for (; index < words.size() && words[index].text.starts_with('-'); ++index) {
        const std::string& text = words[index].text;
        const bool is_long = text.starts_with("--");
        const auto option = text.substr(0, is_long ? text.find('=') : 2);
        Word value{text.substr(std::min(text.size(), option.size() + (is_long ? 1 : 0))),
                   words[index].computed};
        if (option == text && takes_value(option) && index + 1 < words.size()) value = words[++index];
        apply_option(option, value, allocation, exported);
    }
    return index;
}

std::string program_of(const Word& word) {
    return word.text.substr(word.text.rfind('/') + 1);
}

bool is_launcher(std::string_view program) {
    return starts_with_any(program, {"python", "mpirun", "mpiexec"}) ||
           is_one_of(program,
                     {"srun", "ibrun", "torchrun", "horovodrun", "deepspeed", "accelerate", "nccl-diag"});
}

/// The script's own settings for NCCL that are not among `passed`, each a NAME or NAME=VALUE.
Strings variables_not_passed(const Environment& environment, const Strings& passed) {
    Strings names;
    for (const auto& [name, variable] : environment) {
        const Entry* entry = find_entry(name);
        if (entry != nullptr && entry->reader == "nccl" && name.starts_with("NCCL_") &&
            !variable.place.empty())
            names.push_back(name);
    }
    for (const std::string& item : passed)
        std::erase(names, item.substr(0, item.find('=')));
    return names;
}

}  // namespace

std::string assigned_name(const Word& word) {
    const auto equals = word.text.find('=');
    if (equals == std::string::npos) return "";
    std::string name = word.text.substr(0, equals);
    if (name.ends_with('+')) name.pop_back();
    return is_variable_name(name) ? name : "";
}

void assign(Environment& variables, const Word& word, const std::string& place) {
    const std::string name = assigned_name(word);
    if (name.empty()) return;
    const bool appends = word.text[name.size()] == '+';
    variables[name] = {word.text.substr(word.text.find('=') + 1), Source::user, place, "",
                       word.computed || appends};
}

Launch& ScriptCommand::started() {
    return launch ? *launch : launch.emplace(Launch{exported_, allocation_});
}

void ScriptCommand::warn(const std::string& name, const std::string& message, const std::string& fix) {
    findings.push_back({shown(name), Severity::warning, shown(message), shown(fix), shown(place_)});
}

void ScriptCommand::pass(const Word& assignment) {
    const std::string name = assigned_name(assignment);
    if (is_relevant(name) || name == inherited_export) assign(started().environment, assignment, place_);
}

void ScriptCommand::read_directive(Words words) {
    std::vector<Word> list;
    read_slurm_options(words, started().allocation, list);
    apply_export_list(list);
    if (!list.empty())
        pass({fmt::format("{}={}", inherited_export, join(transformed(list, &Word::text), ","))});
}

/// Assignments count before a command, after `env`, and as the value of a launcher's option.
void ScriptCommand::read(Words words, bool under_slurm) {
    bool assigning = true;
    while (!words.empty()) {
        const Word& word = words.front();
        const auto program = program_of(word);
        std::size_t taken = 1;
        if (!assigned_name(word).empty()) {
            if (assigning) pass(word);
        } else if (word.text.starts_with('-')) {
            taken = assigning && word.text == "-u" ? 2 : read_passing_option(words);
        } else {
            const Words arguments = words.subspan(1);
            const bool shell = is_one_of(program, {"bash", "sh"});
            if (is_launcher(program) ||
                (assigning && (shell || word.computed || word.text.starts_with("./"))))
                started();
            assigning = is_one_of(program, {"env", "time", "exec"});
            if (is_one_of(program, {"singularity", "apptainer", "docker", "podman", "enroot"}))
                enter_container();
            if (program == "mpirun" && !under_slurm) check_open_mpi(arguments);
            if (program == "srun") taken += read_srun(arguments);
            const auto text =
                std::ranges::find_if(arguments, [](auto& each) { return !each.text.starts_with('-'); });
            if (shell && text != arguments.begin() && text != arguments.end() &&
                (text - 1)->text.ends_with('c')) {
                started();
                subscript = text->text;
                return;
            }
        }
        words = words.subspan(std::min(taken, words.size()));
    }
}

/// Reads a launcher's option that passes a variable on, such as -x or --env. Gives the number of its words.
std::size_t ScriptCommand::read_passing_option(Words words) {
    const std::string& option = words[0].text;
    const bool attached = option.starts_with("--env=");
    const bool mpich = is_one_of(option, {"-genv", "-env"});
    if (!attached && (words.size() < 2 || !(mpich || is_one_of(option, {"-x", "-e", "--env"})))) return 1;
    const Word value = attached ? Word{option.substr(6), words[0].computed} : words[1];
    if (mpich && words.size() > 2 && is_variable_name(value.text)) {
        pass({value.text + "=" + words[2].text, words[2].computed});
        return 3;
    }
    if (assigned_name(value).empty()) return 1;
    // Apptainer takes several, between commas.
    Word assignment{"", value.computed};
    for (const auto& piece : split(value.text, ",")) {
        const bool begins = assignment.text.empty() || (option != "-x" && !assigned_name({piece}).empty());
        assignment.text = begins ? piece : assignment.text + "," + piece;
        pass(assignment);
    }
    return attached ? 1 : 2;
}

std::size_t ScriptCommand::read_srun(Words arguments) {
    std::vector<Word> list;
    const auto count = read_slurm_options(arguments, started().allocation, list);
    const bool inherited = list.empty();
    const Strings names = inherited
                              ? split(value_of(started().environment, inherited_export).value_or(""), ",")
                              : transformed(list, &Word::text);
    // Options that cannot be seen may hold another --export.
    const bool unseen =
        count < arguments.size() && arguments[count].computed && arguments[count].text.starts_with('$');
    const auto may_be_all = [](const std::string& name) {
        return upper(name) == "ALL" || name.starts_with('$');
    };
    apply_export_list(list);
    const bool limited = !names.empty() && !unseen && std::ranges::none_of(names, may_be_all);
    if (const auto lost = limited ? variables_not_passed(started().environment, names) : Strings{};
        !lost.empty())
        warn(lost.front(),
             fmt::format("{} lacks ALL, so the tasks do not get {}",
                         inherited ? "the --export that srun inherits from the job" : "--export",
                         join(lost, ", ")),
             inherited ? "srun --export=ALL" : "put ALL first in the list");
    const bool follows_option =
        count > 0 && arguments[count - 1].text.starts_with("--") && !has(arguments[count - 1].text, "=");
    if (count < arguments.size() && !follows_option && is_relevant(assigned_name(arguments[count])))
        warn(assigned_name(arguments[count]),
             fmt::format("srun takes {} for the program to run", arguments[count].text),
             "put it before srun, or after `env`");
    return count;
}

void ScriptCommand::apply_export_list(const std::vector<Word>& list) {
    for (std::size_t index = 0; index < list.size(); ++index) {
        assign(started().environment, list[index], place_);
        const std::string name = assigned_name(list[index]);
        if (!is_relevant(name) || index + 1 == list.size()) continue;
        const std::string& next = list[index + 1].text;
        if (has(next, "=") || next == "ALL" || is_relevant(next) || exported_.contains(next) ||
            (upper(next) == next && name != "NCCL_PROTO" && name != "NCCL_DEBUG_SUBSYS"))
            continue;
        warn(name, fmt::format("--export splits at commas, so the value of {} ends before {}", name, next),
             fmt::format("export {} on a line of its own", name));
    }
}

/// APPTAINERENV_NCCL_DEBUG becomes NCCL_DEBUG inside.
void ScriptCommand::enter_container() {
    Launch& inside = started();
    inside.allocation.job.elsewhere = inside.allocation.job.in_container = true;
    for (const auto& [name, variable] : Environment(inside.environment)) {
        if (starts_with_any(name, {"APPTAINERENV_", "SINGULARITYENV_"}))
            inside.environment[name.substr(name.find('_') + 1)] = variable;
    }
}

/// Open MPI starts other hosts through ssh, with only the variables that -x names.
void ScriptCommand::check_open_mpi(Words arguments) {
    bool has_hosts = false;
    Strings passed;
    for (std::size_t index = 0; index < arguments.size(); ++index) {
        const std::string& text = arguments[index].text;
        // Another MPI's option, or options in a variable, may pass the settings on, so nothing is reported.
        if (starts_with_any(text, {"-genv", "-ppn", "mca_base_env_list", "--tune"}) ||
            (text.starts_with('$') && (index == 0 || !arguments[index - 1].text.starts_with('-'))))
            return;
        has_hosts = has_hosts || is_one_of(text, {"-H", "--host", "-host", "--hostfile", "-hostfile"});
        if (index > 0 && arguments[index - 1].text == "-x") passed.push_back(text);
    }
    for (const auto& name : has_hosts ? variables_not_passed(started().environment, passed) : Strings{})
        warn(name, fmt::format("outside Slurm, Open MPI gives {} only to the ranks on this host", name),
             "mpirun -x " + name);
}

}  // namespace nccl_diag::env
