#pragma once

#include <slurm/spank.h>

#include <optional>
#include <string>
#include <vector>

#include "launcher/agent.h"
#include "launcher/exit_links.h"
#include "spank_plugin/container.h"

namespace nccl_diag {

/// The plugin inside slurmstepd. What the user sent is parsed only in start_task, which has given up root for
/// good. The earlier callbacks read no more of it than numbers, and a copy of the key.
class NodeSide {
  public:
    /// Called in slurm_spank_init, after which Slurm removes the variable that holds the step's key.
    void take_key(spank_t spank);

    /// With `contain_spank`, the later callbacks before the fork share slurmstepd's memory and not its
    /// descriptors: one opened there would be a number that means something else to Slurm.
    void open_descriptors(spank_t spank);

    /// Before the tasks are forked.
    void prepare(spank_t spank, const std::string& site_path);

    /// In each forked task, just before it is executed.
    void start_task(spank_t spank, const Installation& installation);

    void task_forked(spank_t spank);
    void task_exited(spank_t spank);

    /// After Slurm has killed whatever was left of the step.
    void clean_up(spank_t spank);

  private:
    TaskLaunch describe_task(spank_t spank, const Variables& variables) const;

    bool asked_ = false;
    bool enabled_ = true;  ///< By this node's site file, which may differ from srun's.
    bool wanted_ = false;
    Descriptor root_;
    std::optional<Host> host_;  ///< If Pyxis takes the tasks into a container.
    std::optional<ExitLinks> exit_links_;
    std::string key_;
    std::vector<TaskFiles> files_;  ///< By local task id.
};

}  // namespace nccl_diag
