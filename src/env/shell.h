#pragma once

#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace nccl_diag::env {

struct Word {
    std::string text;       ///< Unquoted and expanded, as far as that can be done without running anything.
    bool computed = false;  ///< Part of it is left as written.
};

/// A simple command, or by itself a keyword, a bracket or ";;". A definition is "function" and the name.
struct ShellCommand {
    int line = 0;
    std::vector<Word> words;
    std::string_view joined_by;  ///< "&&" or "||", if one comes before it.
    std::string_view body;       ///< A function's, which begins on `line`.
};

/// The messages of these two errors are shown to the user.
struct UnclosedQuote : std::runtime_error {
    using std::runtime_error::runtime_error;
};
struct UnreadableScript : std::runtime_error {
    using std::runtime_error::runtime_error;
};

/// Splits a shell script into commands, less comments, redirections and here-documents.
class ShellReader {
  public:
    /// Gives a variable's value; nothing if it is not set.
    using Lookup = std::function<std::optional<Word>(const std::string& name)>;

    ShellReader(std::string_view text, int first_line, Lookup lookup)
        : rest_(text), line_(first_line), lookup_(std::move(lookup)) {}

    /// Nothing at the end. Throws UnclosedQuote, or UnreadableScript if brackets are nested too deeply.
    std::optional<ShellCommand> next();

    /// The first line so far with blanks after its last backslash. It is read as if they were not there.
    std::optional<int> broken_continuation;
    /// The first line so far of a here-document that seems to set one of NCCL's variables.
    std::optional<int> setting_in_document;

  private:
    char take();
    bool at(std::string_view letters) const;
    bool take_continuation();
    std::string_view take_separator();
    bool take_empty_brackets();
    ShellCommand read_definition(const Word& name);
    void skip_documents();
    void skip_redirection();
    Word read_word();
    void read_quoted(Word& word, bool escapes);
    void read_expansion(Word& word);
    std::optional<std::string> known_value(const std::string& name) const;
    std::optional<std::string> value_in_braces(std::string_view inside) const;
    std::string_view take_bracketed(char open, char close);
    std::string_view take_commands();
    [[noreturn]] static void refuse_unclosed(char mark, int line);

    std::string_view rest_;
    int line_;
    Lookup lookup_;
    int nesting_ = 0;
    std::vector<std::string> document_ends_;  ///< Of the here-documents that begin on the next line.
};

}  // namespace nccl_diag::env
