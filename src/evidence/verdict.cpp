#include "evidence/verdict.h"

#include <array>

namespace nccl_diag {

std::string_view id_of(Cause cause) {
    constexpr std::array ids{
        "healthy",          "unknown",       "rank-missing",  "rank-behind",         "rank-frozen",
        "rank-died",        "straggler",     "node-lost",     "collective-mismatch", "init-mismatch",
        "deadlock",         "duplicate-gpu", "bad-env",       "wrong-interface",     "transport-mismatch",
        "version-mismatch", "shm-exhausted", "memlock-limit", "network-unreachable", "rdma-error",
        "gpu-error",        "p2p-stall",     "init-stall",    "collective-stall"};
    static_assert(ids.size() == static_cast<std::size_t>(Cause::collective_stall) + 1);
    return ids.at(static_cast<std::size_t>(cause));
}

std::string_view id_of(Certainty certainty) {
    constexpr std::array ids{"proved", "likely", "possible"};
    return ids.at(static_cast<std::size_t>(certainty));
}

}  // namespace nccl_diag
