#include "spank_plugin/slurm_queries.h"

#include <dlfcn.h>
#include <slurm/slurm.h>

#include <memory>

#include "slurm/hostlist.h"

namespace nccl_diag {

std::span<char*> job_command(spank_t spank) {
    int count = 0;
    char** words = nullptr;
    const bool known =
        spank_get_item(spank, S_JOB_ARGV, &count, &words) == ESPANK_SUCCESS && words != nullptr;
    return known ? std::span(words, count) : std::span<char*>();
}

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

std::optional<bool> srun_option_is_set(const char* name) {
    const auto is_set =
        reinterpret_cast<bool (*)(void*, const char*)>(dlsym(RTLD_DEFAULT, "slurm_option_isset"));
    void* options = dlsym(RTLD_DEFAULT, "opt");
    if (is_set == nullptr || options == nullptr) return std::nullopt;
    return is_set(options, name);
}

SocketAddress srun_listen_address() {
    const auto set_up =
        reinterpret_cast<void (*)(SocketAddress*, std::uint16_t)>(dlsym(RTLD_DEFAULT, "slurm_setup_addr"));
    SocketAddress address{};
    if (set_up != nullptr) set_up(&address, 0);
    if (address.ss_family == AF_UNSPEC) throw std::runtime_error("cannot tell where srun listens");
    return address;
}

}  // namespace nccl_diag
