// The man pages, the reference's tables and bash's completion, all from the parser's own definitions.
#include <fmt/core.h>

#include <filesystem>
#include <fstream>

#include "cli/command.h"
#include "util/transform.h"

namespace nccl_diag {
namespace {

std::string roff(const std::string& text) {
    return "\\&" + with_replaced(with_replaced(text, '\\', "\\e"), '-', "\\-");
}

std::string spelling_of(const OptionHelp& option) {
    return join(option.names, ", ") + (option.kind.empty() ? "" : " " + option.kind) +
           (option.repeats ? "..." : "");
}

std::string synopsis_of(const CommandHelp& command) {
    std::string text = "nccl-diag " + command.name + " [OPTION...]";
    for (const OptionHelp& option : command.options) {
        const std::string words = (option.after_dashes ? "-- " : "") + spelling_of(option);
        if (option.is_argument()) text += option.required ? " " + words : " [" + words + "]";
    }
    return text;
}

std::string man_page(const std::string& name, const CommandHelp& command, const std::string& synopsis) {
    std::string page =
        fmt::format(".TH {0} 1 \"\" \"nccl-diag {1}\"\n.SH NAME\n{0} \\- {2}\n.SH SYNOPSIS\n{3}\n", name,
                    NCCL_DIAG_VERSION, roff(command.description), roff(synopsis));
    if (!command.commands.empty()) page += ".SH COMMANDS\n";
    for (const CommandHelp& inner : command.commands)
        page += fmt::format(".TP\n.BR {} (1)\n{}\n", roff(name + '-' + inner.name), roff(inner.description));
    page += ".SH OPTIONS\nDefaults are in parentheses.\n";
    for (const OptionHelp& option : command.options)
        page += fmt::format(".TP\n.B {}\n{}\n", roff(spelling_of(option)), roff(option.text));
    return page +
           fmt::format(
               ".SH EXIT STATUS\n{}{}\n.SH SEE ALSO\n{}.BR nccl\\-diag.conf (5),\n.BR nccl\\-diag (7),\n"
               "and the manual in share/doc/nccl\\-diag of the installation.\n",
               command.name == "run" ? "That of the command. Otherwise, " : "", statuses_text,
               command.commands.empty() ? ".BR nccl\\-diag (1),\n" : "");
}

std::string markdown_of(const CommandHelp& program) {
    std::string text;
    for (const CommandHelp& command : program.commands) {
        text += fmt::format("\n### `{}`\n\n{}{}\n\n`{}`\n\n| Option | Meaning (default) |\n|---|---|\n",
                            command.name, command.description, command.description.ends_with('?') ? "" : ".",
                            synopsis_of(command));
        for (const OptionHelp& option : command.options) {
            text += fmt::format("| `{}` | {} |\n", with_replaced(spelling_of(option), '|', "\\|"),
                                with_replaced(option.text, '|', "\\|"));
        }
    }
    return text;
}

/// The arguments of compgen that give an option's values; none where nothing can be offered.
std::string offer_for(const std::string& kind) {
    if (kind == "FILE") return "-f";
    if (kind == "DIR") return "-d";
    if (kind == "HOST") return "-A hostname";
    if (kind.starts_with("MODE")) return "-W 'on watch off'";
    return "-W '" + (kind.find('|') != std::string::npos ? with_replaced(kind, '|', " ") : "") + "'";
}

std::string completion_of(const CommandHelp& program) {
    std::string names, values, options;
    for (const CommandHelp& command : program.commands) {
        names += command.name + ' ';
        std::string words = "--help";
        for (const OptionHelp& option : command.options) {
            for (const std::string& name : option.names) {
                if (name.starts_with("--") && name.find('_') == std::string::npos) words += ' ' + name;
                if (!option.kind.empty())
                    values += fmt::format("        '{} {}') offer=({}) ;;\n", command.name, name,
                                          offer_for(option.kind));
            }
        }
        options +=
            fmt::format("        '{} '*) [[ $word != -* ]] || offer=(-W '{}') ;;\n", command.name, words);
    }
    return fmt::format(R"(# bash completion for nccl-diag
_nccl_diag() {{
    local word=${{COMP_WORDS[COMP_CWORD]}} before=${{COMP_WORDS[COMP_CWORD - 1]}} offer=(-f) at
    # bash makes a word of the sign in --option=value.
    [[ $before != = ]] || before=${{COMP_WORDS[COMP_CWORD - 2]}}
    [[ $word != = ]] || word=
    case "${{COMP_WORDS[1]}} $before" in
{}{}    esac
    ((COMP_CWORD > 1)) || offer=(-W '{}--help --version')
    for ((at = 2; at < COMP_CWORD; at++)); do
        [[ ${{COMP_WORDS[at]}} == -- ]] || continue
        offer=(-f)
        ((at + 1 < COMP_CWORD)) || offer=(-c)
        break
    done
    [[ ${{offer[0]}} != -[cdf] ]] || compopt -o filenames 2>/dev/null
    mapfile -t COMPREPLY < <(compgen "${{offer[@]}}" -- "$word")
}}
complete -F _nccl_diag nccl-diag
)",
                       values, options, names);
}

void write_manual_file(const std::filesystem::path& path, const std::string& text) {
    std::filesystem::create_directories(path.parent_path());
    std::ofstream file(path);
    if (!(file << text << std::flush)) throw Refusal("cannot write " + path.string());
}

int write_manual(const CommandHelp& program, const std::string& share) {
    if (share.empty()) {
        print(markdown_of(program));
        return status_fine;
    }
    write_manual_file(share + "/man/man1/nccl-diag.1",
                      man_page(program.name, program, "nccl-diag COMMAND [OPTION...] [ARGUMENT...]"));
    for (const CommandHelp& command : program.commands) {
        const std::string name = program.name + '-' + command.name;
        write_manual_file(fmt::format("{}/man/man1/{}.1", share, name),
                          man_page(name, command, synopsis_of(command)));
    }
    write_manual_file(share + "/bash-completion/completions/nccl-diag", completion_of(program));
    return status_fine;
}

}  // namespace

void add_manual(Commands& commands) {
    const auto share = std::make_shared<std::string>();
    commands
        .add("manual", "Print the reference's tables",
             [&commands, share] { return write_manual(commands.help(), *share); })
        .option("--into", "DIR", *share, "Write the man pages and bash's completion there instead")
        .hide();
}

}  // namespace nccl_diag
