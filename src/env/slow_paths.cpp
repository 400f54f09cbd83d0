#include <algorithm>

#include "env/name_list.h"
#include "env/review.h"

namespace nccl_diag::env {

Findings find_slow_paths(const LogFacts& log, const Environment& environment, const HostFacts& host) {
    const Job job;
    Review review(environment, job, &host);
    const auto linked = [&](std::string_view part) {
        return std::ranges::any_of(log.links, [&](const std::string& link) { return has(link, part); });
    };
    // Those that libibverbs cannot open count too: that is the usual reason for sockets.
    auto ports = host.rdma_ports.value_or(std::vector<RdmaPort>{});
    std::erase_if(ports, [](const RdmaPort& port) { return !port.active || port.link == LinkLayer::other; });
    const std::string fast = !ports.empty()                ? name_of(ports.front())
                             : host.efa_adapters > 0       ? "EFA"
                             : host.slingshot_adapters > 0 ? "Slingshot"
                                                           : "";
    if (linked("NET/Socket") && !fast.empty() && !review.verbs_disabled())
        review.warn("", fmt::format("NCCL sends data over TCP, although this node has {}", fast),
                    ports.empty()
                        ? "add the folder of aws-ofi-nccl's libnccl-net.so to LD_LIBRARY_PATH"
                        : "check NCCL_IB_HCA, and that libibverbs is installed where the program runs");
    if (linked("NET/") && !linked("NET/Socket") && !linked("GDRDMA") && !fast.empty() &&
        !review.is_set("NCCL_NET_GDR_LEVEL"))
        review.warn("",
                    "NCCL does not use GPUDirect RDMA, so data between nodes is copied through host memory",
                    host.gpudirect ? "use the adapter nearest to each GPU, or export NCCL_NET_GDR_LEVEL=PHB"
                                   : "modprobe nvidia_peermem");
    if (linked("SHM") && !linked("P2P") && host.nvlink == true && !review.is_on("NCCL_P2P_DISABLE") &&
        !review.is_set("NCCL_P2P_LEVEL"))
        review.warn("", "GPUs of this node exchange data through host memory, although they have NVLink",
                    "let every task see all of its node's GPUs: --gpus-per-node, not --gpus-per-task");
    return review.findings();
}

}  // namespace nccl_diag::env
