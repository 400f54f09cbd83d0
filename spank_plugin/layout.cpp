#include "spank_plugin/layout.h"

#include <slurm/slurm.h>

#include <memory>

#include "slurm/hostlist.h"

namespace nccl_diag {

bool is_ordinary_step(spank_t spank) {
    return spank_item_of(spank, S_JOB_STEPID) <= SLURM_MAX_NORMAL_STEP_ID;
}

std::vector<std::string> ask_task_nodes(std::uint32_t job, std::uint32_t step) {
    slurm_step_id_t id{};
    id.job_id = job;
    id.step_id = step;
    id.step_het_comp = NO_VAL;
    const std::unique_ptr<slurm_step_layout_t, void (*)(slurm_step_layout_t*)> layout(
        slurm_job_step_layout_get(&id), slurm_job_step_layout_free);
    if (!layout || layout->node_list == nullptr) return {};
    const auto nodes = expand_hostlist(layout->node_list);
    if (nodes.size() != layout->node_cnt) return {};

    std::vector<std::string> task_nodes(layout->task_cnt);
    for (std::size_t node = 0; node < nodes.size(); ++node) {
        for (std::size_t task = 0; task < layout->tasks[node]; ++task) {
            task_nodes.at(layout->tids[node][task]) = nodes[node];
        }
    }
    return task_nodes;
}

}  // namespace nccl_diag
