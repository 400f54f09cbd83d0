#include "nccl/bootstrap.h"

#include <unistd.h>

#include <chrono>
#include <cstring>

#include "nccl/faults.h"
#include "nccl/release.h"

using namespace standin;
using Purpose = Greeting::Purpose;

RootHandle standin::root_of(const ncclUniqueId& id) {
    RootHandle handle{};
    memcpy(&handle, id.internal, sizeof handle);
    return handle;
}

uint64_t standin::hash_of(std::initializer_list<std::string_view> parts) {
    uint64_t a = 1, b = 1;
    for (const std::string_view part : parts) {
        a ^= part.size();
        for (size_t offset = 0; offset < part.size(); offset += sizeof(uint64_t)) {
            uint64_t word = 0;
            part.copy(reinterpret_cast<char*>(&word), sizeof word, offset);
            a += b;
            b ^= a;
            a = (a ^ a >> 31) * 0x9de62bbc8cef3ce3 + word;
            b = (b ^ b >> 32) * 0x485cd6311b599e79;
        }
    }
    a = (a ^ a >> 31) * 0xbac3bd562846de6b + b;
    return (a ^ a >> 32) * 0x995a187a14e7b445;
}

static uint64_t host_hash() {
    if (const char* id = setting("NCCL_HOSTID")) return hash_of({id});
    char name[256] = {};
    gethostname(name, sizeof name - 1);
    return hash_of({name});
}

[[gnu::noinline]] static Socket ncclSocketAccept(ncclComm& comm, const Greeting& greeting) {
    for (const NetworkWait wait = comm.network_wait();; wait.pause()) {
        if (auto socket = comm.listener->take(greeting)) return std::move(*socket);
    }
}

[[gnu::noinline]] static void socketRingConnect(ncclComm& comm, const Address& next) {
    const Greeting greeting{comm.magic, Purpose::bootstrap_ring};
    comm.bootstrap_next = Socket::connect(next, greeting, comm.network_wait());
    comm.bootstrap_previous = ncclSocketAccept(comm, greeting);
}

[[gnu::noinline]] static void ringAllInfo(ncclComm& comm) {
    comm.peers.resize(comm.size);
    comm.peers[comm.rank] = {comm.listener->address(), host_hash(), comm.device, release_imitated.version,
                             claimed_transport() == Transport::infiniband};
    bootstrapAllGather(comm, comm.peers.data(), sizeof(Peer));
}

[[gnu::noinline]] static void sendToRoot(ncclComm& comm, const std::vector<ncclUniqueId>& ids, int root,
                                         int rank) {
    const RootHandle handle = root_of(ids[root]);
    const CheckIn check_in{rank, comm.size, root, static_cast<int>(ids.size()), comm.listener->address()};
    Socket::connect(handle.address, {handle.magic, Purpose::check_in}, comm.network_wait())
        .send(&check_in, sizeof check_in, comm.network_wait());
}

// There is no RAS, but its line shows that a rank has found both its neighbours.
static void log_neighbours_found() {
    static std::atomic<bool> logged = false;
    if (release_imitated.old || integer_setting("NCCL_RAS_ENABLE", 1) != 1 || logged.exchange(true)) return;
    info(subsystem::init, "RAS client listening socket at 127.0.0.1<28028>");
}

void bootstrapAllGather(ncclComm& comm, void* items, size_t size) {
    const auto item = [&](int back) {
        return static_cast<char*>(items) + (comm.rank + comm.size - back) % comm.size * size;
    };
    for (int step = 0; step < comm.size - 1; ++step) {
        comm.bootstrap_next.send(item(step), size, comm.network_wait());
        comm.bootstrap_previous.receive(item(step + 1), size, comm.network_wait());
    }
}

void bootstrapInit(ncclComm& comm, const std::vector<ncclUniqueId>& ids) {
    const auto start = std::chrono::steady_clock::now();
    const auto elapsed = [&] {
        return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    };
    comm.magic = root_of(ids[0]).magic;
    comm.listener = std::make_unique<Listener>(chosen_interface().address);

    const int root_count = static_cast<int>(ids.size());
    int root = 0;
    while (comm.rank >= first_rank_of_root(root + 1, comm.size, root_count)) {
        ++root;
    }
    sendToRoot(comm, ids, root, comm.rank);
    if (root_count > 1 && comm.rank == first_rank_of_root(root, comm.size, root_count)) {
        sendToRoot(comm, ids, (root + root_count - 1) % root_count, comm.previous() + 1);
    }
    const double sent = elapsed();

    Address next{};
    ncclSocketAccept(comm, {root_of(ids[root]).magic, Purpose::root_reply})
        .receive(&next, sizeof next, comm.network_wait());
    const double received = elapsed();
    socketRingConnect(comm, next);
    log_neighbours_found();
    ringAllInfo(comm);
    if (release_imitated.old) return;
    info(subsystem::bootstrap, "Bootstrap timings total %f (create %f, send %f, recv %f, ring %f, delay %f)",
         elapsed(), 0.0, sent, received - sent, elapsed() - received, 0.0);
}

void bootstrapSplit(ncclComm& comm, ncclComm& parent, const std::vector<int>& members) {
    comm.magic = comm.hash;
    comm.listener = std::make_unique<Listener>(chosen_interface().address);
    const Address& previous = parent.peers[members[comm.previous()]].address;
    Socket::connect(previous, {comm.magic, Purpose::child_address, parent.rank}, parent.network_wait())
        .send(&comm.listener->address(), sizeof(Address), parent.network_wait());
    Address next{};
    ncclSocketAccept(parent, {comm.magic, Purpose::child_address, members[comm.next()]})
        .receive(&next, sizeof next, parent.network_wait());
    socketRingConnect(comm, next);
    ringAllInfo(comm);
}
