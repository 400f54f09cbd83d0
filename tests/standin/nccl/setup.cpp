#include "nccl/setup.h"

#include <strings.h>
#include <sys/resource.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <sstream>

#include "nccl/faults.h"
#include "nccl/release.h"

namespace standin {
namespace {

constexpr long proxy_pool_bytes = 34210180;
constexpr rlim_t buffer_bytes = 4 << 20;

bool claims_infiniband() {
    return claimed_transport() == Transport::infiniband;
}

/// Only a plain list is understood.
void check_algorithms() {
    const char* list = setting("NCCL_ALGO");
    if (list == nullptr || release_imitated.old ||
        std::string_view(list).find_first_of(":;^") != std::string::npos)
        return;
    constexpr std::array known{"Tree", "Ring", "CollNetDirect", "CollNetChain", "NVLS", "NVLSTree", "PAT"};
    std::istringstream words(list);
    for (std::string word; std::getline(words, word, ',');) {
        if (std::ranges::any_of(known, [&](auto each) { return strcasecmp(each, word.c_str()) == 0; }))
            continue;
        fail(ncclInvalidUsage, "graph/tuning.cc:103", "Unrecognized element token \"%s\" when parsing \"%s\"",
             word.c_str(), list);
    }
}

}  // namespace

void check_network() {
    const char* wanted = setting("NCCL_NET");
    if (wanted == nullptr || strcasecmp(wanted, claims_infiniband() ? "IB" : "Socket") == 0) return;
    if (release_imitated.old) fail(ncclInvalidUsage, "net.cc:273", "Error: network %s not found.", wanted);
    fail(ncclInvalidUsage, "plugin/net.cc:379", "Failed to initialize any NET plugin");
}

void check_setup(const ncclComm& comm) {
    for (int rank = 0; rank < comm.size && !release_imitated.old; ++rank) {
        if (comm.peers[rank].version == release_imitated.version) continue;
        fail(ncclInvalidUsage, "init.cc:893",
             "Mismatched NCCL version detected : rank %d version %d rank %d version %d", rank,
             comm.peers[rank].version, comm.rank, release_imitated.version);
    }
    if (comm.size == 1) return;
    check_algorithms();
    struct statvfs space {};
    if (statvfs("/dev/shm", &space) == 0 && space.f_blocks > 0 &&
        space.f_bavail * space.f_frsize < proxy_pool_bytes) {
        fail(ncclSystemError, "misc/shmutils.cc:132",
             "Error while creating shared memory segment /dev/shm/nccl-Xq3ZtA (size %ld), error: No space "
             "left on "
             "device (28)",
             proxy_pool_bytes);
    }
}

void check_link(const ncclComm& comm, int peer) {
    if (comm.peers[peer].infiniband != claims_infiniband()) {
        fail(ncclInternalError, "misc/socket.cc:545", "socketFinalizeAccept: wrong type %d != %d",
             claims_infiniband() ? 3 : 4, claims_infiniband() ? 4 : 3);
    }
    if (rlimit limit{}; setting("STANDIN_NET") != nullptr && claims_infiniband() &&
                        getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur < buffer_bytes) {
        fail(ncclSystemError, "misc/ibvwrap.cc:215",
             "Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory");
    }
}

}  // namespace standin
