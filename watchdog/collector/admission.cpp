#include "collector/admission.h"

#include <algorithm>
#include <utility>

#include "debug_log/debug_log.h"
#include "evidence/roster.h"

namespace nccl_diag {
namespace {

bool failed_before_init(const Task& task) {
    return task.contact == Contact::finished && has_failed(task) &&
           std::ranges::all_of(task.processes, [](const Process& one) { return one.communicators.empty(); });
}

bool has_communicator(const Task& task, std::uint64_t id) {
    return id != 0 && std::ranges::any_of(task.processes, [&](const Process& process) {
               return std::ranges::count(process.communicators, id, &Communicator::id) != 0;
           });
}

/// Whether a running process of another task still holds a communicator with `task`.
bool has_running_peers(const Evidence& evidence, const Task& task) {
    const auto is_held_with_task = [&](const Communicator& comm) {
        return comm.state != CommunicatorState::destroyed && comm.state != CommunicatorState::aborted &&
               has_communicator(task, comm.id);
    };
    return std::ranges::any_of(evidence.tasks, [&](const Task& other) {
        return other.id != task.id && std::ranges::any_of(other.processes, [&](const Process& process) {
                   return !process.exit && std::ranges::any_of(process.communicators, is_held_with_task);
               });
    });
}

bool is_in_a_communicator_of(const Process& process, const Task& task) {
    return std::ranges::any_of(process.communicators,
                               [&](const Communicator& comm) { return has_communicator(task, comm.id); });
}

}  // namespace

bool has_failed(const Task& task) {
    return std::ranges::any_of(task.processes, [](const Process& process) {
        return process.is_task && process.exit && process.exit->status != 0;
    });
}

bool ended_without_nccl(const Task& task) {
    return task.contact == Contact::finished && !has_failed(task) &&
           std::ranges::none_of(task.processes,
                                [](const Process& one) { return one.nccl_loaded || uses_nccl(one); });
}

Admission admission_of(const Evidence& evidence, const Task& newcomer) {
    const Task& known = evidence.tasks.at(newcomer.id);
    if (known.contact == Contact::live) return Admission::other_job;
    if (ended_without_nccl(known)) return Admission::replace;
    const bool succeeded = known.contact == Contact::finished && !has_failed(known);
    if (is_proved_member(evidence, newcomer)) return succeeded ? Admission::replace : Admission::restart;
    if (succeeded) return Admission::retry;
    // While ranks wait for the task that died, its death is the verdict, and must stay in the evidence.
    return failed_before_init(known) || !has_running_peers(evidence, known) ? Admission::restart
                                                                            : Admission::retry;
}

std::vector<bool> proved_members(const Evidence& evidence) {
    std::unordered_map<std::uint64_t, std::vector<int>> tasks_in;
    for (const Task& task : evidence.tasks) {
        for (const Process& process : task.processes) {
            for (const Communicator& comm : process.communicators) {
                if (comm.id != 0) tasks_in[comm.id].push_back(task.id);
            }
        }
    }
    std::vector<bool> members(evidence.tasks.size());
    for (std::vector<int> found(members.empty() ? 0 : 1, 0); !found.empty();) {
        const int id = found.back();
        found.pop_back();
        if (members[id]) continue;
        members[id] = true;
        for (const Process& process : evidence.tasks[id].processes) {
            for (const Communicator& comm : process.communicators) {
                if (const auto peers = tasks_in.extract(comm.id))
                    found.insert(found.end(), peers.mapped().begin(), peers.mapped().end());
            }
        }
    }
    return members;
}

bool is_proved_member(const Evidence& evidence, const Task& newcomer) {
    const std::vector<bool> members = proved_members(evidence);
    return std::ranges::any_of(evidence.tasks, [&](const Task& task) {
        return members[task.id] && task.id != newcomer.id &&
               std::ranges::any_of(newcomer.processes,
                                   [&](const Process& one) { return is_in_a_communicator_of(one, task); });
    });
}

bool AgentRegistry::accepts(PeerId peer, const Update& update) {
    return task_of_.contains(peer) || (!rejected_.contains(peer) && admit(peer, update));
}

bool AgentRegistry::bind(PeerId peer, int task) {
    if (!task_of_.emplace(peer, task).second) return false;
    debug_log("task {} connected from {}", task, evidence().tasks[task].hostname);
    if (const PeerId earlier = std::exchange(peer_of_[task], peer); earlier != PeerId::none) {
        task_of_.erase(earlier);
        server_.disconnect(earlier);
    }
    return true;
}

bool AgentRegistry::admit(PeerId peer, const Update& first) {
    const int task = first.task.id;
    const bool contested = store_.is_of_another_run(first);
    const Admission admission = contested ? admission_of(evidence(), first.task) : Admission::replace;
    if (admission == Admission::other_job && !std::exchange(shares_port_, true)) {
        store_.forbid_ending();
        console_.print(
            fmt::format("another job reports to step {} too, so it will not be ended. Give each job a "
                        "--master-port of its own",
                        evidence().step));
        drop_unproved_tasks();
    }
    const bool unproved =
        shares_port_ && (task != 0 || contested) && !is_proved_member(evidence(), first.task);
    if (unproved || admission == Admission::other_job || admission == Admission::retry) {
        debug_log("rejected the agent of task {} on {}", task, first.task.hostname);
        reject(peer);
        return false;
    }
    if (!contested) return true;
    if (admission == Admission::restart && !std::exchange(reported_restart_, true))
        console_.print(fmt::format("task {} failed and has been started again", task));
    // Either agent may be ours: the first was late for the previous run, or this one is early for the next.
    debug_log("task {} has a new agent, on {}", task, first.task.hostname);
    store_.forget(task);
    replaced_.insert(task);
    return true;
}

/// Once two jobs connect to us, a task counts as unwatched until it is proved to be ours.
void AgentRegistry::drop_unproved_tasks() {
    const std::vector<bool> members = proved_members(evidence());
    for (int task = 0; task < std::ssize(members); ++task) {
        if (members[task]) continue;
        if (const auto peer = peer_of_.extract(task)) {
            task_of_.erase(peer.mapped());
            reject(peer.mapped());
        }
        store_.forget(task);
    }
    store_.excuse_unconnected_tasks();
}

void AgentRegistry::reject(PeerId peer) {
    rejected_.insert(peer);
    server_.send(peer, Reject{});
}

void AgentRegistry::on_disconnect(PeerId peer) {
    rejected_.erase(peer);
    const auto known = task_of_.extract(peer);
    if (!known) return;
    debug_log("task {} disconnected", known.mapped());
    peer_of_.erase(known.mapped());
    store_.on_disconnect(known.mapped());
}

void AgentRegistry::send(int task, const Message& message) {
    if (const auto peer = peer_of_.find(task); peer != peer_of_.end()) server_.send(peer->second, message);
}

void AgentRegistry::ping(int task) {
    const auto peer = peer_of_.find(task);
    if (peer == peer_of_.end()) return;
    store_.set_unreachable(task, server_.is_unresponsive(peer->second, unreachable_after));
    server_.send(peer->second, Ping{});
}

bool AgentRegistry::may_be_in_next_run(const Task& task, bool any_failed) const {
    const Task& first = evidence().tasks.front();
    const auto has_joined = [&](const Process& process) { return is_in_a_communicator_of(process, first); };
    if (replaced_.contains(task.id) && std::ranges::none_of(task.processes, has_joined)) return true;
    return !any_failed && ended_without_nccl(first);
}

}  // namespace nccl_diag
