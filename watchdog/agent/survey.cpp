#include "agent/survey.h"

#include <algorithm>
#include <set>
#include <tuple>

namespace nccl_diag {
namespace {

/// Readings of the whole node, each taken at most once and only if a process needs it.
class NodeReadings {
  public:
    explicit NodeReadings(Devices& devices) : devices_(devices) {}

    std::vector<TcpSockets::value_type> sockets_of(int pid) {
        std::vector<TcpSockets::value_type> found;
        for (const std::uint64_t inode : ProcessTable().socket_inodes(pid)) {
            if (!sockets_) sockets_ = tcp_sockets();
            if (const auto socket = sockets_->find(inode); socket != sockets_->end())
                found.push_back(*socket);
        }
        return found;
    }

    std::optional<std::uint64_t> verbs_bytes() {
        if (!verbs_bytes_) verbs_bytes_ = devices_.verbs_bytes();
        return verbs_bytes_;
    }

  private:
    Devices& devices_;
    std::optional<TcpSockets> sockets_;
    std::optional<std::uint64_t> verbs_bytes_;
};

bool is_service_thread(const std::string& name) {
    return name.starts_with("NCCL ") || name.starts_with("pt_nccl_") || name.starts_with("pt_tcpstore");
}

bool may_use_verbs_now(const Process& process) {
    // Without the profiler, any operation that was called may still be running.
    return process.log.network != "Socket" &&
           std::ranges::any_of(process.communicators, [](const Communicator& one) {
               return one.running != 0 || one.transferring || one.in_call ||
                      (!one.profiled && one.state == CommunicatorState::ready);
           });
}

void add_helpers(UsageSample& sample, const WatchedProcess& watched, NodeReadings& node) {
    const ProcessTable table;
    for (const int helper : watched.helpers) {
        const auto stat = table.stat(helper);
        if (!stat) continue;
        sample.children_cpu += stat->cpu + stat->reaped_cpu;
        sample.file_bytes += static_cast<double>(table.io_bytes(helper));
        for (const auto& [inode, socket] : node.sockets_of(helper)) {
            sample.socket_bytes[inode] = socket.bytes;
        }
    }
}

void measure(WatchedProcess& watched, const std::vector<TcpSockets::value_type>& sockets,
             NodeReadings& node) {
    const ProcessTable table;
    const int pid = watched.process.pid;
    const auto stat = table.stat(pid);
    if (!stat) return;
    UsageSample sample{.at = clock_now(), .cpu = stat->cpu, .children_cpu = stat->reaped_cpu};
    for (const int tid : table.threads(pid)) {
        const auto thread = table.thread_stat(pid, tid);
        if (!thread) continue;
        sample.thread_cpu[tid] = thread->cpu;
        if (tid != pid && is_service_thread(thread->name)) sample.service_threads.insert(tid);
    }
    sample.file_bytes = static_cast<double>(table.io_bytes(pid)) - static_cast<double>(watched.log.size());
    for (const auto& [inode, socket] : sockets) {
        sample.socket_bytes[inode] = socket.bytes;
    }
    if (may_use_verbs_now(watched.process)) sample.verbs_bytes = node.verbs_bytes();
    add_helpers(sample, watched, node);
    watched.meter.add(std::move(sample));
}

}  // namespace

std::vector<Connection> telling_connections(std::vector<Connection> all) {
    constexpr std::size_t most_of_a_kind = 32;
    std::vector<Connection> telling;
    for (const ConnectionState state : {ConnectionState::unanswered, ConnectionState::unacknowledged,
                                        ConnectionState::listening, ConnectionState::established}) {
        std::set<std::tuple<std::string, std::string, int>> seen;
        for (Connection& connection : all) {
            if (connection.state != state || seen.size() == most_of_a_kind) continue;
            int port = state == ConnectionState::listening ? connection.local_port : connection.peer_port;
            if (state == ConnectionState::established) port = 0;
            if (seen.emplace(connection.local_address, connection.peer_address, port).second) {
                telling.push_back(std::move(connection));
            }
        }
    }
    return telling;
}

void survey(Roster& roster, Devices& devices, bool attention) {
    const Moment now = clock_now();
    roster.discover(now, attention);
    NodeReadings node(devices);
    for (WatchedProcess& watched : roster.processes()) {
        if (!watched.alive()) continue;
        Process& process = watched.process;
        const bool measured = watched.stands_still(now) && (process.nccl_loaded || attention);
        process.connections.clear();
        if (!measured) watched.meter.reset();
        if (!measured && !attention) continue;
        const auto sockets = node.sockets_of(process.pid);
        if (measured) measure(watched, sockets, node);
        if (!attention) continue;
        for (const auto& [inode, socket] : sockets) {
            process.connections.push_back(socket.connection);
        }
        process.connections = telling_connections(std::move(process.connections));
    }
}

}  // namespace nccl_diag
