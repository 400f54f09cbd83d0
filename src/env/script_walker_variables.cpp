#include <fmt/core.h>

#include <algorithm>

#include "env/script_walker.h"
#include "util/transform.h"

namespace nccl_diag::env {
namespace {

/// The value that Slurm will give one of its variables, if the script's options settle it.
std::optional<int> slurm_count(const std::string& name, const Allocation& allocation) {
    if (is_one_of(name, {"SLURM_NNODES", "SLURM_JOB_NUM_NODES"})) return allocation.job.nodes;
    if (is_one_of(name, {"SLURM_GPUS_ON_NODE", "SLURM_GPUS_PER_NODE"}))
        return allocation.layout.gpus_per_task ? std::nullopt : allocation.job.gpus_per_node;
    if (name == "SLURM_NTASKS_PER_NODE") return allocation.layout.tasks_per_node;
    return is_one_of(name, {"SLURM_NTASKS", "SLURM_NPROCS"}) ? allocation.layout.tasks : std::nullopt;
}

}  // namespace

std::optional<Word> ScriptWalker::look_up(const std::string& name) {
    if (name == "0") return Word{.computed = true};
    if (name == "@" && arguments_) return Word{.elements = transformed(*arguments_, &Word::text)};
    if (const auto number = leading_int<std::size_t>(name); number > 0 && arguments_)
        return *number <= arguments_->size() ? (*arguments_)[*number - 1] : Word{};
    if (const auto count = slurm_count(name, allocation_); count > 0) return Word{std::to_string(*count)};
    // Slurm and the shell give these new values once the job runs.
    if (name.starts_with("SLURM") || name == "PWD") return Word{.computed = true};
    const Environment& variables = unexported().contains(name) ? unexported() : exported();
    const auto found = variables.find(name);
    // The outer shell leaves a variable that it cannot work out as written in the text that it hands to this
    // one.
    if (found == variables.end())
        return outer_ != nullptr && outer_->unexported().contains(name)
                   ? std::optional(Word{.computed = true})
                   : std::nullopt;
    const Variable& variable = found->second;
    if (variable.conditional) return Word{.computed = true};
    return Word{variable.value, variable.computed, variable.elements};
}

/// False for a command that sets neither variables nor arguments.
bool ScriptWalker::follow_variables(Words words) {
    const std::string& command = words.front().text;
    const Words arguments = words.subspan(1);
    if (std::ranges::none_of(words, [](const Word& word) { return assigned_name(word).empty(); })) {
        for (const Word& word : words)
            set_variable(word, false);
    } else if (is_declaration(command)) {
        declare(arguments, command == "export");
    } else if (command == "setenv" && arguments.size() == 2) {
        set_variable({arguments[0].text + "=" + arguments[1].text, arguments[1].computed}, true);
    } else if (is_one_of(command, {"unset", "unsetenv"})) {
        for (const Word& name : arguments) {
            exported().erase(name.text);
            unexported().erase(name.text);
        }
    } else if (is_one_of(command, {"for", "read", "mapfile", "readarray"})) {
        for (const Word& name : command == "for" && !arguments.empty() ? arguments.first(1) : arguments)
            set_variable({name.text + "=$" + name.text, true}, false);
    } else if (command == "printf" && arguments.size() > 1 && arguments[0].text == "-v") {
        set_variable({arguments[1].text + "=$" + arguments[1].text, true}, false);
    } else if (command == "set") {
        follow_set(arguments);
    } else if (command == "shift") {
        shift(arguments);
    } else if (const auto bracket = command.find('[');
               has(command, "]=") && is_variable_name(command.substr(0, bracket))) {
        mark_conditional(unexported()[command.substr(0, bracket)]);
    } else if (is_variable_name(command) && !arguments.empty() && arguments.front().text.starts_with('=')) {
        warn_of_blanks(words);
    } else {
        return false;
    }
    return true;
}

void ScriptWalker::follow_set(Words arguments) {
    for (const Word& word : arguments) {
        if (word.text == "--") return arguments_.reset();
        if (is_relevant(word.text)) leave_unread(word.text + " is set in the syntax of another shell");
        if (word.text == "allexport" || (starts_with_any(word.text, {"-", "+"}) && has(word.text, "a")))
            exports_all_ = arguments.front().text.starts_with('-');
    }
}

void ScriptWalker::shift(Words arguments) {
    const auto count = arguments.empty() ? 1 : leading_int<std::size_t>(arguments.front().text);
    if (!arguments_ || !count || open_loops_ > 0 || branches_.last_certain() != nullptr)
        return arguments_.reset();
    arguments_->erase(arguments_->begin(), arguments_->begin() + std::min(*count, arguments_->size()));
}

void ScriptWalker::set_variable(const Word& word, bool exports) {
    const std::string name = assigned_name(word).empty() ? word.text : assigned_name(word);
    if (exports || exports_all_) exported().insert(unexported().extract(name));
    exports = exports || exports_all_ || exported().contains(name);
    assign(exports ? exported() : unexported(), word, place());
    if (!exports || !exported().contains(name)) return;
    unchecked_ |= is_relevant(name);
    note_computed_setting(name, exported().at(name));
}

/// The paths of logs and installations are computed in most scripts, and a job does not depend on their form.
void ScriptWalker::note_computed_setting(const std::string& name, const Variable& variable) {
    if (name == "BASH_ENV") leave_unread("the file in BASH_ENV is not followed");
    const Entry* entry = find_entry(name);
    if (!variable.computed || !has_any(variable.value, {"$", "`"}) || entry == nullptr ||
        !has(name, "CCL_") || entry->reader == "installation" || entry->kind == Kind::output ||
        entry->kind == Kind::unread)
        return;
    leave_unread(fmt::format("the value of {} is known only once the script runs", name));
}

void ScriptWalker::declare(Words words, bool exports) {
    for (std::size_t index = 0; index < words.size(); ++index) {
        const std::string& text = words[index].text;
        const std::string next = index + 1 < words.size() ? words[index + 1].text : "";
        if (text.starts_with('-')) exports = exports || has(text, "x");
        if (text.starts_with('-') && has(text, "n"))
            return leave_unread("a declaration with -n is not followed");
        // The names after -f are functions, and -p only prints.
        if (text.starts_with('-') && has_any(text, {"f", "F", "p"})) return;
        if (text.starts_with('-')) continue;
        if (is_opaque(words[index]))
            leave_unread("the names that it sets are known only once the script runs");
        set_variable(words[index], exports);
        const bool split_off = is_variable_name(text)
                                   ? next.starts_with('=')
                                   : text.ends_with('=') && !next.empty() && !has(next, "=");
        if (split_off) warn_of_blanks(words.subspan(index));
        if (!split_off) check_declaration(words[index], next);
    }
}

void ScriptWalker::check_declaration(const Word& word, const std::string& next) {
    const auto equals = word.text.find('=');
    if (equals == std::string::npos) return;
    const std::string written = word.text.substr(0, equals);
    const std::string value = word.text.substr(equals + 1);
    std::string name = written.substr(written.starts_with('$') ? 1 : 0);
    std::ranges::replace(name, '-', '_');
    if (!is_relevant(name) || !is_variable_name(name)) return;
    if (name != written)
        return warn(name, fmt::format("a shell does not take {} for a name, so nothing is set", written),
                    fmt::format("export {}={}", name, shell_word(value)));
    // A next word in capitals is more likely a second variable to export than the rest of the value.
    if (has(next, "=") || next.starts_with('$') || upper(next) == next || word.computed) return;
    warn(name, fmt::format("the value of {} ends at the blank before {}", name, next),
         fmt::format("export {}={}", name, shell_word(value + (value.ends_with(',') ? "" : " ") + next)));
}

void ScriptWalker::warn_of_blanks(Words words) {
    std::string joined;
    for (const Word& word : words.first(std::min<std::size_t>(words.size(), 3)))
        joined += word.text;
    const auto name = assigned_name({joined});
    if (!is_relevant(name)) return;
    warn(name, fmt::format("a shell allows no blank beside =, so {} does not get this value", name),
         fmt::format("export {}={}", name, shell_word(joined.substr(name.size() + 1))));
}

}  // namespace nccl_diag::env
