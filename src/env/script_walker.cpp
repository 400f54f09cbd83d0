#include "env/script_walker.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace nccl_diag::env {
namespace {

constexpr std::size_t max_launches = 1000;
constexpr std::size_t max_script_variables = 2000;
constexpr std::size_t max_bytes_kept = std::size_t{32} << 20;
constexpr std::size_t max_bytes_read = std::size_t{8} << 20;
constexpr int max_call_depth = 16;

/// The reader cuts the patterns of a case at | and a [[ test at && and ||. This tells those pieces from
/// commands.
class CommandPieces {
  public:
    enum class Kind { command, test, pattern };

    Kind kind_of(Words words) {
        const std::string& first = words.front().text;
        if (in_pattern_ && first != "esac") {
            in_pattern_ = first != ")";
            return Kind::pattern;
        }
        in_pattern_ = first == "case" || first == ";;";
        const bool test = (in_test_ && !is_one_of(first, {"then", "do"})) || first == "[[";
        in_test_ = test && words.back().text != "]]";
        return test || is_one_of(first, {"[", "((", "test", "grep"}) ? Kind::test : Kind::command;
    }

  private:
    bool in_pattern_ = false;
    bool in_test_ = false;
};

}  // namespace

ScriptWalker::ScriptWalker(ScriptTotals& script, Launch start)
    : script_(script), allocation_(std::move(start.allocation)) {
    exported() = std::move(start.environment);
    under_slurm_ = exported().contains("SLURM_JOB_ID");
}

void ScriptWalker::read_directives(const ScriptText& script) {
    at_.path = script.path;
    std::string_view text = script.text;
    for (int number = script.line; !text.empty(); ++number) {
        at_.line = at_.last_line = std::min(number, script.last_line);
        const auto line = take_until(text, '\n');
        const auto plain = unquoted(line);
        if (!plain.empty() && !plain.starts_with('#')) return;
        if (!line.starts_with("#SBATCH")) continue;
        under_slurm_ = true;
        try {
            const auto words =
                ShellReader(line.substr(7), at_.line, [](auto&) { return std::nullopt; }).next();
            if (words) apply_directive(words->words);
        } catch (const UnclosedQuote& error) {
            report({{"", Severity::error, fmt::format("{}, so sbatch refuses the script", error.what()),
                     "close it", shown(place())}});
            leave_unread(error.what());
        }
    }
}

void ScriptWalker::apply_directive(Words words) {
    ScriptCommand directive(exported(), allocation_, place(), script_.files, folder());
    directive.read_directive(words);
    take_results(directive);
    if (directive.folder) change_folder(*directive.folder);
    if (!directive.launch) return;
    exported() = std::move(directive.launch->environment);
    allocation_ = std::move(directive.launch->allocation);
}

void ScriptWalker::read_commands(const ScriptText& script) {
    if (call_depth_ == max_call_depth) return leave_unread("its functions and scripts are nested too deeply");
    script_.bytes_read += script.text.size();
    if (script_.bytes_read > max_bytes_read)
        throw UnreadableScript("its functions and scripts call each other too often");
    ++call_depth_;
    const Position caller =
        std::exchange(at_, {script.path, script.line, script.line, script.last_line, script.computed});
    const std::size_t outer_caller_depth = std::exchange(caller_depth_, branches_.depth());
    if (script.conditional) branches_.open(Part::choice);
    ShellReader reader(script.text, script.line, [this](const std::string& name) { return look_up(name); });
    try {
        follow_commands(reader);
    } catch (const UnclosedQuote& error) {
        report_unclosed(error);
    }
    while (branches_.depth() > caller_depth_)
        close_part();
    if (reader.broken_continuation) {
        at_.line = std::min(*reader.broken_continuation, at_.end);
        warn("", "a blank follows the backslash, so the command ends at this line", "remove the blank");
    }
    caller_depth_ = outer_caller_depth;
    at_ = caller;
    --call_depth_;
}

void ScriptWalker::follow_commands(ShellReader& reader) {
    CommandPieces pieces;
    bool tested = false;
    std::vector<ScriptText> piped;
    while (const auto command = reader.next()) {
        at_.line = std::min(command->line, at_.end);
        at_.last_line = std::min(command->last_line, at_.end);
        script_.uses.add(*command, captured_);
        const auto kind = pieces.kind_of(command->words);
        if (kind == CommandPieces::Kind::pattern) continue;
        follow_and_or(command->joined_by, std::exchange(tested, kind == CommandPieces::Kind::test));
        // A task that asks which one it is may leave the launcher to one task of its node.
        if ((tested || command->words.front().text == "case") &&
            has_any(command->source, {"LOCALID", "PROCID", "RANK"}) && allocation_.layout.copies > 1)
            allocation_.layout.copies.reset();
        for (const Word& assignment : command->defaults)
            set_variable(assignment, false);
        follow_substitutions(*command);
        input_ = input_of(*command, std::exchange(piped, {}));
        if (command->piped) piped = output_of(*command);
        note_written_files(*command);
        if (!tested && !follow_structure(*command)) follow(command->words);
        if (exported().size() + unexported().size() > max_script_variables)
            throw UnreadableScript(fmt::format("it sets more than {} variables", max_script_variables));
    }
}

/// In the job script itself the shell certainly gives up. Elsewhere the quote may be closed by text that is
/// not known, or only an inner shell fails.
void ScriptWalker::report_unclosed(const UnclosedQuote& error) {
    if (call_depth_ == 1 || !at_.computed_text)
        report({{"", call_depth_ == 1 ? Severity::error : Severity::warning,
                 fmt::format("{}, so the shell gives up there", error.what()),
                 "close it, and look for a curly quote where a straight one belongs", shown(at_.path)}});
    at_.line = std::clamp(error.line, at_.line, std::max(at_.end, at_.line));
    at_.last_line = at_.end;
    leave_unread(error.what());
}

void ScriptWalker::finish() {
    if (!launched_ || unchecked_) record({exported(), allocation_});
    for (const auto& [name, variable] : unexported()) {
        if (is_relevant(name) && !exported().contains(name)) script_.never_exported.emplace(name, variable);
    }
}

std::string ScriptWalker::place() const {
    return fmt::format("{}:{}", at_.path, at_.line);
}

/// A mistake that several launches share is reported at the first.
void ScriptWalker::report(const Findings& findings) {
    for (const Finding& finding : findings) {
        if (script_.reported.insert(finding.summary).second) script_.findings.push_back(finding);
    }
}

void ScriptWalker::warn(const std::string& name, const std::string& message, const std::string& fix) {
    report({{shown(name), Severity::warning, shown(message), shown(fix), shown(place())}});
}

/// A function's lines count where it is called, since its arguments are known only there.
void ScriptWalker::leave_unread(const std::string& reason) {
    if (open_definitions_ == 0)
        script_.unread.insert({shown(at_.path), at_.line, at_.last_line, shown(reason)});
}

void ScriptWalker::take_results(const ScriptCommand& command) {
    report(command.findings);
    for (const std::string& reason : command.unread)
        leave_unread(reason);
}

bool ScriptWalker::is_in(Part kind) const {
    return branches_.depth() > caller_depth_ && branches_.is_in(kind);
}

/// After a test, && makes a branch. After any other command it only means "and then".
void ScriptWalker::follow_and_or(std::string_view mark, bool after_test) {
    if (is_in(Part::guarded)) {
        if (mark.empty()) close_part();
        if (mark == "||") next_branch();
    } else if (mark == "||" || (mark == "&&" && after_test)) {
        branches_.open(Part::guarded);
    }
}

/// False for a command that is no part of the shell's grammar.
bool ScriptWalker::follow_structure(const ShellCommand& command) {
    const std::string& word = command.words.front().text;
    if (is_one_of(word, {"do", "done"})) {
        open_loops_ += word == "do" ? 1 : -1;
    } else if (is_one_of(word, {"then", "while", "until", "!"})) {
        return true;
    } else if (is_one_of(word, {"if", "case", "(", "{"})) {
        branches_.open(word == "(" ? Part::subshell : word == "{" ? Part::group : Part::choice);
    } else if (is_one_of(word, {"elif", "else", ";;"})) {
        if (is_in(Part::choice)) next_branch();
    } else if (is_one_of(word, {"fi", "endif", "esac", ")", "}"})) {
        if (is_in(word == ")" ? Part::subshell : word == "}" ? Part::group : Part::choice)) close_part();
    } else if (word == "function" && command.words.size() == 2) {
        define(command);
    } else {
        return false;
    }
    return true;
}

/// Checks a function's body where it is defined, since the script may call it in ways not seen here. A
/// sourced file's functions are a library's, of which the job may need few.
void ScriptWalker::define(const ShellCommand& definition) {
    const ScriptText body{std::string(definition.body), at_.path, at_.line, at_.last_line};
    if (traps_.contains(definition.words[1].text)) {
        read_aside(body, Part::definition);
    } else if (at_.path == script_.path) {
        const auto outer_arguments = std::exchange(arguments_, {});
        ++open_definitions_;
        read_aside(body, Part::definition);
        --open_definitions_;
        arguments_ = outer_arguments;
    }
    functions_[definition.words[1].text] = body;
}

/// A script may hand its functions to an inner shell, by `export -f` or `declare -f`.
const ScriptText* ScriptWalker::find_function(const std::string& name) const {
    if (const auto found = functions_.find(name); found != functions_.end()) return &found->second;
    return outer_ != nullptr ? outer_->find_function(name) : nullptr;
}

/// False if the command is no call of a function. Within its own body, a function's name is taken for a
/// program.
bool ScriptWalker::call(Words words) {
    const auto name = std::ranges::find_if(
        words, [](const Word& word) { return assigned_name(word).empty() && word.text != "time"; });
    const ScriptText* function = name == words.end() ? nullptr : find_function(name->text);
    if (function == nullptr || open_definitions_ > 0 || !script_.running.insert(name->text).second)
        return false;
    const Words prefix(words.begin(), name);
    const bool assigns = std::ranges::any_of(prefix, [](const Word& word) { return word.text != "time"; });
    // Assignments before the name last only for the call.
    if (assigns) branches_.open(Part::subshell);
    for (const Word& word : prefix)
        set_variable(word, true);
    const auto outer_arguments = std::exchange(arguments_, std::vector(name + 1, words.end()));
    read_commands(ScriptText(*function));
    arguments_ = outer_arguments;
    if (assigns) close_part();
    script_.running.erase(name->text);
    return true;
}

void ScriptWalker::next_branch() {
    record_branch({exported(), allocation_});
    branches_.next_branch();
}

void ScriptWalker::close_part() {
    if (branches_.is_in(Part::subshell) && unchecked_) record({exported(), allocation_});
    if (!branches_.is_in(Part::group)) record_branch({exported(), allocation_});
    branches_.close();
}

void ScriptWalker::follow(Words words) {
    if (follow_variables(words) || call(words) || follow_builtin(words)) return;
    if (!is_one_of(words.front().text, {"echo", "printf", ":"})) run(words);
}

void ScriptWalker::run(Words words) {
    ScriptCommand command(exported(), allocation_, place(), script_.files, folder());
    command.read(words, under_slurm_);
    take_results(command);
    if (!command.launch) return;
    for (const auto& [name, variable] : command.launch->environment) {
        if (variable.place == place()) note_computed_setting(name, variable);
    }
    if (command.subscript && run_subscript(command)) return;
    launched_ = true;
    unchecked_ = false;
    record(std::move(*command.launch));
}

const Environment* ScriptWalker::last_certain() const {
    return outer_certain_ != nullptr ? outer_certain_ : branches_.last_certain();
}

/// A branch may be there for one node, another cluster or debugging, so its settings are judged alone.
void ScriptWalker::record_branch(Launch launch) {
    const Environment* certain = last_certain();
    const auto is_new = [&](const auto& entry) {
        const auto old = certain->find(entry.first);
        return !entry.second.computed && (old == certain->end() || old->second != entry.second) &&
               is_relevant(entry.first);
    };
    if (certain == nullptr || std::ranges::none_of(launch.environment, is_new)) return;
    launch.allocation.job = {.in_container = launch.allocation.job.in_container, .what_if = true};
    keep(std::move(launch));
}

void ScriptWalker::record(Launch launch) {
    record_branch(launch);
    if (const Environment* certain = last_certain())
        mark_changes_computed(launch.environment, *certain, Environment(launch.environment));
    keep(std::move(launch));
}

void ScriptWalker::keep(Launch launch) {
    if (!script_.launches.empty() && script_.launches.back() == launch) return;
    script_.bytes_kept += bytes_of(launch.environment);
    if (script_.bytes_kept > max_bytes_kept)
        throw UnreadableScript(
            fmt::format("its launches have more than {} MiB of variables", max_bytes_kept >> 20));
    if (script_.launches.size() == max_launches)
        throw UnreadableScript(fmt::format("it has more than {} launches and branches", max_launches));
    script_.launches.push_back(std::move(launch));
}

}  // namespace nccl_diag::env
