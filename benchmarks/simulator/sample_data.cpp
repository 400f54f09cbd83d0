#include "sample_data.h"
#include "stacks/places.h"

#include <fmt/core.h>

namespace nccl_diag::simulator {
namespace {

constexpr int rails = 8;

Frames main_frames(const std::string& wait, int line) {
    std::vector<Frame> frames;
    for (int depth = 0; depth < 40; ++depth) {
        const bool own = depth % 4 == 0;
        frames.push_back({.function = own ? "forward" : "_wrapped_call_impl",
                          .file = own ? fmt::format("/home/user/project/model/layers_{}.py", depth)
                                      : "/opt/venv/lib/python3.12/site-packages/torch/nn/modules/module.py",
                          .line = depth == 36 ? line : 100 + depth,
                          .python = true});
    }
    for (int depth = 0; depth < 19; ++depth) {
        frames.push_back({.function = fmt::format("c10::impl::wrap_kernel_functor_unboxed_{}::call", depth),
                          .module = "libtorch_cpu.so"});
    }
    frames.push_back({.function = wait, .module = "libtorch_cuda.so"});
    return frames;
}

}  // namespace

std::string node_of(int rank) {
    return fmt::format("gpu{:05}", rank / gpus_per_node);
}

std::string address_of(int rank) {
    const int node = rank / gpus_per_node;
    return fmt::format("10.1.{}.{}", node / 250, 1 + node % 250);
}

std::vector<Interface> interfaces_of(int rank) {
    std::vector<Interface> all{{"lo", "127.0.0.1", 8, true}, {"eth0", address_of(rank), 16}};
    for (int rail = 0; rail < rails; ++rail) {
        all.push_back(
            {fmt::format("ib{}", rail), fmt::format("10.2{}{}", rail, address_of(rank).substr(4)), 16});
    }
    return all;
}

std::map<std::string, std::string> environment() {
    return {{"CUDA_DEVICE_MAX_CONNECTIONS", "1"},
            {"CUDA_VISIBLE_DEVICES", "0,1,2,3,4,5,6,7"},
            {"NCCL_DEBUG", "INFO"},
            {"NCCL_DEBUG_SUBSYS", "INIT,BOOTSTRAP,ENV,NET"},
            {"NCCL_IB_HCA", "=mlx5_0,mlx5_1,mlx5_2,mlx5_3,mlx5_4,mlx5_5,mlx5_6,mlx5_7"},
            {"NCCL_IB_QPS_PER_CONNECTION", "4"},
            {"NCCL_IB_TIMEOUT", "22"},
            {"NCCL_SOCKET_IFNAME", "=eth0"},
            {"TORCH_NCCL_ASYNC_ERROR_HANDLING", "1"},
            {"TORCH_NCCL_DUMP_ON_TIMEOUT", "1"},
            {"TORCH_NCCL_TRACE_BUFFER_SIZE", "2000"}};
}

LogFacts log_of(int rank, InitStage stage, Moment began_at) {
    static const LogFacts complete = [] {
        LogFacts log{.version = "2.28.9+cuda13.0",
                     .interface = "eth0",
                     .network = "IB",
                     .links = {"NET/IB/GDRDMA", "P2P"},
                     .channels = 24,
                     .versions = {{"CUDA driver", "13.0"}, {"PyTorch", "2.11.0"}},
                     .init_seconds = {{"bootstrap", 1.5}, {"kernels", 0.3}, {"total", 3}}};
        for (int rail = 0; rail < rails; ++rail) {
            log.adapters.push_back(fmt::format("mlx5_{}:1/IB", rail));
        }
        return log;
    }();
    LogFacts log = complete;
    if (stage != InitStage::complete) log = {.version = log.version, .interface = log.interface};
    log.stage = stage;
    log.address = address_of(rank);
    log.gpus = {fmt::format("0000:{}b:00.0", 1 + rank % gpus_per_node)};
    for (int reached = 1; reached <= static_cast<int>(stage); ++reached) {
        log.stages.push_back({static_cast<InitStage>(reached), began_at + 0.001 * reached});
    }
    return log;
}

std::vector<std::string> log_tail(int rank) {
    std::vector<std::string> lines(20);
    for (int channel = 0; std::string & line : lines) {
        line = fmt::format("{}:4{}:4{} [{}] NCCL INFO Channel {:02}/0 : {} -> {} [send] via NET/IB/0/GDRDMA",
                           node_of(rank), rank, rank, rank % gpus_per_node, channel++, rank, rank + 1);
    }
    return lines;
}

std::vector<Connection> connections_of(int rank) {
    std::vector<Connection> all(32);
    for (int peer = 0; Connection & connection : all) {
        connection = {.local_address = address_of(rank),
                      .local_port = 40000 + peer,
                      .peer_address = address_of(peer * gpus_per_node),
                      .peer_port = 50000};
        ++peer;
    }
    return all;
}

std::vector<ThreadStack> threads_in(const std::string& wait, int line) {
    static std::map<std::pair<std::string, int>, Frames> known;
    static const Frames helper = {{.function = "start_thread", .module = "libc.so.6"},
                                  {.function = "ncclProxyService", .module = "libnccl.so.2"},
                                  {.function = "poll", .module = "libc.so.6"}};
    const auto [entry, fresh] = known.try_emplace({wait, line});
    if (fresh) entry->second = main_frames(wait, line);
    std::vector<ThreadStack> threads(20, {.name = "NCCL Service", .frames = helper});
    threads.front() = {.name = "python", .main = true, .frames = entry->second};
    threads.front().busy = known_wait(threads.front()) == KnownWait::cuda;
    return threads;
}

}  // namespace nccl_diag::simulator
