#include "env/name_uses.h"

#include "env/spelling.h"

namespace nccl_diag::env {
namespace {

bool ends_with_one_of(std::string_view text, std::initializer_list<std::string_view> ends) {
    return std::ranges::any_of(ends, [&](std::string_view end) { return text.ends_with(end); });
}

std::string_view without_trailing(std::string_view text, std::string_view letters) {
    return text.substr(0, text.find_last_not_of(letters) + 1);
}

/// Whether a name that follows this text is read: by the shell, by printenv or by inline Python.
bool leads_to_read(std::string_view before) {
    return ends_with_one_of(before, {"$", "${", "${#", "${!"}) ||
           ends_with_one_of(without_trailing(before, " '\"\\(["),
                            {"printenv", "[ -v", "environ", "environ.get", "getenv"});
}

void add_names_in(NameUses& uses, std::string_view text, bool prints) {
    constexpr std::string_view name_letters =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
    std::string_view label;
    bool arithmetic = false;
    for (std::size_t end = 0, at = 0;
         (at = text.find_first_of(name_letters, end)) != std::string_view::npos;) {
        const auto gap = text.substr(end, at - end);
        if (has_any(gap, {"((", "))"}))
            arithmetic = !has(gap, "))") || (has(gap, "((") && gap.rfind("((") > gap.rfind("))"));
        end = std::min(text.find_first_not_of(name_letters, at), text.size());
        const auto name = text.substr(at, end - at), before = text.substr(0, at);
        if (!arithmetic && !leads_to_read(before)) {
            label = name;
        } else if (label.ends_with(name) && (prints || gap.starts_with('='))) {
            // The value is labelled with its own name, as in NAME=$NAME or APPTAINERENV_NAME=$NAME.
            if (!prints) uses.passed_on.emplace(name);
        } else {
            const bool tests_empty = without_trailing(before, " \"${").ends_with(" -z");
            (prints || tests_empty ? uses.printed : uses.used).emplace(name);
            label = {};
        }
    }
}

}  // namespace

void NameUses::add(const ShellCommand& command, bool captured) {
    const std::string& program = command.words.front().text;
    const bool prints = is_one_of(program, {"echo", "printf", "printenv", ":"}) && !captured &&
                        !command.piped && command.substitutions.empty() && !has(command.source, "((");
    // The file that a message goes to is a use, although the message is none.
    const auto redirection = command.output ? command.source.rfind('>') : std::string_view::npos;
    // NAME=${NAME:-default} by itself passes nothing on.
    const std::string assigned = command.words.size() == 1 ? assigned_name(command.words.front()) : "";
    const bool was_passed_on = passed_on.contains(assigned);
    add_names_in(*this, command.source.substr(0, redirection), prints);
    if (!was_passed_on) passed_on.erase(assigned);
    if (redirection != std::string_view::npos) add_names_in(*this, command.source.substr(redirection), false);
    for (const Document& document : command.documents) {
        for (const std::string_view line : pieces_of(document.source, "\n"))
            add_names_in(*this, line, starts_with_any(trimmed(line), {"echo ", "printf "}));
    }
}

}  // namespace nccl_diag::env
