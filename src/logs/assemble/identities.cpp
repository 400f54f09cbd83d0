#include "logs/assemble/identities.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

namespace nccl_diag::logs {
namespace {

int highest_of(const std::set<int>& numbers) {
    return numbers.empty() ? -1 : *numbers.rbegin();
}

void learn_name(std::unordered_map<std::string, std::string>& names, const std::string& name,
                const std::string& node) {
    const auto [entry, fresh] = names.try_emplace(name, node);
    if (!fresh && entry->second != node) entry->second.clear();
}

}  // namespace

Identities::Identities(const ParseState& parsed, const Runs& runs)
    : parsed_(parsed), runs_(runs), ranks_(parsed.processes.size()), nodes_(parsed.processes.size()) {
    for (int index = 0; index < std::ssize(parsed.processes); ++index) {
        if (runs.is_earlier(parsed.processes[index])) continue;
        last_run_.push_back(index);
        ranks_[index] = parsed.processes[index].rank;
        processes_of_pid_.emplace(parsed.processes[index].process.pid, index);
    }
    world_size_ = runs.earlier() == 0 ? parsed.world_size : 0;
    for (const OutputStream& stream : parsed.streams) {
        const std::vector<int> own = last_run_on(stream);
        stream_owners_.emplace_back(own.size() == 1 ? own.front() : -1, "");
    }
    rank_by_communicator();
    find_if_tasks_are_ranks();
    rank_by_label();
    for (const int index : last_run_) {
        if (!ranks_[index]) continue;
        const auto [entry, fresh] = process_of_rank_.emplace(*ranks_[index], index);
        if (!fresh) entry->second = -1;
    }
    name_nodes();
    local_ranks_are_ranks_ = on_one_node();
}

std::vector<int> Identities::last_run_on(const OutputStream& stream) const {
    std::vector<int> found;
    std::ranges::copy_if(stream.processes, std::back_inserter(found),
                         [&](int index) { return !runs_.is_earlier(parsed_.processes[index]); });
    return found;
}

std::optional<int> Identities::task_of(int index) const {
    const int stream = parsed_.processes[index].stream;
    return stream < 0 ? std::nullopt : parsed_.streams[stream].task;
}

/// Takes ranks from the largest communicator, if that is large enough to be the whole job.
void Identities::rank_by_communicator() {
    int largest = 0;
    int initialising = 0;
    std::set<std::uint64_t> ids;
    for (const int index : last_run_) {
        const Process& process = parsed_.processes[index].process;
        initialising +=
            process.log.stage >= InitStage::network_chosen || !process.communicators.empty() ? 1 : 0;
        const Communicator* comm = widest_comm(process);
        if (comm == nullptr || comm->size < largest || comm->size > max_logged_ranks) continue;
        if (comm->size > std::exchange(largest, comm->size)) ids.clear();
        if (comm->id != 0) ids.insert(comm->id);
    }
    if (largest < std::max({initialising, world_size_, highest_of(parsed_.ranks_seen) + 1, 1})) return;

    std::unordered_map<int, std::vector<std::pair<int, std::uint64_t>>> claims;
    std::map<int, int> votes_for_size;
    for (const int index : last_run_) {
        const Communicator* comm = widest_comm(parsed_.processes[index].process);
        if (comm == nullptr || (comm->size != largest && !ids.contains(comm->id))) continue;
        claims[comm->rank].emplace_back(index, comm->id);
        ++votes_for_size[comm->size];
    }
    // One rank in two communicators of this size shows them to be subgroups.
    for (const auto& [rank, claimants] : claims) {
        if (claimants.front().second != claimants.back().second) return;
    }
    world_size_ =
        std::ranges::max_element(votes_for_size, {}, [](auto& entry) { return entry.second; })->first;
    for (const auto& [rank, claimants] : claims) {
        auto& own = ranks_[claimants.front().first];
        if (claimants.size() == 1 && !own) own = rank;
    }
}

/// Decides whether srun's task numbers are the ranks. Each task whose rank is known otherwise votes, but for
/// task 0, which is rank 0 under any launcher. A task with several processes or ranks settles it.
void Identities::find_if_tasks_are_ranks() {
    std::unordered_map<int, int> processes_of_task;
    int votes = 0;
    int highest_task = parsed_.node_of_task.empty() ? -1 : parsed_.node_of_task.rbegin()->first;
    std::unordered_map<int, const std::string*> host_of_rank;
    std::unordered_set<std::string_view> hosts;
    for (const int index : last_run_) {
        hosts.insert(parsed_.processes[index].host);
        if (ranks_[index]) host_of_rank[*ranks_[index]] = &parsed_.processes[index].host;
        const auto task = task_of(index);
        if (!task) continue;
        if (++processes_of_task[*task] > 1) return;
        if (ranks_[index] && *task + *ranks_[index] != 0) votes += ranks_[index] == task ? 1 : -1;
    }
    for (const OutputStream& stream : parsed_.streams) {
        if (!stream.task) continue;
        if (stream.ranks.size() > 1 || stream.local_rank > 0) return;
        highest_task = std::max(highest_task, *stream.task);
        if (highest_of(stream.ranks) > 0) votes += stream.ranks.contains(*stream.task) ? 1 : -1;
    }
    std::set<std::string> nodes;
    bool several_on_a_node = false;
    for (const auto& [task, node] : parsed_.node_of_task) {
        several_on_a_node = (!nodes.insert(node).second && !node.empty()) || several_on_a_node;
        const auto host = host_of_rank.find(task);
        if (task != 0 && host != host_of_rank.end() && hosts.contains(node))
            votes += *host->second == node ? 1 : -1;
    }
    const int highest_rank = std::max(highest_of(parsed_.ranks_seen), world_size_ - 1);
    if (votes != 0) {
        // Under a launcher, tasks are ranks only with one worker each, and then their highest numbers agree.
        tasks_are_ranks_ = votes > 0 && (!parsed_.spawns_workers || highest_rank == highest_task);
    } else {
        tasks_are_ranks_ = !parsed_.spawns_workers && (parsed_.tasks_are_mpi || several_on_a_node ||
                                                       (highest_task > 0 && highest_rank <= highest_task));
    }
}

bool Identities::is_of_one_process(const OutputStream& stream) const {
    if (stream.ranks.size() > 1) return false;
    if (stream.pid != 0 || (stream.task && tasks_are_ranks_)) return true;
    if (stream.labelled) return stream.local_rank.has_value();
    // A file for each rank.
    return parsed_.files.size() > 1 && last_run_.size() > 1 && !parsed_.spawns_workers;
}

void Identities::rank_by_label() {
    for (std::size_t index = 0; index < parsed_.streams.size(); ++index) {
        const OutputStream& stream = parsed_.streams[index];
        int& owner = stream_owners_[index].first;
        if (!is_of_one_process(stream)) owner = -1;
        if (owner < 0) continue;
        if (stream.task && tasks_are_ranks_) ranks_[owner] = stream.task;
        if (!stream.ranks.empty() && !ranks_[owner]) ranks_[owner] = *stream.ranks.begin();
    }
}

void Identities::name_nodes() {
    const auto node_of = [&](std::optional<int> task) {
        const auto found = task ? parsed_.node_of_task.find(*task) : parsed_.node_of_task.end();
        return found == parsed_.node_of_task.end() ? std::string() : found->second;
    };
    for (const int index : last_run_) {
        nodes_[index] = node_of(task_of(index)     ? task_of(index)
                                : tasks_are_ranks_ ? ranks_[index]
                                                   : std::nullopt);
        if (!nodes_[index].empty()) learn_name(node_for_, parsed_.processes[index].host, nodes_[index]);
    }
    std::set<std::string> nodes;
    for (const int index : last_run_) {
        const LoggedProcess& logged = parsed_.processes[index];
        if (nodes_[index].empty()) nodes_[index] = node_for(logged.host);
        nodes.insert(nodes_[index]);
        for (const Interface& interface : logged.interfaces) {
            learn_name(node_for_, interface.address, nodes_[index]);
        }
    }
    if (nodes.size() == 1 && world_size_ != 0 && std::ssize(process_of_rank_) >= world_size_)
        only_node_ = *nodes.begin();
    for (std::size_t index = 0; index < parsed_.streams.size(); ++index) {
        const OutputStream& stream = parsed_.streams[index];
        std::string& node = stream_owners_[index].second = node_of(stream.task);
        const std::vector<int> own = last_run_on(stream);
        const bool of_one_node = !own.empty() && std::ranges::all_of(own, [&](int process) {
            return nodes_[process] == nodes_[own.front()];
        });
        if (node.empty() && stream.labelled) node = of_one_node ? nodes_[own.front()] : node_for(stream.host);
        for (const int rank : stream.ranks) {
            if (!node.empty()) node_of_rank_[rank] = node;
        }
    }
}

/// Whether one launcher's workers are the whole job.
bool Identities::on_one_node() const {
    if (!only_node_.empty()) return true;
    std::set<std::string> nodes(nodes_.begin(), nodes_.end());
    nodes.erase("");
    const auto failures = std::ranges::count_if(parsed_.events, [](const PendingEvent& pending) {
        return pending.labels.local_rank && pending.labels.process < 0;
    });
    const int highest_rank = std::max(highest_of(parsed_.ranks_seen), world_size_ - 1);
    return nodes.size() <= 1 && parsed_.node_of_task.size() <= 1 && failures == 1 && highest_rank >= 0 &&
           highest_rank < std::ssize(parsed_.worker_pids);
}

std::string Identities::node_for(const std::string& host) const {
    const auto found = node_for_.find(host);
    return found == node_for_.end() || found->second.empty() ? host : found->second;
}

int Identities::with_pid(int pid, const std::string& host) const {
    int found = -1;
    for (auto [entry, end] = processes_of_pid_.equal_range(pid); entry != end; ++entry) {
        if (!host.empty() && nodes_[entry->second] != host && parsed_.processes[entry->second].host != host)
            continue;
        if (found >= 0) return -1;
        found = entry->second;
    }
    return found;
}

/// Fills in the host, the process and the rank from each other, the surest source first.
Identities::Identity Identities::of(const LineLabels& labels) const {
    Identity found{.process = labels.process, .rank = labels.rank, .host = node_for(labels.host)};
    if (labels.process >= 0 && runs_.is_earlier(parsed_.processes[labels.process]))
        return {.rank = parsed_.processes[labels.process].rank,
                .host = parsed_.processes[labels.process].host};
    const OutputStream* stream = labels.stream < 0 ? nullptr : &parsed_.streams[labels.stream];
    const bool of_a_worker = labels.local_rank || labels.pid != 0;
    const auto task = labels.task ? labels.task : stream != nullptr ? stream->task : std::nullopt;
    if (const auto node = task ? parsed_.node_of_task.find(*task) : parsed_.node_of_task.end();
        node != parsed_.node_of_task.end() && !node->second.empty())
        found.host = node->second;
    if (found.host.empty() && stream != nullptr) found.host = stream_owners_[labels.stream].second;

    if (found.process < 0 && labels.pid != 0) found.process = with_pid(labels.pid, found.host);
    if (found.process < 0 && stream != nullptr && !of_a_worker)
        found.process = stream_owners_[labels.stream].first;
    if (found.process >= 0 && found.rank && ranks_[found.process] && found.rank != ranks_[found.process])
        found.process = -1;
    if (!found.rank && found.process >= 0) found.rank = ranks_[found.process];
    if (!found.rank && tasks_are_ranks_) found.rank = task;
    if (!found.rank && stream != nullptr && !of_a_worker && is_of_one_process(*stream) &&
        !stream->ranks.empty())
        found.rank = *stream->ranks.begin();
    if (!found.rank && local_ranks_are_ranks_)
        found.rank = labels.local_rank || stream == nullptr ? labels.local_rank : stream->local_rank;

    if (found.process < 0 && found.rank) {
        if (const auto holder = process_of_rank_.find(*found.rank); holder != process_of_rank_.end())
            found.process = holder->second;
        const auto& nodes = tasks_are_ranks_ ? parsed_.node_of_task : node_of_rank_;
        if (const auto node = nodes.find(*found.rank); node != nodes.end() && found.host.empty())
            found.host = node->second;
    }
    if (found.process >= 0) found.host = nodes_[found.process];
    if (found.host.empty() && (stream != nullptr || found.rank)) found.host = only_node_;
    return found;
}

}  // namespace nccl_diag::logs
