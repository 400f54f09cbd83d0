#pragma once

#include <span>

#include "env/job_script.h"
#include "env/spelling.h"

namespace nccl_diag::env {

using Words = std::span<const Word>;

/// The name in NAME=VALUE or NAME+=VALUE; empty if the word is no assignment.
std::string assigned_name(const Word& word);

/// Does nothing if the word is no assignment.
void assign(Environment& variables, const Word& word, const std::string& place);

/// One command of a job script: what it starts, with which settings, and which of them get lost on the way.
class ScriptCommand {
  public:
    ScriptCommand(const Environment& exported, const Allocation& allocation, std::string place)
        : exported_(exported), allocation_(allocation), place_(std::move(place)) {}

    /// The words after #SBATCH.
    void read_directive(Words words);
    void read(Words words, bool under_slurm);

    std::optional<Launch> launch;  ///< Nothing if it neither starts a program nor sets anything for one.
    std::optional<std::string> subscript;  ///< What it gives to `bash -c`.
    Findings findings;

  private:
    Launch& started();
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
};

}  // namespace nccl_diag::env
