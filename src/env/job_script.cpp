#include "env/job_script.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <utility>

#include "env/allocation.h"
#include "env/text.h"

namespace nccl_diag::env {
namespace {

using Words = std::span<const Word>;

constexpr std::size_t most_launches = 1000;
constexpr std::size_t most_script_variables = 2000;
constexpr std::size_t most_bytes_kept = std::size_t{32} << 20;
constexpr int deepest_shell = 3;

/// The name in NAME=VALUE or NAME+=VALUE; empty if the word is no assignment.
std::string assigned_name(const Word& word) {
    const auto equals = word.text.find('=');
    if (equals == std::string::npos) return "";
    std::string name = word.text.substr(0, equals);
    if (name.ends_with('+')) name.pop_back();
    return is_variable_name(name) ? name : "";
}

std::string program_of(const Word& word) {
    return word.text.substr(word.text.rfind('/') + 1);
}

bool is_launcher(std::string_view program) {
    return program.starts_with("python") || is_one_of(program, {"srun", "mpirun", "mpiexec", "torchrun",
                                                                "deepspeed", "accelerate", "nccl-diag"});
}

/// APPTAINERENV_NCCL_DEBUG becomes NCCL_DEBUG inside.
void pass_into_container(Environment& environment) {
    for (const auto& [name, variable] : Environment(environment)) {
        if (starts_with_any(name, {"APPTAINERENV_", "SINGULARITYENV_"}))
            environment[name.substr(name.find('_') + 1)] = variable;
    }
}

struct Reading : JobScript {
    std::size_t bytes_kept = 0;
};

/// One shell's way through a script.
class Walk {
  public:
    Walk(Reading& script, const std::string& path, Launch start, int depth)
        : script_(script), path_(path), now_(std::move(start)), depth_(depth) {}

    void read_directives(std::string_view text) {
        for (line_ = 1; !text.empty(); ++line_) {
            const auto line = text.substr(0, text.find('\n'));
            text.remove_prefix(std::min(line.size() + 1, text.size()));
            const auto plain = cleaned(line);
            if (!plain.empty() && !plain.starts_with('#')) return;
            if (!line.starts_with("#SBATCH")) continue;
            under_slurm_ = true;
            const auto command =
                ShellReader(line.substr(7), line_, [](auto&) { return std::nullopt; }).next();
            if (command) apply_slurm_options(command->words, now_);
        }
    }

    void read_commands(std::string_view text, int first_line) {
        ShellReader reader(text, first_line, [this](const std::string& name) { return look_up(name); });
        while (const auto command = reader.next()) {
            line_ = command->line;
            follow(command->words);
            if (now_.environment.size() + unexported_.size() > most_script_variables)
                throw UnreadableScript(fmt::format("it sets more than {} variables", most_script_variables));
        }
    }

    void finish() {
        if (!launched_) record(now_);
        for (const auto& [name, variable] : unexported_) {
            if (!is_relevant(name) || used_.contains(name)) continue;
            script_.findings.push_back(
                {name, Severity::warning,
                 fmt::format("{} is set but not exported, so no program sees it", name),
                 shown(fmt::format("export {}={}", name,
                                   variable.computed ? variable.value : shell_word(variable.value))),
                 shown(variable.place)});
        }
    }

  private:
    std::string place() const { return fmt::format("{}:{}", path_, line_); }

    std::optional<std::string> look_up(const std::string& name) {
        used_.insert(name);
        // Slurm gives these new values once the job runs.
        if (name.starts_with("SLURM")) return std::nullopt;
        return value_of(unexported_.contains(name) ? unexported_ : now_.environment, name);
    }

    void assign(Environment& variables, const Word& word) const {
        const std::string name = assigned_name(word);
        if (name.empty()) return;
        const bool appends = word.text[name.size()] == '+';
        variables[name] = {word.text.substr(word.text.find('=') + 1), Source::user, place(), "",
                           word.computed || appends};
    }

    void set_variable(const Word& word, bool exported) {
        const std::string name = assigned_name(word).empty() ? word.text : assigned_name(word);
        if (exported || exports_all_) now_.environment.insert(unexported_.extract(name));
        assign(exported || exports_all_ || now_.environment.contains(name) ? now_.environment : unexported_,
               word);
    }

    void declare(Words words, bool exported) {
        for (std::size_t index = 0; index < words.size(); ++index) {
            const std::string& text = words[index].text;
            const std::string next = index + 1 < words.size() ? words[index + 1].text : "";
            if (text.starts_with('-')) exported = exported || has(text, "x");
            if (text.starts_with('-')) continue;
            set_variable(words[index], exported);
            const bool split_off = is_variable_name(text)
                                       ? next.starts_with('=')
                                       : text.ends_with('=') && !next.empty() && !has(next, "=");
            if (split_off) warn_of_blanks(words.subspan(index));
            if (!split_off) check_declaration(words[index], next);
        }
    }

    void warn(const std::string& name, const std::string& message, const std::string& fix) {
        script_.findings.push_back(
            {shown(name), Severity::warning, shown(message), shown(fix), shown(place())});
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
        // In capitals, it is more likely a second variable to export.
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

    void follow(Words words) {
        if (is_one_of(words.front().text, {"else", "elif", ";;"})) record(now_);
        while (!words.empty() && is_one_of(words.front().text, {"if", "then", "else", "elif", "do", "while",
                                                                "until", "{", "!", "time", "exec"}))
            words = words.subspan(1);
        if (words.empty()) return;
        const std::string& command = words.front().text;
        const Words arguments = words.subspan(1);
        if (std::none_of(words.begin(), words.end(),
                         [](const Word& word) { return assigned_name(word).empty(); })) {
            for (const Word& word : words)
                set_variable(word, false);
        } else if (is_one_of(command, {"export", "declare", "typeset", "readonly", "local"})) {
            declare(arguments, command == "export");
        } else if (is_one_of(command, {"unset", "for", "read"})) {
            forget(command == "for" ? arguments.first(std::min<std::size_t>(arguments.size(), 1))
                                    : arguments);
        } else if (command == "set") {
            for (const Word& word : arguments) {
                if (word.text == "allexport" ||
                    (starts_with_any(word.text, {"-", "+"}) && has(word.text, "a")))
                    exports_all_ = arguments.front().text.starts_with('-');
            }
        } else if (is_one_of(command, {"source", ".", "module", "ml"})) {
            note_hidden_settings(command);
        } else if (is_variable_name(command) && !arguments.empty() &&
                   arguments.front().text.starts_with('=')) {
            warn_of_blanks(words);
        } else if (!is_one_of(command, {"echo", "printf", "[", "[[", "test", "grep"})) {
            run(words);
        }
    }

    void forget(Words names) {
        for (const Word& name : names) {
            now_.environment.erase(name.text);
            unexported_.erase(name.text);
        }
    }

    void note_hidden_settings(std::string_view command) {
        now_.environment["LD_LIBRARY_PATH"].computed = true;
        if (std::exchange(noted_hidden_, true)) return;
        script_.findings.push_back(
            {"", Severity::note,
             fmt::format("what `{}` and the like set is not seen, as nothing is run", command),
             "srun nccl-diag env, within the job, sees it", shown(place())});
    }

    std::size_t apply_slurm_options(Words words, Launch& launch) {
        std::vector<Word> exported;
        const auto count = read_slurm_options(words, launch.allocation, exported);
        for (std::size_t index = 0; index < exported.size(); ++index) {
            assign(launch.environment, exported[index]);
            const std::string name = assigned_name(exported[index]);
            if (!is_relevant(name) || index + 1 == exported.size()) continue;
            const std::string& next = exported[index + 1].text;
            if (has(next, "=") || next == "ALL" || is_relevant(next) || now_.environment.contains(next) ||
                (upper(next) == next && name != "NCCL_PROTO" && name != "NCCL_DEBUG_SUBSYS"))
                continue;
            warn(name,
                 fmt::format("--export splits at commas, so the value of {} ends before {}", name, next),
                 fmt::format("export {} on a line of its own", name));
        }
        return count;
    }

    /// Assignments count before a command, after `env`, and as the value of a launcher's option.
    void run(Words words) {
        std::optional<Launch> launch;
        const auto started = [&]() -> Launch& { return launch ? *launch : launch.emplace(now_); };
        bool assigning = true;
        for (std::size_t index = 0; index < words.size(); ++index) {
            const Word& word = words[index];
            const bool passed = index > 0 && is_one_of(words[index - 1].text, {"-x", "-e", "--env"});
            if (const auto name = assigned_name(word); !name.empty()) {
                if ((assigning || passed) && is_relevant(name)) assign(started().environment, word);
                continue;
            }
            const auto program = program_of(word);
            assigning = program == "env";
            if (is_launcher(program)) started();
            if (is_one_of(program, {"singularity", "apptainer", "docker", "podman", "enroot"})) {
                Job& job = started().allocation.job;
                job.elsewhere = job.in_container = true;
                pass_into_container(started().environment);
            }
            if (program == "mpirun" && !under_slurm_) check_passed_on(words.subspan(index + 1));
            if (program == "srun") index += apply_slurm_options(words.subspan(index + 1), started());
            if (is_one_of(program, {"bash", "sh"}) && index + 2 < words.size() &&
                is_one_of(words[index + 1].text, {"-c", "-lc"}) && depth_ < deepest_shell)
                return run_shell(words[index + 2].text, started());
        }
        if (!launch) return;
        launched_ = true;
        record(*launch);
    }

    /// Open MPI starts other hosts through ssh, with only the variables that -x names.
    void check_passed_on(Words arguments) {
        bool has_hosts = false;
        std::set<std::string> passed;
        for (std::size_t index = 0; index < arguments.size(); ++index) {
            const std::string& text = arguments[index].text;
            // Another MPI's option, or a list that cannot be seen.
            if (starts_with_any(text, {"-genv", "-ppn", "mca_base_env_list", "--tune"}) ||
                (text.starts_with('$') && (index == 0 || !arguments[index - 1].text.starts_with('-'))))
                return;
            has_hosts = has_hosts || is_one_of(text, {"-H", "--host", "-host", "--hostfile", "-hostfile"});
            if (index > 0 && arguments[index - 1].text == "-x") passed.insert(text.substr(0, text.find('=')));
        }
        for (const auto& [name, variable] : now_.environment) {
            if (has_hosts && name.starts_with("NCCL_") && !variable.place.empty() && !passed.contains(name) &&
                unpassed_.insert(name).second)
                warn(name,
                     fmt::format("outside Slurm, Open MPI gives {} only to the ranks on this host", name),
                     "mpirun -x " + name);
        }
    }

    void run_shell(std::string_view text, const Launch& launch) {
        launched_ = true;
        Walk inner(script_, path_, launch, depth_ + 1);
        inner.under_slurm_ = under_slurm_;
        inner.read_commands(text, line_);
        inner.finish();
    }

    void record(const Launch& launch) {
        if (!script_.launches.empty() && script_.launches.back() == launch) return;
        for (const auto& [name, variable] : launch.environment)
            script_.bytes_kept += name.size() + variable.value.size() + sizeof variable;
        if (script_.bytes_kept > most_bytes_kept)
            throw UnreadableScript(
                fmt::format("its launches have more than {} MiB of variables", most_bytes_kept >> 20));
        if (script_.launches.size() == most_launches)
            throw UnreadableScript(fmt::format("it has more than {} launches and branches", most_launches));
        script_.launches.push_back(launch);
    }

    Reading& script_;
    const std::string& path_;
    Launch now_;
    int depth_;
    int line_ = 0;
    Environment unexported_;
    std::set<std::string> used_;
    std::set<std::string> unpassed_;
    bool under_slurm_ = now_.environment.contains("SLURM_JOB_ID");
    bool exports_all_ = false;
    bool launched_ = false;
    bool noted_hidden_ = false;
};

/// Gives the script as its author meant it, and says what a shell would trip over.
std::string with_unix_lines(std::string_view text, const std::string& path, Findings& findings) {
    if (text.find('\0') != std::string_view::npos)
        throw UnreadableScript("it is binary or UTF-16; save it as UTF-8 text");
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
    if (has(text, "\r\n") || (has(text, "\r") && !has(text, "\n")))
        findings.push_back(
            {"", Severity::error,
             "the script's lines end in carriage returns, which sbatch and the shell cannot take",
             shown("dos2unix " + shell_word(path))});
    return plain;
}

/// Text copied from a web page often has spaces that do not break, at which a shell does not split words.
std::string with_plain_blanks(std::string_view text, const std::string& path, Findings& findings) {
    std::string plain;
    bool told = false;
    for (auto at = text.find("\u00a0"); at != std::string_view::npos; at = text.find("\u00a0")) {
        plain.append(text.substr(0, at)) += ' ';
        text.remove_prefix(at + 2);
        if (told) continue;
        const auto line = std::string_view(plain).substr(plain.rfind('\n') + 1);
        // A comment's text does not matter.
        if (has(line, "#") && !line.starts_with("#SBATCH")) {
            plain += text.substr(0, text.find('\n'));
            text.remove_prefix(std::min(text.find('\n'), text.size()));
            continue;
        }
        told = true;
        findings.push_back(
            {"", Severity::warning, "the script has a no-break space, which a shell takes for part of a word",
             "type the blank again",
             shown(fmt::format("{}:{}", path, std::count(plain.begin(), plain.end(), '\n') + 1))});
    }
    return plain.append(text);
}

}  // namespace

JobScript read_job_script(std::string_view text, const std::string& path, const Environment& inherited) {
    Reading script;
    const std::string plain =
        with_plain_blanks(with_unix_lines(text, path, script.findings), path, script.findings);
    Walk walk(script, path, {inherited}, 0);
    try {
        walk.read_directives(plain);
        walk.read_commands(plain, 1);
    } catch (const UnclosedQuote& error) {
        script.findings.push_back(
            {"", Severity::error, fmt::format("{}, so the shell gives up there", error.what()),
             "close it, and look for a curly quote where a straight one belongs", shown(path)});
    }
    walk.finish();
    if (script.launches.empty()) script.launches.push_back({inherited});
    return {std::move(script.launches), std::move(script.findings)};
}

}  // namespace nccl_diag::env
