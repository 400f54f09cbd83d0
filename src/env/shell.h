#pragma once

#include <functional>
#include <stdexcept>

#include "env/word.h"

namespace nccl_diag::env {

/// A here-document or here-string.
struct Document {
    std::string text;  ///< Expanded, unless its delimiter is quoted.
    int line = 0;
    int last_line = 0;
    std::string_view source;  ///< A here-document's lines as they were written.
    bool closed = true;  ///< False if its delimiter never comes, so that it runs to the end of the script.
};

/// The commands of a $(...), `...` or <(...).
struct Substitution {
    std::string_view text;
    int line = 0;
};

/// A simple command, or by itself a keyword, a bracket or ";;". A definition is "function" and the name.
struct ShellCommand {
    int line = 0;
    int last_line = 0;
    std::vector<Word> words;
    std::string_view source;     ///< As it was written.
    std::string_view joined_by;  ///< "&&" or "||", if one comes before it.
    std::string_view body;       ///< A function's, which begins on `line`.
    std::vector<Document> documents;
    std::vector<Substitution> substitutions;
    std::vector<Word> defaults;  ///< The assignments that its ${NAME:=VALUE} make.
    std::optional<Word> input;   ///< The file after <.
    std::optional<Word> output;  ///< The file after > or >>.
    bool appends = false;
    bool piped = false;  ///< Its output goes to the next command.
};

/// The messages of these two errors are shown to the user.
struct UnclosedQuote : std::runtime_error {
    UnclosedQuote(const std::string& message, int opened) : std::runtime_error(message), line(opened) {}

    int line;
};
struct UnreadableScript : std::runtime_error {
    using std::runtime_error::runtime_error;
};

/// Whether the program is `export` or one of its like, whose arguments are assignments.
bool is_declaration(std::string_view program);

/// Splits a shell script into commands (shell.cpp), and expands their words (shell_expansion.cpp).
class ShellReader {
  public:
    /// Gives a variable's value; nothing if it is not set, and an empty computed word if nothing is known of
    /// it.
    using Lookup = std::function<std::optional<Word>(const std::string& name)>;

    ShellReader(std::string_view text, int first_line, Lookup lookup)
        : rest_(text), line_(first_line), lookup_(std::move(lookup)) {}

    /// Nothing at the end. Throws UnclosedQuote, or UnreadableScript if brackets are nested too deeply.
    std::optional<ShellCommand> next();

    /// The first line so far with blanks after its last backslash. It is read as if they were not there.
    std::optional<int> broken_continuation;

  private:
    struct DocumentEnd {
        std::string word;
        bool strips_tabs = false;
    };
    class Fields;

    char take();
    bool at(std::string_view letters) const;
    bool take_continuation();
    void read_command(ShellCommand& command);
    std::string_view take_separator();
    bool take_empty_brackets();
    void read_definition(ShellCommand& command);
    void skip_documents();
    bool at_redirection() const;
    void read_redirection(ShellCommand& command);
    Document peek_document(const DocumentEnd& end, bool expands);
    std::string_view take_bracketed(char open, char close);
    std::string_view take_commands(std::vector<Word>* all_words = nullptr);
    [[noreturn]] static void refuse_unclosed(char mark, int line);

    /// The words that the next word of the script expands to. Unless it `splits`, there is exactly one.
    std::vector<Word> read_fields(bool splits);
    Word read_word() { return read_fields(false).front(); }
    void read_array(Word& word);
    void read_quoted(Fields& fields, bool escapes);
    void read_expansion(Fields& fields, bool quoted);
    std::string_view take_substitution();
    std::optional<Word> value_in_braces(std::string_view inside);
    /// The text with its expansions made, as in a here-document.
    Word expanded(std::string_view text) const;

    std::string_view rest_;
    int line_;
    Lookup lookup_;
    int nesting_ = 0;
    std::size_t bytes_expanded_ = 0;
    ShellCommand* command_ = nullptr;         ///< The one that is being read.
    std::vector<DocumentEnd> document_ends_;  ///< Of the here-documents that begin on the next line.
};

}  // namespace nccl_diag::env
