#include "launcher/ranks.h"

#include <algorithm>

namespace nccl_diag {
namespace {

/// Programs use LOCAL_RANK as a device number, and --gpus-per-task shows each task only its own GPUs.
unsigned local_device(unsigned local_rank, const Variables& user) {
    for (const char* name : {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"}) {
        const std::string devices = variable_text(user, name);
        if (!devices.empty()) return local_rank % (std::count(devices.begin(), devices.end(), ',') + 1);
    }
    return local_rank;
}

}  // namespace

unsigned master_port_of(unsigned job, unsigned step) {
    // Below the ports of NCCL's RAS (28028), of torchrun (29400, 29500) and of outgoing connections.
    constexpr unsigned first = 20000;
    constexpr unsigned count = 8000;
    constexpr unsigned steps_apart = 97;
    return first + (job % count * steps_apart + step % count) % count;
}

bool starts_ranks(const std::string& program) {
    constexpr std::string_view names[] = {"srun",    "mpirun",          "mpiexec",
                                          "orterun", "orted",           "prterun",
                                          "prted",   "hydra_pmi_proxy", "hydra_bstrap_proxy"};
    const std::string name = program.substr(program.rfind('/') + 1);
    return std::ranges::count(names, name.substr(0, name.find('.'))) != 0 && !name.ends_with(".sh");
}

Variables rank_variables(const RankPlace& place, bool torch, const Variables& user) {
    Variables facts{{"RANK", std::to_string(place.rank)},
                    {"WORLD_SIZE", std::to_string(place.world_size)},
                    {"LOCAL_RANK", std::to_string(place.local_rank)},
                    {"LOCAL_WORLD_SIZE", std::to_string(place.local_world_size)},
                    {"NODE_RANK", std::to_string(place.node_rank)},
                    {"MASTER_ADDR", place.master_address},
                    {"MASTER_PORT", std::to_string(place.master_port)}};
    Variables added;
    for (auto& [name, value] : facts) {
        const std::string own_name = "NCCL_DIAG_" + name;
        if (user.contains(own_name)) value = user.at(own_name);
        added[own_name] = value;
    }
    if (torch) {
        facts["LOCAL_RANK"] = std::to_string(local_device(place.local_rank, user));
        facts["GROUP_RANK"] = facts["NODE_RANK"];
        added.merge(facts);
    }
    std::erase_if(added, [&](const auto& variable) {
        return user.contains(variable.first) || variable.second.empty();
    });
    return added;
}

}  // namespace nccl_diag
