#include "agent/task_monitor.h"

#include <algorithm>
#include <ctime>
#include <set>
#include <tuple>

#include "agent/sampler.h"
#include "debug_log/debug_log.h"
#include "evidence/roster.h"
#include "protocol/timing.h"

namespace nccl_diag {
namespace {

constexpr Seconds fast_poll_period = 0.05;
/// For this long after it begins, and after the task has stopped working, sampling in detail measures at
/// every heartbeat. Otherwise the measurements are spaced to take a set share of a core, within the two
/// bounds.
constexpr Seconds frequent_sampling_time = 15;
constexpr double measure_share_of_core = 0.0005;
constexpr Seconds max_measure_period = 4.5;
constexpr Seconds max_measure_period_when_idle = 15;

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

void measure_process(ProcessTree& tree, WatchedProcess& watched, const std::vector<OpenFile>& files,
                     NodeReadings& node) {
    // A process that is being killed uses the CPU to free its memory, which is no work of the program's.
    const std::optional<ProcessStat> stat =
        ProcessTable().thread_stat(watched.process.pid, watched.process.pid);
    if (stat && stat->exiting && stat->state != 'Z') return;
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
        if (measured) measure_process(tree, watched, files, node);
        if (!detail) continue;
        for (const auto& [inode, socket] : node.sockets_among(files)) {
            process.connections.push_back(socket.connection);
        }
        process.connections = relevant_connections(std::move(process.connections));
    }
}

Seconds cpu_used() {
    return static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
}

/// When any of the task's NCCL processes last advanced or worked; `now` if it has none.
Moment last_active(const ProcessTree& tree, Moment now) {
    std::optional<Moment> last;
    for (const WatchedProcess& watched : tree.processes()) {
        if (!watched.alive() || !watched.process.nccl_loaded) continue;
        const std::optional<Activity> seen = watched.meter.activity();
        if (!seen) return now;
        last = std::max({last, std::optional(seen->since), seen->computed_at, seen->children_at,
                         seen->files_at, seen->network_at});
    }
    return last.value_or(now);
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
        any_failed |= watched.failed();
    }
    devices.forget_all_but(pids);
    if (any_failed) devices.read_kernel_log(now);
}

bool TaskMonitor::used_nccl() const {
    return std::ranges::any_of(tree.processes(),
                               [](const WatchedProcess& watched) { return uses_nccl(watched.process); });
}

Seconds TaskMonitor::heartbeat(Moment now) const {
    const Moment active_at = std::max(last_active(tree, now), detail_since.value_or(Moment{}));
    return now - active_at > frequent_sampling_time ? idle_heartbeat_period : heartbeat_period;
}

bool TaskMonitor::check_gap(Moment now) {
    const Seconds gap = now - std::exchange(awake_at_, now);
    if (gap <= max_gap) return false;
    // If a rank has run meanwhile, only the agent was held up, and the job's waits have gone on.
    const bool ranks_ran =
        std::ranges::any_of(tree.processes(), [&](auto& watched) { return watched.ran_during(gap); });
    debug_log("did not run for {:.1f} s, while the ranks {}", gap, ranks_ran ? "did" : "did not either");
    if (!ranks_ran) {
        resumed_ = true;
        resumed_at_ = now;
    }
    for (WatchedProcess& watched : tree.processes()) {
        if (!ranks_ran) watched.interrupt(now);
        watched.meter.await_full_window();
    }
    // The next update must not pass off what the ranks did before the gap as what they do now.
    if (task_runs()) measure(now);
    return true;
}

bool TaskMonitor::refresh(Moment now, bool taking_stacks) {
    const ProcessTree::Changes changes = tree.refresh(now, detail_since.has_value(), taking_stacks);
    follow_devices(tree, devices, now);
    if (changes.adopted) measure_due_ = std::min(measure_due_, now + heartbeat_period);
    if (changes.more_expected) fast_poll_until_ = now + heartbeat_period;
    const bool behind = std::ranges::any_of(tree.processes(), &WatchedProcess::is_being_read);
    // In steady state the heartbeat comes first, and so is the only reason to wake.
    const bool fast = now < fast_poll_until_ || !task_runs();
    refresh_due_ = now + (behind ? 0.002 : fast ? fast_poll_period : heartbeat(now) + heartbeat_period);
    return changes.urgent;
}

void TaskMonitor::set_task_status(int wait_status, Moment now) {
    tree.set_task_status(wait_status, now);
    refresh_due_ = now;
}

void TaskMonitor::measure(Moment now) {
    const Seconds before = cpu_used();
    measure_task(tree, devices, detail_since.has_value());
    if (detail_since) devices.check(now);
    const Seconds idle_for = now - last_active(tree, now);
    const bool has_stopped_working = idle_for > heartbeat_period && idle_for < frequent_sampling_time;
    const bool frequent =
        detail_since && (now - *detail_since < frequent_sampling_time || has_stopped_working);
    const Seconds affordable = (cpu_used() - before) / measure_share_of_core;
    // A young task is measured more often, since it may lose a worker at any moment.
    const Seconds longest = std::max(std::clamp((now - began_at_) / 4, heartbeat_period, max_measure_period),
                                     std::min(idle_for, max_measure_period_when_idle));
    const Seconds period = frequent ? heartbeat_period : std::min(std::max(affordable, 1.0), longest);
    measure_due_ = now + (period - fast_poll_period);
}

}  // namespace nccl_diag
