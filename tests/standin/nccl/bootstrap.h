// The rendezvous. Functions that a hung rank's stack shows have NCCL's names, outside our namespace.
#pragma once

#include "nccl/communicator.h"

namespace standin {

/// The start of an ncclUniqueId.
struct RootHandle {
    uint64_t magic;
    Address address;
};

RootHandle root_of(const ncclUniqueId& id);

/// What a rank tells a root: that it has come, or only where its previous rank finds it.
struct CheckIn {
    int rank, size, root, root_count;
    Address address;
};

/// The first rank that root number `root` serves. Each serves a run of ranks.
int first_rank_of_root(int root, int size, int root_count);

/// Starts the thread that tells each rank where its next rank is. Returns the address with its port.
Address start_root(const RootHandle& handle);

/// NCCL's hash of these runs of bytes.
uint64_t hash_of(std::initializer_list<std::string_view> parts);

template <class T>
std::string_view bytes_of(const T& value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
}

}  // namespace standin

void bootstrapInit(ncclComm& comm, const std::vector<ncclUniqueId>& ids);
/// `members` are the parent's ranks of the child's ranks.
void bootstrapSplit(ncclComm& comm, ncclComm& parent, const std::vector<int>& members);
/// `items` holds `size` bytes for each rank, of which the caller has filled in its own.
void bootstrapAllGather(ncclComm& comm, void* items, size_t size);
