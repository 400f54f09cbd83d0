#include "agent/local_evidence.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "agent/connect_test.h"
#include "host/containers.h"
#include "host/sockets.h"
#include "util/clock.h"
#include "util/files.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

constexpr int default_ras_port = 28028;
constexpr std::size_t max_status_length = std::size_t{16} << 20;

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

/// Where the process listens for RAS queries, if that is on loopback and only this step can answer there.
/// NCCL shares the port among all of a user's jobs on a node, and any of them may get the query.
std::optional<Connection> own_ras_listener(const AgentOptions& options, int pid, Variables variables) {
    const std::string& address = variables["NCCL_RAS_ADDR"];
    const int port =
        static_cast<int>(leading_number(address.substr(address.rfind(':') + 1)).value_or(default_ras_port));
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

/// As much of the verbose status as came before the deadline.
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

constexpr std::size_t max_dump_size = std::size_t{64} << 20;

std::string_view last_part(std::string_view path) {
    return path.substr(path.rfind('/') + 1);
}

/// The rank in a pipe's name, which is STEM, the rank and ".pipe".
std::optional<int> rank_of_pipe(std::string_view path, std::string_view stem) {
    const std::string_view name = last_part(path), start = last_part(stem);
    const auto rank = name.starts_with(start) ? leading_number(name.substr(start.size())) : std::nullopt;
    if (!rank || name != fmt::format("{}{}.pipe", start, *rank)) return std::nullopt;
    return static_cast<int>(*rank);
}

/// Where PyTorch may write a dump. Its default has moved from release to release.
std::vector<std::string> dump_prefixes(Variables& variables) {
    const std::string home_cache = (variables["HOME"].empty() ? "/tmp" : variables["HOME"]) + "/.cache";
    return {variables["TORCH_FR_DUMP_TEMP_FILE"],
            variables["TORCH_NCCL_DEBUG_INFO_TEMP_FILE"],
            variables["XDG_CACHE_HOME"].empty() ? ""
                                                : variables["XDG_CACHE_HOME"] + "/torch/comm_lib_trace_rank_",
            home_cache + "/torch/comm_lib_trace_rank_",
            home_cache + "/torch/nccl_trace_rank_",
            "/tmp/nccl_trace_rank_"};
}

/// Changes whenever the file is written. Empty unless it is a plain file of the user's own.
std::string version_of_file(const std::string& path) {
    struct stat file {};
    if (stat(path.c_str(), &file) != 0 || !S_ISREG(file.st_mode) || file.st_uid != geteuid()) return {};
    return fmt::format("{}.{} {}", file.st_mtim.tv_sec, file.st_mtim.tv_nsec, file.st_size);
}

bool write_to_pipe(const std::string& path) {
    struct stat file {};
    if (stat(path.c_str(), &file) != 0 || !S_ISFIFO(file.st_mode)) return false;
    const Descriptor pipe(open(path.c_str(), O_WRONLY | O_NONBLOCK | O_CLOEXEC));
    return pipe && write_all(pipe.get(), "1");
}

/// A rank's flight recorder has been asked to dump. PyTorch chooses the file, as it does at its own timeout.
struct DumpRequest {
    struct Place {
        std::string path;
        std::string version_before;  ///< Of the file that was there before we asked.
        std::string version_seen;
    };

    int rank = 0;
    std::vector<Place> places;

    /// The dump, once a new one has stayed the same from one call to the next.
    std::optional<std::string> answer() {
        for (Place& place : places) {
            const std::string version = version_of_file(place.path);
            const bool settled = version == std::exchange(place.version_seen, version);
            if (!settled || version.empty() || version == place.version_before) continue;
            // A complete pickle ends with a full stop.
            if (auto dump = read_file(place.path, max_dump_size); dump && dump->ends_with('.')) return dump;
        }
        return std::nullopt;
    }
};

/// Writes to the process's dump pipe. Nothing if it holds none, as when it is not PyTorch.
std::optional<DumpRequest> request_dump(int pid, Variables variables) {
    const std::string stem = variables["TORCH_NCCL_DEBUG_INFO_PIPE_FILE"];
    if (stem.empty()) return std::nullopt;
    // Paths through /proc/PID reach the rank's files even when it is in a container.
    const ProcessTable table;
    for (const std::string& number : folder_entries(table.path(pid, "fd"))) {
        const std::string descriptor = table.path(pid, "fd/" + number);
        const auto rank = rank_of_pipe(link_target(descriptor), stem);
        if (!rank) continue;
        DumpRequest request{.rank = *rank};
        for (const std::string& prefix : dump_prefixes(variables)) {
            if (prefix.empty()) continue;
            const std::string path =
                table.path(pid, fmt::format("{}{}{}", prefix[0] == '/' ? "root" : "cwd/", prefix, *rank));
            request.places.push_back({path, version_of_file(path)});
        }
        if (write_to_pipe(descriptor)) return request;
    }
    return std::nullopt;
}

/// RAS takes up to 10 s when a rank is stopped.
constexpr Seconds recorder_timeout = 15;
constexpr Seconds dump_save_timeout = 15;

/// The probe's record also has what the program has set since it started.
Variables variables_in_effect(const Process& process) {
    Variables variables = process.environment.all();
    variables.merge(ProcessTable().environment(process.pid));
    return variables;
}

void keep_flight_records(const AgentOptions& options, const std::vector<const Process*>& ranks) {
    join_container_if_closed(ranks.front()->pid);
    std::vector<DumpRequest> requests;
    for (const Process* rank : ranks) {
        if (auto request = request_dump(rank->pid, variables_in_effect(*rank)))
            requests.push_back(std::move(*request));
    }
    const Moment deadline = clock_now() + recorder_timeout;
    while (!requests.empty() && clock_now() < deadline) {
        usleep(200'000);
        std::erase_if(requests, [&](DumpRequest& request) {
            const auto dump = request.answer();
            if (dump) save_in_step_folder(options, fmt::format("flight-recorder_{}", request.rank), *dump);
            return dump.has_value();
        });
    }
}

/// RAS knows nothing of a communicator before its init has ended.
bool is_known_to_ras(const Process* process) {
    return std::ranges::count(process->communicators, CommunicatorState::ready, &Communicator::state) > 0;
}

void keep_ras_status(const AgentOptions& options, const Process& rank) {
    const auto listener = own_ras_listener(options, rank.pid, variables_in_effect(rank));
    const std::string status = listener ? ras_status(*listener, clock_now() + recorder_timeout) : "";
    if (!status.empty()) save_in_step_folder(options, fmt::format("ras-{}.txt", options.task), status);
}

/// The running processes that have NCCL loaded: those among `pids`, or all if that is empty.
std::vector<const Process*> running_ranks(const ProcessTree& tree, const std::vector<int>& pids) {
    std::vector<const Process*> ranks;
    for (const WatchedProcess& watched : tree.processes()) {
        const Process& process = watched.process;
        const bool chosen = pids.empty() || std::ranges::count(pids, process.pid) != 0;
        if (chosen && watched.alive() && process.nccl_loaded && process.state == RunState::running)
            ranks.push_back(&process);
    }
    return ranks;
}

std::unique_ptr<Child> dump_in_child(const std::function<void()>& work) {
    return std::make_unique<Child>(recorder_timeout + dump_save_timeout, [&] {
        work();
        return std::string();
    });
}

}  // namespace

std::unique_ptr<Child> dump_flight_recorders(const AgentOptions& options, const ProcessTree& tree,
                                             const std::vector<int>& pids) {
    const std::vector<const Process*> ranks = running_ranks(tree, pids);
    return ranks.empty() ? nullptr : dump_in_child([&] { keep_flight_records(options, ranks); });
}

std::unique_ptr<Child> dump_ras(const AgentOptions& options, const ProcessTree& tree) {
    const std::vector<const Process*> ranks = running_ranks(tree, {});
    const auto known = std::ranges::find_if(ranks, is_known_to_ras);
    return known == ranks.end() ? nullptr : dump_in_child([&] { keep_ras_status(options, **known); });
}

}  // namespace nccl_diag
