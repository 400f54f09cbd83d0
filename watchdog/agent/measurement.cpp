#include "agent/measurement.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "agent/helpers.h"
#include "agent/sampler.h"

namespace nccl_diag {
namespace {

/// Readings of the whole node, each taken at most once and only if a process needs it.
class NodeReadings {
  public:
    explicit NodeReadings(Devices& devices) : devices_(devices) {}

    std::vector<TcpSockets::value_type> sockets_among(const std::vector<OpenFile>& files) {
        std::vector<TcpSockets::value_type> found;
        for (const OpenFile& file : files) {
            const auto inode = socket_inode(file.target);
            if (!inode) continue;
            if (!sockets_) sockets_ = tcp_sockets();
            if (const auto socket = sockets_->find(*inode); socket != sockets_->end())
                found.push_back(*socket);
        }
        return found;
    }

    /// All that the ports which this process uses have carried. Nothing if it uses none.
    std::optional<std::uint64_t> verbs_bytes(int pid) {
        const std::set<std::string> ports = devices_.ports_of(pid);
        if (ports.empty()) return std::nullopt;
        if (!port_bytes_) port_bytes_ = devices_.port_bytes();
        std::uint64_t total = 0;
        for (const std::string& port : ports) {
            total += totals_of(*port_bytes_, port);
        }
        return total;
    }

  private:
    Devices& devices_;
    std::optional<TcpSockets> sockets_;
    std::optional<std::map<std::string, std::uint64_t>> port_bytes_;
};

bool may_use_verbs_now(const Process& process) {
    // Without the profiler, any operation that was called may still be running.
    return std::ranges::any_of(process.communicators, [](const Communicator& one) {
        return one.running != 0 || one.in_p2p || one.in_call ||
               (!one.profiled && one.state == CommunicatorState::ready);
    });
}

void measure(ProcessTree& tree, WatchedProcess& watched, const std::vector<OpenFile>& files,
             NodeReadings& node) {
    auto sample = sample_process(watched.process, files, watched.meter.latest());
    if (!sample) return;
    sample->nccl_log_bytes = watched.log.size();
    sample_helpers(*sample, helpers_of(tree, watched, sample->unrelated), watched.meter.latest());
    const auto add_sockets = [&](const std::vector<OpenFile>& open) {
        for (const auto& [inode, socket] : node.sockets_among(open)) {
            sample->sockets[inode] = socket.traffic;
        }
    };
    add_sockets(files);
    for (const auto& [pid, helper] : sample->helpers) {
        add_sockets(ProcessTable().open_files(pid));
    }
    if (may_use_verbs_now(watched.process)) sample->verbs_bytes = node.verbs_bytes(watched.process.pid);
    watched.meter.add(std::move(*sample));
}

}  // namespace

std::vector<Connection> relevant_connections(std::vector<Connection> all) {
    constexpr std::size_t max_of_a_kind = 32;
    std::vector<Connection> relevant;
    for (const ConnectionState state : {ConnectionState::unanswered, ConnectionState::unacknowledged,
                                        ConnectionState::listening, ConnectionState::established}) {
        std::set<std::tuple<std::string, std::string, int>> seen;
        for (Connection& connection : all) {
            if (connection.state != state || seen.size() == max_of_a_kind) continue;
            int port = state == ConnectionState::listening ? connection.local_port : connection.peer_port;
            if (state == ConnectionState::established) port = 0;
            if (seen.emplace(connection.local_address, connection.peer_address, port).second) {
                relevant.push_back(std::move(connection));
            }
        }
    }
    return relevant;
}

void follow_devices(const ProcessTree& tree, Devices& devices, Moment now) {
    std::set<int> pids;
    bool any_failed = false;
    for (const WatchedProcess& watched : tree.processes()) {
        pids.insert(watched.process.pid);
        devices.note_log(watched.process);
        any_failed |= watched.process.exit && watched.process.exit->status != 0;
    }
    devices.forget_all_but(pids);
    if (any_failed) devices.read_kernel_log(now);
}

void measure_task(ProcessTree& tree, Devices& devices, bool detail) {
    const Moment now = clock_now();
    tree.discover(now, detail);
    NodeReadings node(devices);
    for (WatchedProcess& watched : tree.processes()) {
        if (!watched.alive()) continue;
        Process& process = watched.process;
        const bool measured = watched.is_stalled(now) && (process.nccl_loaded || detail);
        process.connections.clear();
        if (!measured) watched.meter.reset();
        if (!measured && !detail) continue;
        const std::vector<OpenFile> files = ProcessTable().open_files(process.pid);
        devices.note_open_files(process, files);
        if (measured) measure(tree, watched, files, node);
        if (!detail) continue;
        for (const auto& [inode, socket] : node.sockets_among(files)) {
            process.connections.push_back(socket.connection);
        }
        process.connections = relevant_connections(std::move(process.connections));
    }
}

}  // namespace nccl_diag
