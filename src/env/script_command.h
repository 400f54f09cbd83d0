#pragma once

#include "env/slurm_options.h"
#include "env/spelling.h"
#include "env/worker_launcher.h"

namespace nccl_diag::env {

/// Does nothing if the word is no assignment.
void assign(Environment& variables, const Word& word, const std::string& place);

/// The names of NCCL's variables that a piece of text in any language seems to set.
Strings settings_in(std::string_view text);

/// What a command hands to another shell: a text, a file or its own input.
struct Subscript {
    std::optional<Word> text;
    std::vector<ScriptText> pieces;
    bool from_input = false;
    std::vector<Word> arguments;
    std::optional<std::vector<Word>> sbatch_options;  ///< Present if it is submitted as a job of its own.
};

/// One command of a job script: what it starts (script_command.cpp), and which settings reach that program or
/// get lost on the way (script_command_settings.cpp).
class ScriptCommand {
  public:
    ScriptCommand(const Environment& exported, const Allocation& allocation, std::string place,
                  ScriptFiles& files, Folder present)
        : exported_(exported),
          allocation_(allocation),
          place_(std::move(place)),
          files_(files),
          folder_(std::move(present)) {}

    /// The words after #SBATCH.
    void read_directive(Words words);
    void read(Words words, bool under_slurm);

    std::optional<Launch> launch;  ///< Nothing if it neither starts a program nor sets anything for one.
    std::optional<Subscript> subscript;
    std::optional<Word> folder;  ///< The value of --chdir.
    Findings findings;
    Strings unread;  ///< The reasons for which part of it was not followed.

  private:
    /// What the next word that is no option can be.
    enum class Position {
        program,
        launcher_argument,  ///< The program, or an argument of a launcher whose options are not all known.
        argument,
    };

    Launch& started();
    std::size_t read_word(Words words);
    std::size_t read_program(Words words);
    void advance_position(Words words);
    void run_file(Words words, bool by_shell);
    std::size_t read_shell(Words arguments);
    SlurmOptions read_options(Words words);
    SlurmOptions read_step_options(Words arguments);
    std::size_t read_sbatch(Words arguments);
    void read_mpirun(std::string_view program, Words arguments);
    void leave_components_unread();
    void check_workers(const WorkerLauncher& launcher);
    void find_missed_settings(Words words);

    void pass(const Word& assignment);
    std::size_t read_passing_option(Words words);
    std::size_t read_srun(Words arguments);
    void apply_export_list(const std::vector<Word>& list);
    void enter_container();
    void check_open_mpi(Words arguments);
    void warn(const std::string& name, const std::string& message, const std::string& fix);

    const Environment& exported_;
    const Allocation& allocation_;
    std::string place_;
    ScriptFiles& files_;
    Folder folder_;
    Position position_ = Position::program;
    bool under_slurm_ = false;
    bool assigning_ = true;
    bool after_option_ = false;     ///< The next word may be the value of an option.
    bool opaque_argument_ = false;  ///< A launcher's argument that is not known may be its program.
    bool names_only_ = false;
};

/// Whether the program sets the variables of a software environment, with `activate` or `run`.
bool manages_environments(std::string_view program);

}  // namespace nccl_diag::env
