#include "evidence/run_facts.h"

#include <set>

#include "evidence/roster.h"

namespace nccl_diag {

std::vector<std::string> hosts_in(const Evidence& evidence) {
    std::set<std::string> hosts;
    for (const Task& task : evidence.tasks) {
        hosts.insert(Seat{.task = &task}.host());
    }
    hosts.erase("");
    return {hosts.begin(), hosts.end()};
}

void NodeNames::add(const std::string& host, const std::string& node) {
    const auto [entry, fresh] = nodes_.emplace(host.substr(0, host.find('.')), node);
    if (!fresh && entry->second != node) entry->second.clear();
}

void NodeNames::learn(const Evidence& evidence) {
    for (const Task& task : evidence.tasks) {
        // A log that lacks Slurm's name gives the host name in its place.
        if (!task.hostname.empty() && !task.node.empty() && task.node != task.hostname)
            add(task.hostname, task.node);
    }
}

void NodeNames::learn(const NodeNames& other) {
    for (const auto& [host, node] : other.nodes_) {
        add(host, node);
    }
}

const std::string& NodeNames::of(const std::string& host) const {
    const auto found = nodes_.find(host.substr(0, host.find('.')));
    return found == nodes_.end() || found->second.empty() ? host : found->second;
}

std::string command_text(const std::vector<std::string>& words) {
    std::string text;
    for (const std::string& word : words) {
        if (&word != words.data()) text += ' ';
        const bool plain =
            !word.empty() && word.find_first_of(" \t\n'\"\\$`!&|;<>()*?[]{}#~") == std::string::npos;
        if (!plain) text += '\'';
        for (const char letter : word) {
            text += letter == '\'' ? "'\\''" : std::string(1, letter);
        }
        if (!plain) text += '\'';
    }
    return text;
}

std::string commit_text(const Launch& launch) {
    const std::string edits = launch.edits.value_or("");
    return launch.commit.substr(0, 12) +
           (edits.empty() ? "" : " with uncommitted edits " + edits.substr(0, 8));
}

}  // namespace nccl_diag
