// The public calls that make communicators.
#include <sys/random.h>

#include <algorithm>
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <cstring>

#include "nccl/bootstrap.h"
#include "nccl/faults.h"
#include "nccl/group.h"
#include "nccl/init_log.h"
#include "nccl/profiler.h"
#include "nccl/release.h"
#include "nccl/setup.h"

using namespace standin;

namespace {

constexpr uint64_t fixed_magic = 0x0280028002800280;

std::shared_ptr<ncclComm> make_communicator(const ncclConfig_t* config, bool blocking) {
    if (config != nullptr && config->magic != 0xcafebeef) {
        fail(ncclInvalidArgument, "init.cc:1826",
             "ncclConfig_t argument not initialized via NCCL_CONFIG_INITIALIZER");
    }
    auto comm = std::make_shared<ncclComm>();
    if (config != nullptr) {
        blocking = config->blocking != 0;
        const bool has_name = config->size > offsetof(ncclConfig_t, commName) && config->commName != nullptr;
        if (has_name) comm->name = config->commName;
    }
    comm->blocking = integer_setting("NCCL_COMM_BLOCKING", blocking ? 1 : 0) != 0;
    return comm->self = comm;
}

// Tests run many ranks on one machine, so sharing a GPU is an error only where their number was given.
void refuse_shared_gpu(const ncclComm& comm) {
    if (setting("STANDIN_GPUS") == nullptr) return;
    for (int rank = 0; rank < comm.size; ++rank) {
        const Peer& peer = comm.peers[rank];
        if (rank == comm.rank || peer.host != comm.peers[comm.rank].host || peer.device != comm.device)
            continue;
        fail(ncclInvalidUsage, "init.cc:904",
             "Duplicate GPU detected : rank %d and rank %d both on CUDA device %lx", comm.rank, rank,
             comm.bus_id());
    }
}

/// The hash that 2.18 logs, which is not the communicator's.
uint64_t old_logged_id(const ncclUniqueId& id) {
    uint64_t hash = 0xdeadbeef;
    for (const char byte : id.internal) {
        hash = (hash ^ hash >> 32) * 0x8db3db47fa2994ad + byte;
    }
    return hash;
}

std::vector<int> split_members(ncclComm& parent, int color, int key) {
    struct Choice {
        int color, key;
    };
    std::vector<Choice> choices(parent.size);
    choices[parent.rank] = {color, key};
    bootstrapAllGather(parent, choices.data(), sizeof(Choice));
    std::vector<int> members;
    for (int rank = 0; rank < parent.size; ++rank) {
        if (choices[rank].color == color) members.push_back(rank);
    }
    std::ranges::stable_sort(members, {}, [&](int rank) { return choices[rank].key; });
    return members;
}

struct Origin {
    const char* call;
    std::string text;
    /// NCCL leaves out the space before the dash for a child.
    const char* start;
};

}  // namespace

[[gnu::noinline]] static void ncclCommInitRankFunc(ncclComm& comm, const Origin& origin,
                                                   const std::function<void()>& rendezvous) {
    const auto start = std::chrono::steady_clock::now();
    check_network();
    log_network();
    if (!release_imitated.old) log_init(comm, origin.call, origin.text, origin.start);
    rendezvous();
    if (release_imitated.old) log_init(comm, origin.call, origin.text, origin.start);
    refuse_shared_gpu(comm);
    check_setup(comm);
    inject_init_fault(comm);
    log_topology(comm);
    profiler::attach(comm);
    for (auto* links : {&comm.ring.to, &comm.ring.from, &comm.p2p.to, &comm.p2p.from}) {
        links->resize(comm.size);
    }
    if (release_imitated.old || integer_setting("NCCL_RUNTIME_CONNECT", 1) == 0) connect_ring(comm);
    log_channels(comm);
    log_init(comm, origin.call, origin.text, " - Init COMPLETE");
    if (release_imitated.old) return;
    const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    info(subsystem::init,
         "Init timings - %s: rank %d nranks %d total %.2f (kernels 0.00, alloc 0.00, bootstrap %.2f, "
         "allgathers 0.00, topo 0.00, graphs 0.00, connections 0.00, rest 0.00)",
         origin.call, comm.rank, comm.size, seconds, seconds);
}

static void queue_init(const char* call, ncclComm_t* out, int size, int rank,
                       const std::vector<ncclUniqueId>& ids, const ncclConfig_t* config) {
    log_library(rank);
    if (rank < 0 || rank >= size)
        fail(ncclInvalidArgument, "init.cc:1985", "Invalid rank requested : %d/%d", rank, size);
    if (ids.empty() || std::ssize(ids) > size) {
        fail(ncclInvalidArgument, "init.cc:1964", "improper usage of ncclCommInitRank: nId = %zu, nranks=%d",
             ids.size(), size);
    }
    const auto comm = make_communicator(config, true);
    comm->rank = rank;
    comm->size = size;
    comm->hash = hash_of({bytes_of(ids[0])});
    if (rank == 0 && setting("NCCL_COMM_ID") != nullptr) start_root(root_of(ids[0]));
    char text[32];
    snprintf(text, sizeof text, "commId 0x%" PRIx64,
             release_imitated.old ? old_logged_id(ids[0]) : comm->hash);
    // The handle is out early, so that another thread can abort the init.
    *out = comm.get();
    add_job(*comm, [comm, ids, origin = Origin{call, text, " - Init START"}] {
        ncclCommInitRankFunc(*comm, origin, [&] { bootstrapInit(*comm, ids); });
    });
}

/// `find_members` gives the parent's ranks in the child's order. It may block, and so runs in the job.
static void queue_child(const char* call, ncclComm& parent, int split_count, int color, int key,
                        ncclComm_t* out, const ncclConfig_t* config,
                        const std::function<std::vector<int>()>& find_members) {
    *out = nullptr;
    const auto comm = color == NCCL_SPLIT_NOCOLOR ? nullptr : make_communicator(config, parent.blocking);
    add_job(parent, [=, &parent] {
        const std::vector<int> members = find_members();
        if (!comm) return;
        comm->device = parent.device;
        comm->size = static_cast<int>(members.size());
        comm->rank = static_cast<int>(std::ranges::find(members, parent.rank) - members.begin());
        comm->hash = hash_of({bytes_of(parent.hash), bytes_of(split_count), bytes_of(color)});
        char text[96];
        snprintf(text, sizeof text, "parent %p splitCount %d color %d key %d", static_cast<void*>(&parent),
                 split_count, color, key);
        ncclCommInitRankFunc(*comm, {call, text, "- Init START"},
                             [&] { bootstrapSplit(*comm, parent, members); });
        __atomic_store_n(out, comm.get(), __ATOMIC_RELEASE);
    });
}

NCCL_CALL(ncclGetUniqueId, ncclUniqueId* id) {
    return result_of([&] {
        RootHandle handle{fixed_magic, chosen_interface().address};
        if (const char* address = setting("NCCL_COMM_ID")) {
            info(subsystem::env, "NCCL_COMM_ID set by environment to %s", address);
            handle.address = parse_address(address);
        } else {
            if (getrandom(&handle.magic, sizeof handle.magic, 0) < 0) throw Failure{ncclSystemError};
            handle.address = start_root(handle);
        }
        *id = {};
        memcpy(id->internal, &handle, sizeof handle.magic + handle.address.size());
    });
}

NCCL_CALL(ncclCommInitRank, ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
    return in_group([&] { queue_init("ncclCommInitRank", comm, size, rank, {id}, nullptr); });
}

NCCL_CALL(ncclCommInitRankConfig, ncclComm_t* comm, int size, ncclUniqueId id, int rank,
          ncclConfig_t* config) {
    return in_group([&] { queue_init("ncclCommInitRankConfig", comm, size, rank, {id}, config); });
}

NCCL_CALL(ncclCommInitRankScalable, ncclComm_t* comm, int size, int rank, int id_count, ncclUniqueId* ids,
          ncclConfig_t* config) {
    return in_group([&] {
        queue_init("ncclCommInitRankScalable", comm, size, rank, {ids, ids + std::max(id_count, 0)}, config);
    });
}

NCCL_CALL(ncclCommInitAll, ncclComm_t* comms, int count, const int* devices) {
    const int own_device = current_device();
    const ncclResult_t result = in_group([&] {
        ncclUniqueId id;
        if (const ncclResult_t error = ncclGetUniqueId(&id)) throw Failure{error};
        for (int rank = 0; rank < count; ++rank) {
            const int device = devices != nullptr ? devices[rank] : rank;
            if (device < 0 || device >= device_count()) {
                fail(ncclInvalidArgument, "init.cc:2100", "Invalid device %d (totalnDev=%d)", device,
                     device_count());
            }
            current_device() = device;
            queue_init("ncclCommInitAll", &comms[rank], count, rank, {id}, nullptr);
        }
    });
    current_device() = own_device;
    return result;
}

NCCL_CALL(ncclCommSplit, ncclComm_t parent, int color, int key, ncclComm_t* comm, ncclConfig_t* config) {
    return in_group([&] {
        const int split_count = ++ready(parent, "ncclCommSplit").split_count;
        queue_child("ncclCommSplit", *parent, split_count, color, key, comm, config,
                    [=] { return split_members(*parent, color, key); });
    });
}

NCCL_CALL(ncclCommShrink, ncclComm_t parent, int* excluded, int excluded_count, ncclComm_t* comm,
          ncclConfig_t* config, int flags) {
    return in_group([&] {
        checked(parent, "ncclCommShrink");
        if ((flags & NCCL_SHRINK_ABORT) != 0) interrupt_kernels(*parent);
        std::vector<int> members;
        for (int rank = 0; rank < parent->size; ++rank) {
            if (std::count(excluded, excluded + std::max(excluded_count, 0), rank) == 0)
                members.push_back(rank);
        }
        if (excluded_count <= 0 || std::ranges::count(members, parent->rank) == 0)
            throw Failure{ncclInvalidArgument};
        queue_child("ncclCommShrink", *parent, 0, 0, parent->rank, comm, config,
                    [members] { return members; });
    });
}
