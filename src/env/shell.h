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

struct ShellCommand {
    int line = 0;
    std::vector<Word> words;
};

/// Its message is for the user.
struct UnclosedQuote : std::runtime_error {
    using std::runtime_error::runtime_error;
};

/// Splits a shell script into simple commands, less comments, redirections and here-documents.
class ShellReader {
  public:
    /// Gives a variable's value; nothing if only running the script would tell.
    using Lookup = std::function<std::optional<std::string>(const std::string& name)>;

    ShellReader(std::string_view text, int first_line, Lookup lookup)
        : rest_(text), line_(first_line), lookup_(std::move(lookup)) {}

    /// Nothing at the end. Throws UnclosedQuote for a quote or bracket that is never closed.
    std::optional<ShellCommand> next();

  private:
    char take();
    bool at(std::string_view letters) const;
    void take_separator();
    void skip_redirection();
    Word read_word();
    void read_quoted(Word& word);
    void read_expansion(Word& word);
    std::string_view take_bracketed(char open, char close);
    [[noreturn]] static void refuse_unclosed(char mark, int line);

    std::string_view rest_;
    int line_;
    Lookup lookup_;
    std::vector<std::string> document_ends_;  ///< Of the here-documents that begin on the next line.
};

}  // namespace nccl_diag::env
