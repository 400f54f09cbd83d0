#include <algorithm>
#include <set>

#include "nccl/faults.h"
#include "nccl/release.h"
#include "nccl/setup.h"
#include "nccl/task.h"

using namespace standin;

static void log_connection(const ncclComm& comm, int from, int to, bool p2p) {
    const Transport transport = claimed_transport();
    const bool sending = from == comm.rank;
    if (transport == Transport::p2p && !sending) return;
    std::string route = "via P2P/CUMEM";
    if (transport != Transport::p2p) {
        route = std::string(sending ? "[send]" : "[receive]") +
                (transport == Transport::infiniband ? " via NET/IB/0/GDRDMA" : " via NET/Socket/0") +
                (p2p ? "/Shared" : "");
    }
    for (int channel = 0; channel < channel_count; ++channel) {
        info(subsystem::init | subsystem::net, "Channel %02d/%d : %d[%d] -> %d[%d] %s", channel, p2p ? 1 : 0,
             from, comm.peers[from].device, to, comm.peers[to].device, route.c_str());
    }
}

// A receiver answers only once it wants the link itself, so both ends wait for each other on the host.
[[gnu::noinline]] static void ncclTransportP2pSetup(ncclComm& comm, Greeting::Purpose purpose,
                                                    const std::set<int>& to, std::set<int> from) {
    const bool p2p = purpose == Greeting::Purpose::p2p_data;
    Links& links = p2p ? comm.p2p : comm.ring;
    if (!to.empty()) inject_connect_fault(comm);
    for (const int peer : from) {
        log_connection(comm, peer, comm.rank, p2p);
    }
    for (const int peer : to) {
        log_connection(comm, comm.rank, peer, p2p);
        check_link(comm, peer);
        links.to[peer] =
            Socket::connect(comm.peers[peer].address, {comm.magic, purpose, comm.rank}, comm.network_wait());
    }
    char answer = 0;
    for (const NetworkWait wait = comm.network_wait(); !from.empty();) {
        std::erase_if(from, [&](int peer) {
            auto socket = comm.listener->take({comm.magic, purpose, peer});
            if (!socket) return false;
            socket->send(&answer, 1, comm.network_wait());
            links.from[peer] = std::move(*socket);
            return true;
        });
        wait.pause();
    }
    for (const int peer : to) {
        links.to[peer].receive(&answer, 1, comm.network_wait());
    }
}

void standin::connect_ring(ncclComm& comm) {
    if (comm.size == 1 || comm.ring.to[comm.next()]) return;
    ncclTransportP2pSetup(comm, Greeting::Purpose::ring_data, {comm.next()}, {comm.previous()});
    // NCCL then waits until its neighbours have connected their other sides too.
    char token = 0;
    Socket &next = comm.ring.to[comm.next()], &previous = comm.ring.from[comm.previous()];
    next.send(&token, 1, comm.network_wait());
    previous.send(&token, 1, comm.network_wait());
    next.receive(&token, 1, comm.network_wait());
    previous.receive(&token, 1, comm.network_wait());
    info(subsystem::init, "Connected all rings%s", release_imitated.old ? "" : ", use ring PXN 0 GDR 0");
}

void standin::connect_plan(const Plan& plan) {
    ncclComm& comm = *plan.comm;
    std::set<int> to, from;
    for (const Task& task : plan.tasks) {
        if (task.root == comm.rank) continue;
        if (task.function == Function::send && !comm.p2p.to[task.root]) to.insert(task.root);
        if (task.function == Function::receive && !comm.p2p.from[task.root]) from.insert(task.root);
    }
    ncclTransportP2pSetup(comm, Greeting::Purpose::p2p_data, to, from);
    if (!std::ranges::all_of(plan.tasks, &Task::is_p2p)) connect_ring(comm);
}
