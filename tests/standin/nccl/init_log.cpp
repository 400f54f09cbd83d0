#include "nccl/init_log.h"

#include <cstdio>
#include <set>

#include "nccl/faults.h"
#include "nccl/release.h"

namespace standin {
namespace {

void log_network_devices(bool infiniband) {
    const std::string interface = chosen_interface().name + ":" + chosen_interface().address.text();
    if (infiniband) {
        info(subsystem::init | subsystem::net, "NET/IB : Using [0]mlx5_0:1/IB [RO]; OOB %s",
             interface.c_str());
    } else {
        info(subsystem::init | subsystem::net, "NET/IB : No device found.");
        info(subsystem::init | subsystem::net, "NET/Socket : Using [0]%s", interface.c_str());
    }
}

}  // namespace

void log_library(int rank) {
    static std::once_flag first, version;
    std::call_once(first, [&] {
        if (rank == 0) fputs("This is the CPU stand-in for NCCL and CUDA: no GPU is used.\n", stderr);
        if (!release_imitated.old) info(subsystem::init, "cudaDriverVersion %d", CUDART_VERSION);
    });
    chosen_interface();
    const bool every_rank = log_level() > Level::warn && !release_imitated.old;
    if (every_rank || (log_level() != Level::none && rank == 0)) std::call_once(version, show_version);
}

void log_network() {
    static std::once_flag devices;
    const bool infiniband = claimed_transport() == Transport::infiniband;
    std::call_once(devices, log_network_devices, infiniband);
    const char* network = infiniband ? "IB" : "Socket";
    if (!release_imitated.old)
        info(subsystem::init | subsystem::net, "Assigned NET plugin %s to comm", network);
    info(subsystem::init, "Using network %s", network);
}

void log_init(const ncclComm& comm, const char* call, const std::string& origin, const char* event) {
    const std::string prefix = release_imitated.old ? "" : std::string(call) + " ";
    info(subsystem::init, "%scomm %p rank %d nranks %d cudaDev %d nvmlDev %d busId %lx %s%s", prefix.c_str(),
         static_cast<const void*>(&comm), comm.rank, comm.size, comm.device, comm.device, comm.bus_id(),
         origin.c_str(), event);
}

void log_topology(const ncclComm& comm) {
    std::set<uint64_t> hosts;
    std::string ring;
    int local_ranks = 0, local_rank = 0;
    for (int rank = 0; rank < comm.size; ++rank) {
        hosts.insert(comm.peers[rank].host);
        ring.append(" ").append(std::to_string(rank));
        if (rank == comm.rank) local_rank = local_ranks;
        if (comm.peers[rank].host == comm.peers[comm.rank].host) ++local_ranks;
    }
    if (!release_imitated.old) {
        info(subsystem::init, "comm %p rank %d nRanks %d nNodes %zu localRanks %d localRank %d MNNVL 0",
             static_cast<const void*>(&comm), comm.rank, comm.size, hosts.size(), local_ranks, local_rank);
    }
    for (int channel = 0; comm.rank == 0 && channel < channel_count; ++channel) {
        info(subsystem::init, "Channel %02d/%02d :%s", channel, channel_count, ring.c_str());
    }
    const int child = comm.next() == 0 ? -1 : comm.next();
    info(subsystem::init, "Trees [0] %d/-1/-1->%d->%d [1] %d/-1/-1->%d->%d", child, comm.rank, comm.rank - 1,
         child, comm.rank, comm.rank - 1);
    info(subsystem::init, "P2P Chunksize set to 131072");
}

void log_channels(const ncclComm& comm) {
    if (release_imitated.old && comm.size > 1) info(subsystem::init, "Connected all trees");
    info(subsystem::init, "2 coll channels, %s0 nvls channels, 2 p2p channels, 2 p2p channels per peer",
         release_imitated.old ? "" : "2 collnet channels, ");
}

}  // namespace standin
