#include "logs/identities.h"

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

Identities::Identities(const Casebook& book, const Runs& runs)
    : book_(book), runs_(runs), ranks_(book.witnesses.size()), nodes_(book.witnesses.size()) {
    for (int index = 0; index < std::ssize(book.witnesses); ++index) {
        if (runs.is_earlier(book.witnesses[index])) continue;
        present_.push_back(index);
        ranks_[index] = book.witnesses[index].rank;
        witnesses_of_pid_.emplace(book.witnesses[index].process.pid, index);
    }
    world_size_ = runs.earlier() == 0 ? book.world_size : 0;
    for (const Channel& channel : book.channels) {
        const std::vector<int> own = present_on(channel);
        channel_owners_.emplace_back(own.size() == 1 ? own.front() : -1, "");
    }
    rank_by_communicator();
    judge_tasks();
    rank_by_label();
    for (const int index : present_) {
        if (!ranks_[index]) continue;
        const auto [entry, fresh] = witness_of_rank_.emplace(*ranks_[index], index);
        if (!fresh) entry->second = -1;
    }
    name_nodes();
    local_ranks_are_ranks_ = on_one_node();
}

std::vector<int> Identities::present_on(const Channel& channel) const {
    std::vector<int> found;
    std::ranges::copy_if(channel.witnesses, std::back_inserter(found),
                         [&](int index) { return !runs_.is_earlier(book_.witnesses[index]); });
    return found;
}

std::optional<int> Identities::task_of(int witness) const {
    const int channel = book_.witnesses[witness].channel;
    return channel < 0 ? std::nullopt : book_.channels[channel].task;
}

void Identities::rank_by_communicator() {
    int largest = 0;
    int initialising = 0;
    std::set<std::uint64_t> ids;
    for (const int index : present_) {
        const Process& process = book_.witnesses[index].process;
        initialising +=
            process.log.stage >= InitStage::network_chosen || !process.communicators.empty() ? 1 : 0;
        const Communicator* view = widest_view(process);
        if (view == nullptr || view->size < largest || view->size > most_logged_ranks) continue;
        if (view->size > std::exchange(largest, view->size)) ids.clear();
        if (view->id != 0) ids.insert(view->id);
    }
    if (largest < std::max({initialising, world_size_, highest_of(book_.ranks_heard) + 1, 1})) return;

    std::unordered_map<int, std::vector<std::pair<int, std::uint64_t>>> claims;
    std::map<int, int> votes_for_size;
    for (const int index : present_) {
        const Communicator* view = widest_view(book_.witnesses[index].process);
        if (view == nullptr || (view->size != largest && !ids.contains(view->id))) continue;
        claims[view->rank].emplace_back(index, view->id);
        ++votes_for_size[view->size];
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

void Identities::judge_tasks() {
    std::unordered_map<int, int> processes_of_task;
    int votes = 0;
    int highest_task = book_.node_of_task.empty() ? -1 : book_.node_of_task.rbegin()->first;
    std::unordered_map<int, const std::string*> host_of_rank;
    std::unordered_set<std::string_view> hosts;
    for (const int index : present_) {
        hosts.insert(book_.witnesses[index].host);
        if (ranks_[index]) host_of_rank[*ranks_[index]] = &book_.witnesses[index].host;
        const auto task = task_of(index);
        if (!task) continue;
        if (++processes_of_task[*task] > 1) return;
        if (ranks_[index] && *task + *ranks_[index] != 0) votes += ranks_[index] == task ? 1 : -1;
    }
    for (const Channel& channel : book_.channels) {
        if (!channel.task) continue;
        if (channel.ranks.size() > 1 || channel.local_rank > 0) return;
        highest_task = std::max(highest_task, *channel.task);
        if (highest_of(channel.ranks) > 0) votes += channel.ranks.contains(*channel.task) ? 1 : -1;
    }
    std::set<std::string> nodes;
    bool several_on_a_node = false;
    for (const auto& [task, node] : book_.node_of_task) {
        several_on_a_node = (!nodes.insert(node).second && !node.empty()) || several_on_a_node;
        const auto host = host_of_rank.find(task);
        if (task != 0 && host != host_of_rank.end() && hosts.contains(node))
            votes += *host->second == node ? 1 : -1;
    }
    const int highest_rank = std::max(highest_of(book_.ranks_heard), world_size_ - 1);
    if (votes != 0) {
        // Launchers with one worker each have tasks that number like ranks, but only all the tasks show that.
        tasks_are_ranks_ = votes > 0 && (!book_.spawns_workers || highest_rank == highest_task);
    } else {
        tasks_are_ranks_ = !book_.spawns_workers && (book_.tasks_are_mpi || several_on_a_node ||
                                                     (highest_task > 0 && highest_rank <= highest_task));
    }
}

/// Whether all its lines are one process's.
bool Identities::is_personal(const Channel& channel) const {
    if (channel.ranks.size() > 1) return false;
    if (channel.pid != 0 || (channel.task && tasks_are_ranks_)) return true;
    if (channel.labelled) return channel.local_rank.has_value();
    // A file for each rank.
    return book_.files.size() > 1 && present_.size() > 1 && !book_.spawns_workers;
}

void Identities::rank_by_label() {
    for (std::size_t index = 0; index < book_.channels.size(); ++index) {
        const Channel& channel = book_.channels[index];
        int& owner = channel_owners_[index].first;
        if (!is_personal(channel)) owner = -1;
        if (owner < 0) continue;
        if (channel.task && tasks_are_ranks_) ranks_[owner] = channel.task;
        if (!channel.ranks.empty() && !ranks_[owner]) ranks_[owner] = *channel.ranks.begin();
    }
}

void Identities::name_nodes() {
    const auto node_of = [&](std::optional<int> task) {
        const auto found = task ? book_.node_of_task.find(*task) : book_.node_of_task.end();
        return found == book_.node_of_task.end() ? std::string() : found->second;
    };
    for (const int index : present_) {
        nodes_[index] = node_of(task_of(index)     ? task_of(index)
                                : tasks_are_ranks_ ? ranks_[index]
                                                   : std::nullopt);
        if (!nodes_[index].empty()) learn_name(node_for_, book_.witnesses[index].host, nodes_[index]);
    }
    std::set<std::string> nodes;
    for (const int index : present_) {
        const Witness& witness = book_.witnesses[index];
        if (nodes_[index].empty()) nodes_[index] = node_for(witness.host);
        nodes.insert(nodes_[index]);
        for (const Interface& interface : witness.interfaces) {
            learn_name(node_for_, interface.address, nodes_[index]);
        }
    }
    if (nodes.size() == 1 && world_size_ != 0 && std::ssize(witness_of_rank_) >= world_size_)
        only_node_ = *nodes.begin();
    for (std::size_t index = 0; index < book_.channels.size(); ++index) {
        const Channel& channel = book_.channels[index];
        std::string& node = channel_owners_[index].second = node_of(channel.task);
        const std::vector<int> own = present_on(channel);
        const bool of_one_node = !own.empty() && std::ranges::all_of(own, [&](int witness) {
            return nodes_[witness] == nodes_[own.front()];
        });
        if (node.empty() && channel.labelled)
            node = of_one_node ? nodes_[own.front()] : node_for(channel.host);
        for (const int rank : channel.ranks) {
            if (!node.empty()) node_of_rank_[rank] = node;
        }
    }
}

/// Whether one launcher's workers are the whole job.
bool Identities::on_one_node() const {
    if (!only_node_.empty()) return true;
    std::set<std::string> nodes(nodes_.begin(), nodes_.end());
    nodes.erase("");
    const auto failures = std::ranges::count_if(
        book_.notes, [](const Note& note) { return note.voice.local_rank && note.voice.witness < 0; });
    const int highest_rank = std::max(highest_of(book_.ranks_heard), world_size_ - 1);
    return nodes.size() <= 1 && book_.node_of_task.size() <= 1 && failures == 1 && highest_rank >= 0 &&
           highest_rank < std::ssize(book_.worker_pids);
}

std::string Identities::node_for(const std::string& host) const {
    const auto found = node_for_.find(host);
    return found == node_for_.end() || found->second.empty() ? host : found->second;
}

int Identities::with_pid(int pid, const std::string& host) const {
    int found = -1;
    for (auto [entry, end] = witnesses_of_pid_.equal_range(pid); entry != end; ++entry) {
        if (!host.empty() && nodes_[entry->second] != host && book_.witnesses[entry->second].host != host)
            continue;
        if (found >= 0) return -1;
        found = entry->second;
    }
    return found;
}

Identities::Identity Identities::of(const Voice& voice) const {
    Identity found{.witness = voice.witness, .rank = voice.rank, .host = node_for(voice.host)};
    if (voice.witness >= 0 && runs_.is_earlier(book_.witnesses[voice.witness]))
        return {.rank = book_.witnesses[voice.witness].rank, .host = book_.witnesses[voice.witness].host};
    const Channel* channel = voice.channel < 0 ? nullptr : &book_.channels[voice.channel];
    const bool of_a_worker = voice.local_rank || voice.pid != 0;
    const auto task = voice.task ? voice.task : channel != nullptr ? channel->task : std::nullopt;
    if (const auto node = task ? book_.node_of_task.find(*task) : book_.node_of_task.end();
        node != book_.node_of_task.end() && !node->second.empty())
        found.host = node->second;
    if (found.host.empty() && channel != nullptr) found.host = channel_owners_[voice.channel].second;

    if (found.witness < 0 && voice.pid != 0) found.witness = with_pid(voice.pid, found.host);
    if (found.witness < 0 && channel != nullptr && !of_a_worker)
        found.witness = channel_owners_[voice.channel].first;
    if (found.witness >= 0 && found.rank && ranks_[found.witness] && found.rank != ranks_[found.witness])
        found.witness = -1;
    if (!found.rank && found.witness >= 0) found.rank = ranks_[found.witness];
    if (!found.rank && tasks_are_ranks_) found.rank = task;
    if (!found.rank && channel != nullptr && !of_a_worker && is_personal(*channel) && !channel->ranks.empty())
        found.rank = *channel->ranks.begin();
    if (!found.rank && local_ranks_are_ranks_)
        found.rank = voice.local_rank || channel == nullptr ? voice.local_rank : channel->local_rank;

    if (found.witness < 0 && found.rank) {
        if (const auto holder = witness_of_rank_.find(*found.rank); holder != witness_of_rank_.end())
            found.witness = holder->second;
        const auto& nodes = tasks_are_ranks_ ? book_.node_of_task : node_of_rank_;
        if (const auto node = nodes.find(*found.rank); node != nodes.end() && found.host.empty())
            found.host = node->second;
    }
    if (found.witness >= 0) found.host = nodes_[found.witness];
    if (found.host.empty() && (channel != nullptr || found.rank)) found.host = only_node_;
    return found;
}

}  // namespace nccl_diag::logs
