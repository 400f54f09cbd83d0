#include "env/shell.h"

#include <fmt/core.h>

#include "env/text.h"

namespace nccl_diag::env {
namespace {

/// A few lines of A=$A$A would otherwise fill memory.
constexpr std::size_t longest_expansion = 16 << 10;

}  // namespace

char ShellReader::take() {
    const char letter = rest_.front();
    rest_.remove_prefix(1);
    if (letter == '\n') ++line_;
    return letter;
}

bool ShellReader::at(std::string_view letters) const {
    return !rest_.empty() && has(letters, rest_.substr(0, 1));
}

void ShellReader::refuse_unclosed(char mark, int line) {
    throw UnclosedQuote(fmt::format("the {} on line {} is never closed", mark, line));
}

std::optional<ShellCommand> ShellReader::next() {
    ShellCommand command;
    while (!rest_.empty()) {
        if (rest_.starts_with("\\\n")) {
            take();
            take();
        } else if (at(" \t")) {
            take();
        } else if (at("#")) {
            rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
        } else if (at("<>")) {
            skip_redirection();
        } else if (at("\n;&|()")) {
            if (!command.words.empty()) return command;
            const bool ends_case = rest_.starts_with(";;");
            take_separator();
            if (ends_case) return ShellCommand{line_, {{";;"}}};
        } else {
            if (command.words.empty()) command.line = line_;
            command.words.push_back(read_word());
        }
    }
    if (command.words.empty()) return std::nullopt;
    return command;
}

void ShellReader::take_separator() {
    if (rest_.starts_with("((")) {
        take_bracketed('(', ')');
        return;
    }
    if (take() != '\n') return;
    for (const auto& end : document_ends_) {
        for (bool ended = false; !ended && !rest_.empty();) {
            const auto line = rest_.substr(0, rest_.find('\n'));
            ended = cleaned(line) == end;
            rest_.remove_prefix(line.size());
            if (!rest_.empty()) take();
        }
    }
    document_ends_.clear();
}

void ShellReader::skip_redirection() {
    const bool document = rest_.starts_with("<<") && !rest_.starts_with("<<<");
    while (at("<>&-"))
        take();
    while (at(" \t"))
        take();
    const Word target = read_word();
    if (document) document_ends_.push_back(target.text);
}

Word ShellReader::read_word() {
    Word word;
    while (!rest_.empty() && !at(" \t\n;&|()<>")) {
        if (at("'\"")) {
            read_quoted(word);
        } else if (at("$`")) {
            read_expansion(word);
        } else if (const char letter = take(); letter == '\\' && !rest_.empty()) {
            if (const char next = take(); next != '\n') word.text += next;
        } else {
            const bool home = letter == '~' && (word.text.empty() || word.text.ends_with('='));
            const auto folder = home && at("/") ? lookup_("HOME") : std::nullopt;
            word.text += folder.value_or(std::string(1, letter));
            word.computed |= home && !folder;
            if (letter == '=' && at("(")) word = {word.text.append(take_bracketed('(', ')')), true};
        }
    }
    return word;
}

void ShellReader::read_quoted(Word& word) {
    const int opened = line_;
    const char quote = take();
    while (!rest_.starts_with(quote)) {
        if (rest_.empty()) refuse_unclosed(quote, opened);
        if (quote == '"' && at("$`")) {
            read_expansion(word);
        } else if (const char letter = take(); quote == '"' && letter == '\\' && at("\"\\$`\n")) {
            if (const char next = take(); next != '\n') word.text += next;
        } else {
            word.text += letter;
        }
    }
    take();
}

std::string_view ShellReader::take_bracketed(char open, char close) {
    const auto start = rest_;
    const int opened = line_;
    take();
    char quote = 0;
    for (int depth = 1; depth > 0;) {
        if (rest_.empty()) refuse_unclosed(open, opened);
        const char letter = take();
        if (letter == '\\' && quote != '\'' && !rest_.empty())
            take();
        else if (quote != 0)
            quote = letter == quote ? '\0' : quote;
        else if (letter == '\'' || letter == '"')
            quote = letter;
        else if (letter == '#' && open == '(' && at(" ") &&
                 has(" \t\n", start.substr(start.size() - rest_.size() - 2, 1)))
            rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
        else
            depth += letter == close ? -1 : letter == open ? 1 : 0;
    }
    return start.substr(0, start.size() - rest_.size());
}

void ShellReader::read_expansion(Word& word) {
    const auto start = rest_;
    std::optional<std::string> value;
    if (at("`")) {
        take_bracketed('`', '`');
    } else if (take(); at("(")) {
        take_bracketed('(', ')');
    } else if (at("{")) {
        const auto braces = take_bracketed('{', '}');
        const auto inside = braces.substr(1, braces.size() - 2);
        const std::string name(inside.substr(0, inside.find_first_of(":-")));
        const auto tail = inside.substr(name.size());
        if (is_variable_name(name)) value = lookup_(name);
        if (starts_with_any(tail, {":-", "-"})) {
            const auto fallback = tail.substr(tail.find('-') + 1);
            if (value.value_or("").empty() && fallback.find_first_of("$`") == std::string_view::npos)
                value = cleaned(fallback);
        } else if (!tail.empty()) {
            value.reset();
        }
    } else if (at("0123456789@*#?!$-")) {
        take();
    } else {
        std::string name;
        while (at("0123456789") || (!rest_.empty() && is_variable_name(rest_.substr(0, 1))))
            name += take();
        if (!name.empty()) value = lookup_(name);
    }
    if (value && word.text.size() + value->size() > longest_expansion) value.reset();
    word.text += value.value_or(std::string(start.substr(0, start.size() - rest_.size())));
    word.computed |= !value;
}

}  // namespace nccl_diag::env
