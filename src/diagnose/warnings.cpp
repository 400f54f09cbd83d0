#include "diagnose/warnings.h"

#include <array>

namespace nccl_diag {
namespace {

constexpr auto warning_meanings = [] {
    using enum Cause;
    using enum Certainty;
    using enum WarningMeaning::Seat;
    constexpr std::string_view shared = "several ranks use one GPU";
    constexpr std::string_view own_gpu =
        "Choose each rank's GPU by its local rank before the first collective, and ask for a GPU per task.";
    constexpr std::string_view no_interface = "NCCL found no network interface to use";
    constexpr std::string_view name_one =
        "Set NCCL_SOCKET_IFNAME to an interface that `ip -br address` shows as up on every node, or unset it.";
    constexpr std::string_view bad_list = "NCCL refused the value of NCCL_ALGO or NCCL_PROTO";
    constexpr std::string_view check_env = "Unset it, or run `nccl-diag env` for a value that works.";
    constexpr std::string_view no_network = "NCCL could not start the network that it was told to use";
    constexpr std::string_view check_net = "Check NCCL_NET, NCCL_NET_PLUGIN and NCCL_IB_HCA with `nccl-diag env`.";
    constexpr std::string_view no_shm = "NCCL could not get shared memory in /dev/shm";
    constexpr std::string_view more_shm =
        "Free or enlarge /dev/shm (--shm-size=1g in Docker, a memory-backed volume in Kubernetes).";
    constexpr std::string_view no_pin = "NCCL could not lock memory for RDMA";
    constexpr std::string_view more_pin =
        "Check `ulimit -l` inside the job. It should be unlimited: see LimitMEMLOCK for slurmd, "
        "PropagateResourceLimitsExcept=MEMLOCK, or Docker's --ulimit memlock=-1.";
    constexpr std::string_view old_driver = "the GPU driver is too old for this build of NCCL";
    constexpr std::string_view match_driver =
        "Load an NCCL built for the CUDA release that `nvidia-smi` shows, or update the driver.";
    constexpr std::string_view no_code = "this build of NCCL has no code for the GPU";
    constexpr std::string_view match_gpu = "Load an NCCL built for this GPU's architecture.";
    constexpr std::string_view same_library = "Load the same libnccl.so on every node.";
    constexpr std::string_view unlike_links = "InfiniBand and RoCE adapters were told to connect to each other";
    constexpr std::string_view one_kind = "Select adapters of one link type with NCCL_IB_HCA.";
    constexpr std::string_view no_memory = "Cannot allocate memory";

    return std::to_array<WarningMeaning>({
        {"Duplicate GPU detected", "", duplicate_gpu, proved, rank, shared, own_gpu},
        {"Multiple Ranks are using the same GPU", "", duplicate_gpu, proved, rank, shared, own_gpu},
        {"no socket interface found", "", wrong_interface, proved, node, no_interface, name_one},
        {"NET/Socket : no interface found", "", wrong_interface, proved, node, no_interface, name_one},
        {"No usable listening interface", "", wrong_interface, proved, node, no_interface, name_one},
        {"No IP interface found", "", wrong_interface, likely, node, no_interface, name_one},
        {"Unrecognized ", " token ", bad_env, proved, rank, bad_list, check_env},
        {"o algorithm/protocol available", "", bad_env, likely, rank,
         "NCCL_ALGO or NCCL_PROTO leaves no way to run a collective", check_env},
        {"Invalid NCCL_COMM_ID", "", bad_env, proved, rank, "NCCL refused the value of NCCL_COMM_ID", check_env},
        {"Error: network ", " not found", bad_env, likely, node, no_network, check_net},
        {"Failed to initialize any NET plugin", "", bad_env, likely, node, no_network, check_net},
        {"Invalid rank requested", "", init_mismatch, proved, rank,
         "NCCL init was passed a rank outside the communicator's size",
         "Take the rank and the world size from one source, such as RANK and WORLD_SIZE."},
        {"posix_fallocate", "No space", shm_exhausted, proved, node, no_shm, more_shm},
        {"shared memory", "No space", shm_exhausted, proved, node, no_shm, more_shm},
        {"failed to extend /dev/shm", "", shm_exhausted, proved, node, no_shm, more_shm},
        {"Error while creating shared memory", "", shm_exhausted, likely, node, no_shm, more_shm},
        {"ibv_reg_", no_memory, memlock_limit, likely, node, no_pin, more_pin},
        {"ibv_create_", no_memory, memlock_limit, likely, node, no_pin, more_pin},
        {"Unable to register memory", no_memory, memlock_limit, likely, node, no_pin, more_pin},
        // Before 2.12 these give no reason.
        {"Call to ibv_reg_mr failed$", "", memlock_limit, possible, node, no_pin, more_pin},
        {"Call to ibv_create_qp failed$", "", memlock_limit, possible, node, no_pin, more_pin},
        {"Call to ibv_create_cq failed$", "", memlock_limit, possible, node, no_pin, more_pin},
        {"driver version is insufficient", "", version_mismatch, proved, node, old_driver, match_driver},
        {"unsupported toolchain", "", version_mismatch, proved, node, old_driver, match_driver},
        {"requires a newer CUDA driver", "", version_mismatch, likely, node, old_driver, match_driver},
        {"ersion mismatch", "nvml", version_mismatch, proved, node,
         "the GPU driver's library and kernel module differ in version", "Reload the driver, or reboot the node."},
        {"no kernel image is available", "", version_mismatch, likely, node, no_code, match_gpu},
        {"invalid device function", "", version_mismatch, likely, node, no_code, match_gpu},
        {"This application was compiled with NCCL version", "", version_mismatch, proved, node,
         "the program was built for another release of NCCL", "Load the NCCL that it was built with."},
        {"Mismatched NCCL version", "", version_mismatch, proved, between_ranks,
         "ranks run different releases of NCCL", same_library},
        {"incompatible devices", "Attempted to connect", transport_mismatch, proved, between_ranks, unlike_links, one_kind},
        {"device is incompatible with the local", "", transport_mismatch, proved, between_ranks, unlike_links, one_kind},
        {"connect net devices with different link_layer", "", transport_mismatch, proved, between_ranks, unlike_links, one_kind},
        {"mixed local Net device counts", "", transport_mismatch, likely, between_ranks,
         "nodes have different numbers of working adapters", "Compare `ibstat` across the nodes."},
        {"socketFinalizeAccept", "wrong type", transport_mismatch, likely, between_ranks,
         "ranks chose different networks, which cannot connect to each other",
         "Compare the `Using network` lines of NCCL_DEBUG=INFO across the nodes."},
        {"is neither AF_INET", "", wrong_interface, possible, between_ranks,
         "NCCL was given no valid address, as when the first rank finds no interface", name_one},
    });
}();

/// A final '$' stands for the end of the text.
bool holds_words(std::string_view text, std::string_view words) {
    if (words.ends_with('$')) return text.ends_with(words.substr(0, words.size() - 1));
    return text.find(words) != std::string_view::npos;
}

}  // namespace

const WarningMeaning* meaning_of_warning(std::string_view text) {
    for (const WarningMeaning& meaning : warning_meanings) {
        if (holds_words(text, meaning.words) && holds_words(text, meaning.more_words)) return &meaning;
    }
    return nullptr;
}

}  // namespace nccl_diag
