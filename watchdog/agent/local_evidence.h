#pragma once

#include "agent/process_tree.h"
#include "evidence/step.h"
#include "util/child.h"

// What an agent saves in the step's folder by itself.
namespace nccl_diag {

/// Writes NAME in the step's folder, and makes that if need be. Throws std::system_error.
void save_in_step_folder(const AgentOptions& options, const std::string& name, std::string_view content);

// Each of these starts a child that asks one of the job's own recorders about a stall, and saves the answer
// in the step's folder. It returns null if there is no rank to ask.

/// PyTorch's flight recorder, of `pids`, or of all ranks if that is empty.
std::unique_ptr<Child> dump_flight_recorders(const AgentOptions& options, const ProcessTree& tree,
                                             const std::vector<int>& pids);
/// NCCL's RAS.
std::unique_ptr<Child> dump_ras(const AgentOptions& options, const ProcessTree& tree);

/// Saves the task's evidence as task-ID.json while no collector is there to do it: during a stall, and at the
/// task's end. A child does the writing, since the folder may hang.
class LocalSaver {
  public:
    explicit LocalSaver(const AgentOptions& options) : options_(options) {}

    /// True if the task has stalled anew. The caller is then to take stacks and call save_stall().
    bool begins_stall(const ProcessTree& tree, Moment resumed_at, bool has_collector, Moment now);
    bool awaits_stacks() const { return state_ == State::awaiting_stacks; }
    void save_stall(const Evidence& evidence);
    /// Waits a moment for the file, and tells the user if it was not written.
    void save_last(const Evidence& evidence, bool cancelled);

  private:
    enum class State { no_stall, awaiting_stacks, stall_saved };

    void start_writer(const Evidence& evidence, Seconds timeout);
    void poll_writer();

    const AgentOptions& options_;
    /// Distinguishes this agent from the same task's in another run of a script, which has the same key.
    std::string agent_id_ = std::to_string(getpid()) + " " + std::to_string(monotonic_seconds());
    State state_ = State::no_stall;
    int stalls_saved_ = 0;
    std::unique_ptr<Child> writer_;
    bool stall_is_on_disk_ = false;
};

}  // namespace nccl_diag
