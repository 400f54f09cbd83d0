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
