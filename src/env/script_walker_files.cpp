#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "env/script_walker.h"
#include "util/transform.h"

namespace nccl_diag::env {
namespace {

/// The present folder is kept among the variables, so that branches and subshells apply to it too. No
/// variable of a script can have this name.
constexpr const char* folder_variable = "(folder)";

UnreadLines document_lines(const ScriptText& text) {
    return {shown(text.path), text.line, text.last_line, "this text is not seen to run as a shell script"};
}

Word joined_words(Words words) {
    return {join(transformed(words, &Word::text), " "), std::ranges::any_of(words, &Word::computed)};
}

Words without_options(Words words) {
    while (!words.empty() && words.front().text.starts_with('-'))
        words = words.subspan(1);
    return words;
}

/// What echo or printf writes; nothing if that depends on a format.
std::optional<Word> printed_text(Words words) {
    const Words operands = without_options(words.subspan(1));
    Word printed = joined_words(operands);
    const bool formats = words.front().text == "printf";
    if (formats && !operands.empty() && operands.front().text == "%s\\n")
        return Word{join(transformed(operands.subspan(1), &Word::text), "\n"), printed.computed};
    if (formats && has(printed.text, "%")) return std::nullopt;
    if (!formats && (words.size() < 2 || words[1].text != "-e")) return printed;
    for (std::size_t at = 0; (at = printed.text.find("\\n", at)) != std::string::npos;)
        printed.text.replace(at, 2, "\n");
    return printed;
}

/// Whether the command has a tool change the shell's variables, as `module load` and `conda activate` do.
bool loads_environment(Words words) {
    const std::string program = program_of(words.front());
    const Words operands = without_options(words.subspan(1));
    const std::string verb = operands.empty() ? "" : operands.front().text;
    if (program == "module" || program == "ml")
        return !is_one_of(verb, {"", "list", "avail", "show", "spider", "use", "unuse", "purge", "unload"});
    if (program == "spack" || program == "uenv") return is_one_of(verb, {"load", "env", "view"});
    return program == "workon" || (manages_environments(program) && verb == "activate");
}

}  // namespace

Folder ScriptWalker::folder() {
    Folder folder{.script = at_.path, .written_value = [this](const std::string& name) {
                      const auto value = look_up(name);
                      return value ? std::optional(value->text) : std::nullopt;
                  }};
    if (unexported().contains(folder_variable)) folder.present = value_of(unexported(), folder_variable);
    return folder;
}

void ScriptWalker::change_folder(const Word& word) {
    const auto path = resolve_path(word, folder());
    unexported()[folder_variable] = {.value = path.value_or(""), .computed = !path};
}

/// The commands in a word of the present command. Such a word is nearly always the last, which gives its
/// lines.
ScriptText ScriptWalker::text_of(const Word& word) const {
    const int first = at_.last_line - static_cast<int>(std::ranges::count(word.text, '\n'));
    return {word.text, at_.path, std::max(at_.line, first), at_.last_line, word.computed};
}

std::vector<ScriptText> ScriptWalker::input_of(const ShellCommand& command, std::vector<ScriptText> piped) {
    for (const Document& document : command.documents) {
        piped = {{document.text, at_.path, std::min(document.line, at_.end),
                  std::min(document.last_line, at_.end), document.text != document.source}};
        if (open_definitions_ == 0 && !trimmed(document.source).empty())
            script_.documents.emplace(document_lines(piped.front()), false);
        if (!document.closed)
            warn("", "this here-document never ends, so it takes in the rest of the script",
                 "put its delimiter on a line of its own, with no blanks around it");
    }
    const bool copies_file = command.words.size() == 2 && command.words[0].text == "cat" && command.piped;
    if (!command.input && !copies_file) return piped;
    const Word& file = copies_file ? command.words[1] : *command.input;
    // Most input is data, so only a file that is named as a script is read.
    if (!has_script_suffix(file.text)) return {};
    return script_.files.find(file, folder(), {}).pieces;
}

/// Nothing if the command's output is not known.
std::vector<ScriptText> ScriptWalker::output_of(const ShellCommand& command) const {
    const std::string program = program_of(command.words.front());
    const bool copies_input = without_options(Words(command.words).subspan(1)).empty() || command.piped;
    if (program == "tee" || (program == "cat" && copies_input)) return input_;
    if (command.source.starts_with(':')) return {text_of({})};
    if (!is_one_of(program, {"echo", "printf"})) return {};
    const auto printed = printed_text(command.words);
    return printed ? std::vector{text_of(*printed)} : std::vector<ScriptText>{};
}

void ScriptWalker::note_written_files(const ShellCommand& command) {
    if (open_definitions_ > 0) return;
    const Words words = command.words;
    const std::string program = program_of(words.front());
    const auto has_option = [&](std::string_view option) {
        return std::ranges::any_of(words, [&](const Word& word) { return word.text.starts_with(option); });
    };
    const auto write = [&](const Word& file, bool appends) {
        std::vector<ScriptText> pieces = output_of(command);
        for (ScriptText& piece : pieces) {
            piece.conditional = last_certain() != nullptr;
            // NCCL's config files and a container's --env-file hold settings too, but are read by no shell.
            if (command.documents.empty() && input_.empty() && has_any(file.text, {"conf", "env"}) &&
                !has_script_suffix(file.text) && !settings_in(piece.text).empty())
                script_.documents.emplace(document_lines(piece), false);
        }
        script_.files.write(file, folder(), pieces, appends);
    };
    if (command.output) write(*command.output, command.appends);
    if (program == "tee" && words.size() > 1) write(words.back(), has_option("-a"));
    const bool replaces = is_one_of(program, {"cp", "mv"}) && has_script_suffix(words.back().text);
    if (replaces || (program == "sed" && has_option("-i"))) write(words.back(), false);
}

/// A substitution runs in a subshell, so it matters only if it starts a step or a script there.
void ScriptWalker::follow_substitutions(const ShellCommand& command) {
    for (const auto& [text, line] : command.substitutions) {
        if (!has_any(text, {"CCL_", "srun", "sbatch", "mpirun", "mpiexec", "torchrun", "torch.distributed",
                            "accelerate", "deepspeed", ".sh", "<<", "eval ", "source "}))
            continue;
        const bool was_captured = std::exchange(captured_, true);
        read_aside({std::string(text), at_.path, std::min(line, at_.end), at_.last_line, at_.computed_text},
                   Part::subshell);
        captured_ = was_captured;
    }
}

/// Reads commands that leave this shell's variables as they were, and that do not count as the job's launch.
void ScriptWalker::read_aside(const ScriptText& text, Part kind) {
    const auto before = std::tuple(launched_, unchecked_, exports_all_);
    branches_.open(kind);
    read_commands(text);
    // The settings so far may be incomplete, so they are checked only where these commands launch something.
    unchecked_ = false;
    close_part();
    std::tie(launched_, unchecked_, exports_all_) = before;
}

/// False for a command that neither changes the folder nor brings commands or variables into this shell.
bool ScriptWalker::follow_builtin(Words words) {
    const auto is_prefix = [](const Word& word) {
        return !assigned_name(word).empty() || is_one_of(word.text, {"time", "command", "builtin"});
    };
    const auto first = std::ranges::find_if_not(words, is_prefix);
    if (first == words.end()) return false;
    const std::string& name = first->text;
    const Words prefix(words.begin(), first), arguments(first + 1, words.end());
    if (is_one_of(name, {"source", ".", "eval"})) {
        for (const Word& word : prefix) {
            if (is_relevant(assigned_name(word)))
                leave_unread(fmt::format("the settings before {} are not followed", name));
        }
    }
    if (is_one_of(name, {"cd", "pushd", "popd"})) {
        const Words operands = without_options(arguments);
        change_folder(operands.empty() ? Word{"$OLDPWD", true} : operands.front());
    } else if (is_one_of(name, {"source", "."})) {
        source(arguments);
    } else if (name == "eval") {
        const Word text = joined_words(arguments);
        if (text.computed && expansion_length(text.text) == text.text.size())
            leave_settings_unread("what eval runs is known only once the script runs");
        else
            read_commands(text_of(text));
    } else if (loads_environment({first, words.end()})) {
        leave_settings_unread(fmt::format("what {} sets is not seen, as nothing is run", program_of({name})));
    } else if (name == "trap") {
        if (const Words operands = without_options(arguments); operands.size() > 1) {
            traps_.insert(operands.front().text);
            read_aside(text_of(operands.front()), Part::definition);
        }
    } else if (name == "alias") {
        leave_unread("aliases are not followed");
    } else {
        return false;
    }
    return true;
}

void ScriptWalker::source(Words arguments) {
    if (arguments.empty() || open_definitions_ > 0) return;
    FoundScript found =
        arguments.front().text == "/dev/stdin" && !input_.empty()
            ? FoundScript{input_}
            : script_.files.find(arguments.front(), folder(),
                                 {.by_shell = true, .in_container = allocation_.job.in_container});
    if (found.pieces.empty())
        return leave_settings_unread(found.problem.empty() ? "it sources no shell script" : found.problem);
    const auto outer_arguments = arguments_;
    if (arguments.size() > 1) arguments_.emplace(arguments.begin() + 1, arguments.end());
    read_pieces(found.pieces);
    if (arguments.size() > 1) arguments_ = outer_arguments;
}

/// Whatever was not read may have put another NCCL on the library path.
void ScriptWalker::leave_settings_unread(const std::string& reason) {
    mark_conditional(exported()["LD_LIBRARY_PATH"]);
    leave_unread(reason);
}

void ScriptWalker::read_pieces(const std::vector<ScriptText>& pieces) {
    for (const ScriptText& piece : pieces) {
        if (const auto document = script_.documents.find(document_lines(piece));
            document != script_.documents.end())
            document->second = true;
        // A script that runs or submits itself is not read again, since all of its branches are being read.
        const std::string key = fmt::format("{}:{}:{}", piece.path, piece.line, piece.text.size());

        if (piece.text == script_.text || !script_.running.insert(key).second) continue;
        read_commands(piece);
        script_.running.erase(key);
    }
}

/// False if the commands that the inner shell gets are not known.
bool ScriptWalker::run_subscript(ScriptCommand& command) {
    const Subscript& subscript = *command.subscript;
    const std::vector<ScriptText> pieces = subscript.text         ? std::vector{text_of(*subscript.text)}
                                           : subscript.from_input ? input_
                                                                  : subscript.pieces;
    if (pieces.empty()) leave_unread("the commands on its input are known only once the script runs");
    if (pieces.empty()) return false;
    if (pieces.front().text == script_.text) return subscript.sbatch_options.has_value();
    ScriptWalker inner(script_, std::move(*command.launch));
    inner.outer_ = this;
    inner.at_ = at_;
    inner.under_slurm_ = under_slurm_ || subscript.sbatch_options;
    inner.call_depth_ = call_depth_;
    inner.open_definitions_ = open_definitions_;
    inner.outer_certain_ = last_certain();
    inner.arguments_ = subscript.arguments;
    if (unexported().contains(folder_variable))
        inner.unexported()[folder_variable] = unexported().at(folder_variable);
    if (subscript.sbatch_options) {
        inner.read_directives(pieces.front());
        inner.at_ = at_;
        // The options on sbatch's command line win over the script's.
        inner.apply_directive(*subscript.sbatch_options);
    } else if (command.folder) {
        inner.change_folder(*command.folder);
    }
    inner.read_pieces(pieces);
    // A helper script that starts nothing is no launch, and the settings for the real one may be still to
    // come.
    const bool is_launch =
        inner.launched_ || inner.unchecked_ || inner.allocation_.layout.by_srun || subscript.text;
    inner.launched_ |= !is_launch;
    inner.finish();
    launched_ |= is_launch;
    unchecked_ &= !is_launch;
    return true;
}

}  // namespace nccl_diag::env
