#include "env/shell.h"

#include <fmt/core.h>

#include <utility>

#include "env/spelling.h"

namespace nccl_diag::env {
namespace {

constexpr int max_brackets_depth = 64;
/// Bash has the same limit.
constexpr std::size_t max_documents_on_a_line = 16;

bool is_keyword(std::string_view word) {
    return is_one_of(word, {"if", "then", "elif", "else", "fi", "endif", "esac", "while", "until", "do",
                            "done", "{", "}", "!"});
}

/// Takes a here-document's lines and its last line, which holds `end`, off `text`. Gives the lines before
/// that one, or nothing if the document never ends.
std::optional<std::string_view> take_document(std::string_view& text, const std::string& end,
                                              bool strips_tabs) {
    const auto start = text;
    while (!text.empty()) {
        const auto body = start.substr(0, start.size() - text.size());
        if (strips_tabs) text.remove_prefix(std::min(text.find_first_not_of('\t'), text.size()));
        // Within $( ), the closing bracket may follow on the same line.
        if (text.starts_with(end) && text.substr(end.size()).starts_with(')')) {
            text.remove_prefix(end.size());
            return body;
        }
        if (take_until(text, '\n') == end) return body;
    }
    return std::nullopt;
}

int count_line_ends(std::string_view text) {
    return static_cast<int>(std::ranges::count(text, '\n'));
}

/// A shell does not split the values of assignments, nor the operands of [[ and case.
bool splits_next_word(const std::vector<Word>& words, std::string_view next) {
    if (!words.empty() && is_one_of(words[0].text, {"[[", "case"})) return false;
    if (assigned_name({std::string(next.substr(0, next.find_first_of(" \t\n$;&|()")))}).empty()) return true;
    return !words.empty() && !is_declaration(words[0].text) &&
           (assigned_name(words[0]).empty() || assigned_name(words.back()).empty());
}

}  // namespace

bool is_declaration(std::string_view program) {
    return is_one_of(program, {"export", "declare", "typeset", "readonly", "local"});
}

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
    throw UnclosedQuote(fmt::format("the {} on line {} is never closed", mark, line), line);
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
    ShellCommand* const outer = std::exchange(command_, &command);
    read_command(command);
    command_ = outer;
    if (command.words.empty()) return std::nullopt;
    return command;
}

void ShellReader::read_command(ShellCommand& command) {
    std::vector<Word>& words = command.words;
    const char* start = nullptr;
    while (!rest_.empty()) {
        if (start == nullptr) command.line = command.last_line = line_;
        if (take_continuation()) continue;
        if (at(" \t")) {
            take();
        } else if (at("#")) {
            rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
        } else if (at("\n;&|()") && !rest_.starts_with("&>")) {
            if (words.size() == 1 && take_empty_brackets()) return read_definition(command);
            command.piped = at("|") && !rest_.starts_with("||");
            if (start != nullptr) break;
            const auto mark = take_separator();
            if (is_one_of(mark, {"&&", "||"})) command.joined_by = mark;
            if (!starts_with_any(mark, {"(", ")", ";;"})) continue;
            command.source = mark;
            return words.push_back({std::string(mark.substr(0, 2))});
        } else {
            if (start == nullptr) start = rest_.data();
            const bool quoted = at("'\"\\$");
            if (at_redirection()) {
                read_redirection(command);
            } else {
                for (Word& word : read_fields(splits_next_word(words, rest_)))
                    words.push_back(std::move(word));
            }
            command.source = {start, rest_.data()};
            command.last_line = line_;
            if (words.size() == 1 && !quoted && is_keyword(words[0].text)) return;
            if (words.size() != 2 || words[0].text != "function") continue;
            take_empty_brackets();
            return read_definition(command);
        }
    }
    if (start != nullptr && words.empty()) words.push_back({":"});
}

std::string_view ShellReader::take_separator() {
    if (rest_.starts_with("((")) return take_bracketed('(', ')');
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

void ShellReader::read_definition(ShellCommand& command) {
    while (at(" \t\n"))
        take();
    command = {.line = line_, .words = {{"function"}, command.words.back()}};
    if (at("({")) command.body = take_commands();
    command.last_line = line_;
}

void ShellReader::skip_documents() {
    const auto start = rest_;
    for (const auto& [end, strips_tabs] : std::exchange(document_ends_, {}))
        take_document(rest_, end, strips_tabs);
    line_ += count_line_ends(start.substr(0, start.size() - rest_.size()));
}

bool ShellReader::at_redirection() const {
    const auto mark = rest_.substr(!rest_.empty() && is_digit(rest_.front()) ? 1 : 0);
    return starts_with_any(mark, {"<", ">", "&>"}) && !starts_with_any(mark, {"<(", ">("});
}

void ShellReader::read_redirection(ShellCommand& command) {
    std::string mark;
    if (is_digit(rest_.front())) mark += take();
    while (at("<>&") || (at("-") && mark.ends_with("<<")) || (at("|") && mark.ends_with('>')))
        mark += take();
    while (at(" \t"))
        take();
    const auto start = rest_;
    const int line = line_;
    const Word target = read_word();
    if (has(mark, "<<<")) {
        command.documents.push_back({target.text, line, line_});
    } else if (has(mark, "<<")) {
        const bool quoted = has_any(start.substr(0, start.size() - rest_.size()), {"'", "\"", "\\"});
        command.documents.push_back(peek_document({target.text, mark.ends_with('-')}, !quoted));
    } else if (mark == "<") {
        command.input = target;
    } else if (is_one_of(mark, {">", ">>", ">|", "1>", "1>>", "&>", "&>>"})) {
        command.output = target;
        command.appends = mark.ends_with(">>");
    }
}

/// The document begins on the next line, but its command may end before this line does, so the text is read
/// ahead here and skipped once the line has ended.
Document ShellReader::peek_document(const DocumentEnd& end, bool expands) {
    if (document_ends_.size() == max_documents_on_a_line)
        throw UnreadableScript("it has too many here-documents on one line");
    std::string_view text = rest_;
    while (take_until(text, '\n').ends_with('\\')) {
    }
    for (const auto& [earlier, strips_tabs] : document_ends_)
        take_document(text, earlier, strips_tabs);
    document_ends_.push_back(end);
    const int line = line_ + count_line_ends(rest_.substr(0, rest_.size() - text.size()));
    const auto remainder = text;
    const auto closed = take_document(text, end.word, end.strips_tabs);
    const auto body = closed.value_or(remainder);
    const int last_line = line + std::max(count_line_ends(body) - (body.ends_with('\n') ? 1 : 0), 0);
    return {expands ? expanded(body).text : std::string(body), line, last_line, body, closed.has_value()};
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

std::string_view ShellReader::take_commands(std::vector<Word>* all_words) {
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
        if (all_words != nullptr && depth > 0)
            all_words->insert(all_words->end(), words.begin(), words.end());
    }
    --nesting_;
    return start.substr(0, start.size() - rest_.size());
}

}  // namespace nccl_diag::env
