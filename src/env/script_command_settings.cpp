#include <fmt/core.h>

#include <algorithm>

#include "env/branches.h"
#include "env/script_command.h"
#include "util/transform.h"

namespace nccl_diag::env {
namespace {

/// sbatch leaves its --export here, and srun takes it for its own.
constexpr std::string_view inherited_export = "SLURM_EXPORT_ENV";

void append_to(Variable& variable, const Variable& more) {
    constexpr std::size_t max_length = 64 << 10;
    variable.place = more.place;
    variable.computed |= more.computed;
    if (variable.value.size() > max_length) return mark_conditional(variable);
    variable.value += more.value;
    if (!more.elements) return;
    if (!variable.elements) variable.elements.emplace();
    variable.elements->insert(variable.elements->end(), more.elements->begin(), more.elements->end());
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

void assign(Environment& variables, const Word& word, const std::string& place) {
    const std::string name = assigned_name(word);
    if (name.empty()) return;
    Variable variable{.value = word.text.substr(word.text.find('=') + 1),
                      .place = place,
                      .computed = word.computed,
                      .elements = word.elements};
    if (word.text[name.size()] == '+')
        append_to(variables[name], variable);
    else
        variables[name] = std::move(variable);
}

Strings settings_in(std::string_view text) {
    Strings names;
    if (!has(text, "CCL_")) return names;
    for (const std::string& piece : split(text, " \t\n;,&|(){}")) {
        // The name may follow an option, as in --env=NAME=1, or be a key in Python, as in environ["NAME"] =
        // "1".
        const Strings parts = split(piece, "='\"[]");
        for (const std::string& name : parts) {
            const bool assigned = has(piece, name + "=") || (has(piece, "environ") && has(text, "="));
            if (assigned && is_variable_name(name) && has(name, "CCL_") && is_relevant(name))
                names.push_back(name);
        }
    }
    return names;
}

void ScriptCommand::pass(const Word& assignment) {
    const std::string name = assigned_name(assignment);
    if (is_relevant(name) || name == inherited_export) assign(started().environment, assignment, place_);
}

void ScriptCommand::read_directive(Words words) {
    if (!words.empty() && is_one_of(words.front().text, {"hetjob", "packjob"}))
        return leave_components_unread();
    const SlurmOptions options = read_options(words);
    if (!options.exported.empty())
        pass({fmt::format("{}={}", inherited_export, join(transformed(options.exported, &Word::text), ","))});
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
    if (option != "-e" && is_opaque(value))
        unread.push_back(
            fmt::format("what {} passes on is known only once the script runs", until(option, "=")));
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
    const SlurmOptions options = read_step_options(arguments);
    const std::vector<Word>& list = options.exported;
    const std::size_t count = options.count;
    const bool inherited = list.empty();
    const Strings names = inherited
                              ? split(value_of(started().environment, inherited_export).value_or(""), ",")
                              : transformed(list, &Word::text);
    const auto may_be_all = [](const std::string& name) {
        return upper(name) == "ALL" || name.starts_with('$');
    };
    // Options that cannot be seen may hold another --export.
    const bool limited = !names.empty() && !options.opaque && std::ranges::none_of(names, may_be_all);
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
        if (is_opaque(list[index]))
            unread.emplace_back("what --export passes on is known only once the script runs");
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
