#include "env/job_script.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <utility>

#include "env/branches.h"
#include "env/script_command.h"
#include "util/not_utf8.h"

namespace nccl_diag::env {
namespace {

using Part = Branches::Kind;

constexpr std::size_t max_launches = 1000;
constexpr std::size_t max_script_variables = 2000;
constexpr std::size_t max_bytes_kept = std::size_t{32} << 20;
constexpr std::size_t max_bytes_read = std::size_t{8} << 20;
constexpr int max_call_depth = 16;

bool is_test(Words words) {
    return is_one_of(words.front().text, {"[", "[[", "((", "test", "grep"}) || words.back().text == "]]";
}

/// What the walkers of one script share: their results, and the counts that are held against the limits.
struct ScriptTotals : JobScript {
    std::size_t bytes_kept = 0;
    std::size_t bytes_read = 0;
    std::set<std::string> reported;
};

/// Follows one shell through a script, and records the environment at each launch. `bash -c` gets another.
class ScriptWalker {
  public:
    ScriptWalker(ScriptTotals& script, const std::string& path, Launch start)
        : script_(script), path_(path), allocation_(std::move(start.allocation)) {
        exported() = std::move(start.environment);
        under_slurm_ = exported().contains("SLURM_JOB_ID");
    }

    void read_directives(std::string_view text) {
        for (line_ = 1; !text.empty(); ++line_) {
            const auto line = take_until(text, '\n');
            const auto plain = unquoted(line);
            if (!plain.empty() && !plain.starts_with('#')) return;
            if (!line.starts_with("#SBATCH")) continue;
            under_slurm_ = true;
            const auto words = ShellReader(line.substr(7), line_, [](auto&) { return std::nullopt; }).next();
            if (!words) continue;
            ScriptCommand directive(exported(), allocation_, place());
            directive.read_directive(words->words);
            report(directive.findings);
            if (!directive.launch) continue;
            exported() = std::move(directive.launch->environment);
            allocation_ = std::move(directive.launch->allocation);
        }
    }

    void read_commands(std::string_view text, int first_line) {
        if (call_depth_ == max_call_depth) return;
        script_.bytes_read += text.size();
        if (script_.bytes_read > max_bytes_read)
            throw UnreadableScript("its functions call each other too often");
        ++call_depth_;
        const std::size_t outer_caller_depth = std::exchange(caller_depth_, branches_.depth());
        ShellReader reader(text, first_line, [this](const std::string& name) { return look_up(name); });
        bool tested = false;
        while (const auto command = reader.next()) {
            line_ = command->line;
            follow_and_or(command->joined_by, std::exchange(tested, is_test(command->words)));
            if (!follow_structure(*command)) follow(command->words);
            if (exported().size() + unexported().size() > max_script_variables)
                throw UnreadableScript(fmt::format("it sets more than {} variables", max_script_variables));
        }
        while (branches_.depth() > caller_depth_)
            close_part();
        caller_depth_ = outer_caller_depth;
        --call_depth_;
        report_text_problems(reader);
    }

    void finish() {
        if (!launched_ || unchecked_) record({exported(), allocation_});
        for (const auto& [name, variable] : unexported()) {
            if (!is_relevant(name) || used_.contains(name) || exported().contains(name)) continue;
            report({{name, Severity::warning,
                     fmt::format("{} is set but not exported, so no program sees it", name),
                     shown(fmt::format("export {}={}", name, as_written(variable))), shown(variable.place)}});
        }
    }

  private:
    Environment& exported() { return branches_.now.exported; }
    Environment& unexported() { return branches_.now.unexported; }
    std::string place() const { return fmt::format("{}:{}", path_, line_); }

    /// A mistake that several launches share is reported at the first.
    void report(const Findings& findings) {
        for (const Finding& finding : findings) {
            if (script_.reported.insert(finding.message).second) script_.findings.push_back(finding);
        }
    }

    void report_text_problems(const ShellReader& reader) {
        if (reader.broken_continuation) {
            line_ = *reader.broken_continuation;
            warn("", "a blank follows the backslash, so the command ends at this line", "remove the blank");
        }
        if (reader.setting_in_document) {
            line_ = *reader.setting_in_document;
            note_unseen("what a here-document sets is not checked");
        }
    }

    void note_unseen(const std::string& message) {
        report(
            {{"", Severity::note, message, "srun nccl-diag env, within the job, sees it", shown(place())}});
    }

    std::optional<Word> look_up(const std::string& name) {
        used_.insert(name);
        if (is_one_of(name, {"SLURM_NNODES", "SLURM_JOB_NUM_NODES"}) && allocation_.job.nodes)
            return Word{std::to_string(*allocation_.job.nodes)};
        // Slurm gives these new values once the job runs.
        if (name.starts_with("SLURM")) return Word{.computed = true};
        const Environment& variables = unexported().contains(name) ? unexported() : exported();
        const auto found = variables.find(name);
        if (found == variables.end()) return std::nullopt;
        return Word{found->second.value, found->second.computed};
    }

    void set_variable(const Word& word, bool exports) {
        const std::string name = assigned_name(word).empty() ? word.text : assigned_name(word);
        if (exports || exports_all_) exported().insert(unexported().extract(name));
        exports = exports || exports_all_ || exported().contains(name);
        assign(exports ? exported() : unexported(), word, place());
        unchecked_ |= exports && is_relevant(name);
    }

    void declare(Words words, bool exports) {
        for (std::size_t index = 0; index < words.size(); ++index) {
            const std::string& text = words[index].text;
            const std::string next = index + 1 < words.size() ? words[index + 1].text : "";
            if (text.starts_with('-')) exports = exports || has(text, "x");
            if (text.starts_with('-')) continue;
            set_variable(words[index], exports);
            const bool split_off = is_variable_name(text)
                                       ? next.starts_with('=')
                                       : text.ends_with('=') && !next.empty() && !has(next, "=");
            if (split_off) warn_of_blanks(words.subspan(index));
            if (!split_off) check_declaration(words[index], next);
        }
    }

    void warn(const std::string& name, const std::string& message, const std::string& fix) {
        report({{shown(name), Severity::warning, shown(message), shown(fix), shown(place())}});
    }

    void check_declaration(const Word& word, const std::string& next) {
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

    void warn_of_blanks(Words words) {
        std::string joined;
        for (const Word& word : words.first(std::min<std::size_t>(words.size(), 3)))
            joined += word.text;
        const auto name = assigned_name({joined});
        if (!is_relevant(name)) return;
        warn(name, fmt::format("a shell allows no blank beside =, so {} does not get this value", name),
             fmt::format("export {}={}", name, shell_word(joined.substr(name.size() + 1))));
    }

    bool is_in(Part kind) const { return branches_.depth() > caller_depth_ && branches_.is_in(kind); }

    /// After a test, && makes a branch. After any other command it only means "and then".
    void follow_and_or(std::string_view mark, bool after_test) {
        if (is_in(Part::guarded)) {
            if (mark.empty()) close_part();
            if (mark == "||") next_branch();
        } else if (mark == "||" || (mark == "&&" && after_test)) {
            branches_.open(Part::guarded);
        }
    }

    /// False for a command that is no part of the shell's grammar.
    bool follow_structure(const ShellCommand& command) {
        const std::string& word = command.words.front().text;
        if (is_one_of(word, {"if", "case", "(", "{"})) {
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

    /// Checks a function's body where it is defined, since the script may call it in ways not seen here.
    void define(const ShellCommand& definition) {
        const auto before = std::tuple(launched_, unchecked_, exports_all_);
        branches_.open(Part::definition);
        ++open_definitions_;
        read_commands(definition.body, definition.line);
        --open_definitions_;
        close_part();
        std::tie(launched_, unchecked_, exports_all_) = before;
        functions_[definition.words[1].text] = definition;
    }

    void call(const std::string& name) {
        // The function is taken out of the table while it is read, so that it cannot call itself.
        auto function = functions_.extract(name);
        read_commands(function.mapped().body, function.mapped().line);
        functions_.insert(std::move(function));
    }

    void next_branch() {
        record_branch({exported(), allocation_});
        branches_.next_branch();
    }

    void close_part() {
        if (branches_.is_in(Part::subshell) && unchecked_) record({exported(), allocation_});
        if (!branches_.is_in(Part::group)) record_branch({exported(), allocation_});
        branches_.close();
    }

    void follow(Words words) {
        const std::string& command = words.front().text;
        const Words arguments = words.subspan(1);
        if (std::ranges::none_of(words, [](const Word& word) { return assigned_name(word).empty(); })) {
            for (const Word& word : words)
                set_variable(word, false);
        } else if (is_one_of(command, {"export", "declare", "typeset", "readonly", "local"})) {
            declare(arguments, command == "export");
        } else if (command == "setenv" && arguments.size() == 2) {
            set_variable({arguments[0].text + "=" + arguments[1].text, arguments[1].computed}, true);
        } else if (is_one_of(command, {"unset", "unsetenv"})) {
            for (const Word& name : arguments) {
                exported().erase(name.text);
                unexported().erase(name.text);
            }
        } else if (is_one_of(command, {"for", "read"})) {
            for (const Word& name : command == "for" && !arguments.empty() ? arguments.first(1) : arguments)
                set_variable({name.text + "=$" + name.text, true}, false);
        } else if (command == "set") {
            for (const Word& word : arguments) {
                if (word.text == "allexport" ||
                    (starts_with_any(word.text, {"-", "+"}) && has(word.text, "a")))
                    exports_all_ = arguments.front().text.starts_with('-');
            }
        } else if (is_one_of(command, {"source", ".", "module", "ml"})) {
            exported()["LD_LIBRARY_PATH"].computed = true;
            note_unseen("what `source`, `module` and the like set is not seen, as nothing is run");
        } else if (is_variable_name(command) && !arguments.empty() &&
                   arguments.front().text.starts_with('=')) {
            warn_of_blanks(words);
        } else if (!is_test(words) && !is_one_of(command, {"echo", "printf"})) {
            run(words);
            if (open_definitions_ == 0 && functions_.contains(command)) call(command);
        }
    }

    void run(Words words) {
        ScriptCommand command(exported(), allocation_, place());
        command.read(words, under_slurm_);
        report(command.findings);
        if (!command.launch) return;
        launched_ = true;
        unchecked_ = false;
        if (!command.subscript) return record(std::move(*command.launch));
        ScriptWalker inner(script_, path_, std::move(*command.launch));
        inner.under_slurm_ = under_slurm_;
        inner.call_depth_ = call_depth_;
        inner.outer_certain_ = last_certain();
        inner.read_commands(*command.subscript, line_);
        inner.finish();
    }

    const Environment* last_certain() const {
        return outer_certain_ != nullptr ? outer_certain_ : branches_.last_certain();
    }

    /// A branch may be there for one node, another cluster or debugging, so its settings are judged alone.
    void record_branch(Launch launch) {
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

    void record(Launch launch) {
        record_branch(launch);
        if (const Environment* certain = last_certain())
            mark_changes_computed(launch.environment, *certain, Environment(launch.environment));
        keep(std::move(launch));
    }

    void keep(Launch launch) {
        if (!script_.launches.empty() && script_.launches.back() == launch) return;
        script_.bytes_kept += bytes_of(launch.environment);
        if (script_.bytes_kept > max_bytes_kept)
            throw UnreadableScript(
                fmt::format("its launches have more than {} MiB of variables", max_bytes_kept >> 20));
        if (script_.launches.size() == max_launches)
            throw UnreadableScript(fmt::format("it has more than {} launches and branches", max_launches));
        script_.launches.push_back(std::move(launch));
    }

    ScriptTotals& script_;
    const std::string& path_;
    Allocation allocation_;
    Branches branches_;
    std::size_t caller_depth_ = 0;  ///< The parts up to this one are the caller's to close.
    const Environment* outer_certain_ = nullptr;
    std::map<std::string, ShellCommand> functions_;
    std::set<std::string> used_;
    int call_depth_ = 0;
    int open_definitions_ = 0;
    int line_ = 0;
    bool under_slurm_ = false;
    bool exports_all_ = false;
    bool launched_ = false;
    bool unchecked_ = false;  ///< A setting has come after the last launch.
};

/// The text with line feeds and no byte order mark. Throws UnreadableScript if it is not text.
std::string with_unix_lines(std::string_view text, const std::string& path, Findings& findings) {
    if (text.find('\0') != std::string_view::npos) throw UnreadableScript("it " + not_utf8_message());
    if (text.starts_with("\ufeff")) {
        text.remove_prefix(3);
        findings.push_back({"", Severity::error,
                            "the script begins with a byte order mark, for which sbatch refuses it",
                            shown("dos2unix " + shell_word(path))});
    }
    std::string plain;
    for (std::size_t index = 0; index < text.size(); ++index) {
        if (!text.substr(index).starts_with("\r\n")) plain += text[index] == '\r' ? '\n' : text[index];
    }
    if (has(text, "\r\n") || has_only_returns(text))
        findings.push_back(
            {"", Severity::error,
             "the script's lines end in carriage returns, which sbatch and the shell cannot take",
             shown("dos2unix " + shell_word(path))});
    return plain;
}

/// Text copied from a web page often has spaces that do not break, at which a shell does not split words.
std::string with_plain_blanks(std::string_view text, const std::string& path, Findings& findings) {
    std::string plain;
    bool reported = false;
    for (auto at = text.find("\u00a0"); at != std::string_view::npos; at = text.find("\u00a0")) {
        plain.append(text.substr(0, at)) += ' ';
        text.remove_prefix(at + 2);
        if (reported) continue;
        const auto line = std::string_view(plain).substr(plain.rfind('\n') + 1);
        // A comment's text does not matter.
        if (has(line, "#") && !line.starts_with("#SBATCH")) {
            plain += text.substr(0, text.find('\n'));
            text.remove_prefix(std::min(text.find('\n'), text.size()));
            continue;
        }
        reported = true;
        findings.push_back(
            {"", Severity::warning, "the script has a no-break space, which a shell takes for part of a word",
             "type the blank again", shown(fmt::format("{}:{}", path, std::ranges::count(plain, '\n') + 1))});
    }
    return plain.append(text);
}

/// sbatch takes a script in any language.
bool is_for_a_shell(std::string_view text) {
    const auto first = text.substr(0, text.find('\n'));
    return !first.starts_with("#!") || std::ranges::none_of(split(first, "/ \t"), [](auto& word) {
        return starts_with_any(word, {"python", "perl", "ruby", "julia", "Rscript"});
    });
}

}  // namespace

JobScript read_job_script(std::string_view text, const std::string& path, const Environment& inherited) {
    ScriptTotals script;
    const std::string plain =
        with_plain_blanks(with_unix_lines(text, path, script.findings), path, script.findings);
    if (!is_for_a_shell(plain))
        throw UnreadableScript("it is not a shell script; `srun nccl-diag env` checks within a job");
    ScriptWalker walker(script, path, {inherited});
    try {
        walker.read_directives(plain);
        walker.read_commands(plain, 1);
    } catch (const UnclosedQuote& error) {
        script.findings.push_back(
            {"", Severity::error, fmt::format("{}, so the shell gives up there", error.what()),
             "close it, and look for a curly quote where a straight one belongs", shown(path)});
    }
    walker.finish();
    const auto is_branch = [](const Launch& launch) { return launch.allocation.job.what_if; };
    if (std::ranges::all_of(script.launches, is_branch)) script.launches.push_back({inherited});
    std::ranges::stable_partition(script.launches, is_branch);
    return {std::move(script.launches), std::move(script.findings)};
}

}  // namespace nccl_diag::env
