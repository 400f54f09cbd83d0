#include "agent/ras.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "agent/connect_test.h"
#include "host/sockets.h"
#include "util/clock.h"
#include "util/files.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

constexpr int default_ras_port = 28028;
constexpr std::size_t max_status_length = std::size_t{16} << 20;

int ras_port(std::string_view address) {
    return static_cast<int>(
        leading_number(address.substr(address.rfind(':') + 1)).value_or(default_ras_port));
}

/// The task's processes, and those of the step's other tasks on this node.
std::vector<int> processes_of_step(const AgentOptions& options) {
    const ProcessTable table;
    std::vector<int> found = table.descendants(options.task_pid);
    found.push_back(options.task_pid);
    const auto task = table.stat(options.task_pid);
    for (const int pid : task ? table.descendants(task->parent) : std::vector<int>()) {
        Variables variables = table.environment(pid);
        if (variables["SLURM_JOB_ID"] + "." + variables["SLURM_STEP_ID"] == options.step)
            found.push_back(pid);
    }
    return found;
}

}  // namespace

std::optional<Connection> own_ras_listener(const AgentOptions& options, int pid, Variables variables) {
    const int port = ras_port(variables["NCCL_RAS_ADDR"]);
    TcpSockets listeners = tcp_sockets();
    std::erase_if(listeners, [&](const auto& socket) {
        const Connection& connection = socket.second.connection;
        return connection.state != ConnectionState::listening || connection.local_port != port;
    });
    std::optional<Connection> own;
    for (const std::uint64_t inode : ProcessTable().socket_inodes(pid)) {
        if (const auto found = listeners.find(inode); found != listeners.end())
            own = found->second.connection;
    }
    if (!own || !(own->local_address.starts_with("127.") || own->local_address == "::1")) return std::nullopt;
    for (const int member : processes_of_step(options)) {
        for (const std::uint64_t inode : ProcessTable().socket_inodes(member)) {
            listeners.erase(inode);
        }
    }
    return listeners.empty() ? own : std::nullopt;
}

std::string ras_status(const Connection& listener, Moment deadline) {
    constexpr std::string_view query = "VERBOSE STATUS\n";
    const Descriptor link = begin_connecting(listener.local_address, listener.local_port);
    if (!link || !wait_until(link.get(), POLLOUT, deadline.seconds) ||
        send(link.get(), query.data(), query.size(), MSG_NOSIGNAL) != std::ssize(query)) {
        return {};
    }
    std::string status;
    std::array<char, 16384> block{};
    while (status.size() < max_status_length && wait_until(link.get(), POLLIN, deadline.seconds)) {
        const ssize_t size = recv(link.get(), block.data(), block.size(), 0);
        if (size <= 0) break;
        status.append(block.data(), size);
    }
    return status;
}

}  // namespace nccl_diag
