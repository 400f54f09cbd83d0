#pragma once

#include <set>

#include "env/branches.h"
#include "env/name_uses.h"
#include "env/script_command.h"

namespace nccl_diag::env {

/// What the walkers of one job script share: their results, and the counts that are held against the limits.
struct ScriptTotals : JobScript {
    ScriptTotals(const std::string& job_script, const FileReader& reader)
        : path(job_script), files(reader, job_script) {}

    std::string path;
    std::string text;
    ScriptFiles files;
    NameUses uses;
    Environment never_exported;
    std::set<UnreadLines> unread;
    /// Every here-document and every setting written to a file, and whether it has been read as commands.
    std::map<UnreadLines, bool> documents;
    std::set<std::string> running;  ///< The functions and files that are being read.
    std::set<std::string> reported;
    std::size_t bytes_kept = 0;
    std::size_t bytes_read = 0;
};

/// Follows one shell through a script, and records the environment at each launch. An inner shell gets
/// another.
class ScriptWalker {
  public:
    ScriptWalker(ScriptTotals& script, Launch start);

    void read_directives(const ScriptText& script);
    void read_commands(const ScriptText& script);
    void finish();

  private:
    using Part = Branches::Kind;

    /// The command that is being followed, and the text that holds it.
    struct Position {
        std::string path;
        int line = 0;
        int last_line = 0;
        int end = 0;  ///< The text's last line.
        bool computed_text = false;
    };

    Environment& exported() { return branches_.now.exported; }
    Environment& unexported() { return branches_.now.unexported; }

    // Branches, functions and launches are in script_walker.cpp.
    void apply_directive(Words words);
    void follow_commands(ShellReader& reader);
    void report_unclosed(const UnclosedQuote& error);
    std::string place() const;
    void report(const Findings& findings);
    void warn(const std::string& name, const std::string& message, const std::string& fix);
    void leave_unread(const std::string& reason);
    void take_results(const ScriptCommand& command);
    bool is_in(Part kind) const;
    void follow_and_or(std::string_view mark, bool after_test);
    bool follow_structure(const ShellCommand& command);
    void define(const ShellCommand& definition);
    const ScriptText* find_function(const std::string& name) const;
    bool call(Words words);
    void next_branch();
    void close_part();
    void follow(Words words);
    void run(Words words);
    const Environment* last_certain() const;
    void record_branch(Launch launch);
    void record(Launch launch);
    void keep(Launch launch);

    // Variables and arguments are in script_walker_variables.cpp.
    std::optional<Word> look_up(const std::string& name);
    bool follow_variables(Words words);
    void follow_set(Words arguments);
    void shift(Words arguments);
    void set_variable(const Word& word, bool exports);
    void note_computed_setting(const std::string& name, const Variable& variable);
    void declare(Words words, bool exports);
    void check_declaration(const Word& word, const std::string& next);
    void warn_of_blanks(Words words);

    // Commands that come from other files and texts are in script_walker_files.cpp.
    Folder folder();
    void change_folder(const Word& word);
    ScriptText text_of(const Word& word) const;
    std::vector<ScriptText> input_of(const ShellCommand& command, std::vector<ScriptText> piped);
    std::vector<ScriptText> output_of(const ShellCommand& command) const;
    void note_written_files(const ShellCommand& command);
    void follow_substitutions(const ShellCommand& command);
    void read_aside(const ScriptText& text, Part kind);
    bool follow_builtin(Words words);
    void source(Words arguments);
    void leave_settings_unread(const std::string& reason);
    void read_pieces(const std::vector<ScriptText>& pieces);
    bool run_subscript(ScriptCommand& command);

    ScriptTotals& script_;
    Allocation allocation_;
    Branches branches_;
    Position at_;
    std::size_t caller_depth_ = 0;   ///< The parts up to this one are the caller's to close.
    ScriptWalker* outer_ = nullptr;  ///< The shell that started this one.
    const Environment* outer_certain_ = nullptr;
    std::map<std::string, ScriptText> functions_;
    std::set<std::string> traps_;  ///< Their commands, which may name functions that are defined later.
    std::optional<std::vector<Word>> arguments_;  ///< $1 and the rest, if they are known.
    std::vector<ScriptText> input_;               ///< The present command's, if it is known.
    int call_depth_ = 0;
    int open_definitions_ = 0;
    int open_loops_ = 0;
    bool captured_ = false;  ///< The commands are those of a $(...).
    bool under_slurm_ = false;
    bool exports_all_ = false;
    bool launched_ = false;
    bool unchecked_ = false;  ///< A setting has come after the last launch.
};

}  // namespace nccl_diag::env
