#include "env/shell.h"

#include <fmt/core.h>

#include "env/spelling.h"

namespace nccl_diag::env {
namespace {

/// A few lines of A=$A$A would otherwise fill memory.
constexpr std::size_t max_expansion_length = 16 << 10;
constexpr int max_brackets_depth = 64;

bool is_keyword(std::string_view word) {
    return is_one_of(word, {"if", "then", "elif", "else", "fi", "endif", "esac", "while", "until", "do",
                            "done", "{", "}", "!"});
}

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

bool ShellReader::take_continuation() {
    if (!at("\\")) return false;
    const auto end = rest_.find_first_not_of(" \t", 1);
    if (end == std::string_view::npos || rest_[end] != '\n') return false;
    if (end > 1 && !broken_continuation) broken_continuation = line_;
    rest_.remove_prefix(end);
    take();
    return true;
}

std::optional<ShellCommand> ShellReader::next() {
    ShellCommand command;
    std::vector<Word>& words = command.words;
    while (!rest_.empty()) {
        if (words.empty()) command.line = line_;
        if (take_continuation()) continue;
        if (at(" \t")) {
            take();
        } else if (at("#")) {
            rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
        } else if (at("<>") || rest_.starts_with("&>")) {
            skip_redirection();
        } else if (at("\n;&|()")) {
            if (words.size() == 1 && take_empty_brackets()) return read_definition(words[0]);
            if (!words.empty()) return command;
            const auto mark = take_separator();
            if (is_one_of(mark, {"&&", "||"})) command.joined_by = mark;
            if (!is_one_of(mark, {"(", ")", "((", ";;"})) continue;
            words.push_back({std::string(mark)});
            return command;
        } else {
            const bool quoted = at("'\"\\$");
            words.push_back(read_word());
            if (words.size() == 1 && !quoted && is_keyword(words[0].text)) return command;
            if (words.size() != 2 || words[0].text != "function") continue;
            take_empty_brackets();
            return read_definition(words[1]);
        }
    }
    if (words.empty()) return std::nullopt;
    return command;
}

std::string_view ShellReader::take_separator() {
    if (rest_.starts_with("((")) return take_bracketed('(', ')').substr(0, 2);
    const auto mark = rest_.substr(0, starts_with_any(rest_, {"&&", "||", ";;"}) ? 2 : 1);
    rest_.remove_prefix(mark.size() - 1);
    if (take() == '\n') skip_documents();
    return mark;
}

bool ShellReader::take_empty_brackets() {
    const auto open = rest_.find_first_not_of(" \t");
    if (open == std::string_view::npos || rest_[open] != '(') return false;
    const auto close = rest_.find_first_not_of(" \t", open + 1);
    if (close == std::string_view::npos || rest_[close] != ')') return false;
    rest_.remove_prefix(close + 1);
    return true;
}

ShellCommand ShellReader::read_definition(const Word& name) {
    while (at(" \t\n"))
        take();
    ShellCommand command{line_, {{"function"}, name}};
    if (at("({")) command.body = take_commands();
    return command;
}

void ShellReader::skip_documents() {
    for (const auto& end : document_ends_) {
        for (bool ended = false; !ended && !rest_.empty();) {
            const auto line = rest_.substr(0, rest_.find('\n'));
            ended = unquoted(line) == end;
            if (!setting_in_document && has(line.substr(std::min(line.find("NCCL_"), line.size())), "="))
                setting_in_document = line_;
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
        if (rest_.starts_with("$'")) {
            take();
            read_quoted(word, true);
        } else if (at("'\"")) {
            read_quoted(word, at("\""));
        } else if (at("$`")) {
            read_expansion(word);
        } else if (const char letter = take(); letter == '\\' && !rest_.empty()) {
            if (const char next = take(); next != '\n') word.text += next;
        } else {
            const bool home = letter == '~' && (word.text.empty() || word.text.ends_with('='));
            const auto folder = home && at("/") ? known_value("HOME") : std::nullopt;
            word.text += folder.value_or(std::string(1, letter));
            word.computed |= home && !folder;
            if (letter == '=' && at("(")) word = {word.text.append(take_commands()), true};
        }
    }
    return word;
}

void ShellReader::read_quoted(Word& word, bool escapes) {
    const int opened = line_;
    const char quote = take();
    while (!rest_.starts_with(quote)) {
        if (rest_.empty()) refuse_unclosed(quote, opened);
        if (quote == '"' && at("$`")) {
            read_expansion(word);
        } else if (const char letter = take();
                   escapes && letter == '\\' && at(quote == '"' ? "\"\\$`\n" : "'\\")) {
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
        else if (open != '`' && (letter == '\'' || letter == '"'))
            quote = letter;
        else
            depth += letter == close ? -1 : letter == open ? 1 : 0;
    }
    return start.substr(0, start.size() - rest_.size());
}

std::string_view ShellReader::take_commands() {
    if (++nesting_ > max_brackets_depth) throw UnreadableScript("its brackets are nested too deeply");
    const auto start = rest_;
    const int opened = line_;
    const char open = take(), close = open == '(' ? ')' : '}';
    // The patterns of a case end in a bracket that nothing opened.
    for (int depth = 1, cases = 0; depth > 0;) {
        const auto command = next();
        if (!command) refuse_unclosed(open, opened);
        const auto& words = command->words;
        if (open == '(' && words.size() > 2 && words[0].text == "case" && words[2].text == "in") ++cases;
        if (words[0].text == "esac" && cases > 0) --cases;
        // A bracket in quotes ends with a quote.
        const char last = start[start.size() - rest_.size() - 1];
        if (cases == 0 && words[0].text == std::string(1, last))
            depth += last == open ? 1 : last == close ? -1 : 0;
    }
    --nesting_;
    return start.substr(0, start.size() - rest_.size());
}

std::optional<std::string> ShellReader::known_value(const std::string& name) const {
    const auto value = lookup_(name);
    return value && !value->computed ? std::optional(value->text) : std::nullopt;
}

std::optional<std::string> ShellReader::value_in_braces(std::string_view inside) const {
    const std::string name(inside.substr(0, inside.find_first_of(":-")));
    const auto tail = inside.substr(name.size());
    const auto value = lookup_(name);
    if (value && value->computed) return std::nullopt;
    if (!starts_with_any(tail, {":-", "-"}))
        return value && tail.empty() ? std::optional(value->text) : std::nullopt;
    if (value && (!value->text.empty() || tail.starts_with('-'))) return value->text;
    const auto fallback = tail.substr(tail.find('-') + 1);
    if (fallback.find_first_of("$`") != std::string_view::npos) return std::nullopt;
    return unquoted(fallback);
}

void ShellReader::read_expansion(Word& word) {
    const auto start = rest_;
    std::optional<std::string> value;
    if (at("`")) {
        take_bracketed('`', '`');
    } else if (take(); rest_.starts_with("((")) {
        take_bracketed('(', ')');
    } else if (at("(")) {
        take_commands();
    } else if (at("{")) {
        const auto braces = take_bracketed('{', '}');
        value = value_in_braces(braces.substr(1, braces.size() - 2));
    } else if (at("0123456789@*#?!$-")) {
        take();
    } else {
        std::string name;
        while (at("0123456789") || (!rest_.empty() && is_variable_name(rest_.substr(0, 1))))
            name += take();
        if (!name.empty()) value = known_value(name);
    }
    if (value && word.text.size() + value->size() > max_expansion_length) value.reset();
    word.text += value.value_or(std::string(start.substr(0, start.size() - rest_.size())));
    word.computed |= !value;
}

}  // namespace nccl_diag::env
