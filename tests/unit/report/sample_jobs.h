#pragma once

#include <string>
#include <vector>

#include "evidence/step.h"
#include "evidence/verdict.h"

namespace nccl_diag {

inline Process& rank_of(Evidence& evidence, int rank) {
    return evidence.tasks.at(rank).processes.front();
}

/// Sets the collectives that the rank has issued, one letter each: a is an all-reduce and b a broadcast.
inline void issue(Process& process, const std::string& letters) {
    History history{
        .shapes = {{{.function = "AllReduce", .count = 8, .type = "float32", .fingerprint = 101}},
                   {{.function = "Broadcast", .count = 8, .type = "float32", .fingerprint = 977}}}};
    for (const char letter : letters) {
        history.recent.push_back(letter - 'a');
        const std::uint64_t fingerprint = history.shapes.at(letter - 'a').operation.fingerprint;
        history.digest.sum += fingerprint;
        history.digest.weighted += ++history.digest.count * fingerprint;
    }
    process.communicators.front().calls = {
        .count = letters.size(), .digests = {history.digest}, .history = history};
}

/// Gives the rank a Python stack in train.py, outermost first.
inline void place_at(Process& process, const std::vector<std::string>& functions) {
    ThreadStack thread{.main = true};
    for (const std::string& function : functions) {
        thread.frames.edit().push_back(
            {.function = function, .file = "/home/alice/llm/train.py", .line = 7, .python = true});
    }
    process.stacks = Stacks{.taken_at = {50}, .threads = {thread}};
}

/// A minute into a step on n1, n2 and so on, whose idle ranks have all finished three all-reduces.
inline Evidence watched_job(int ranks, int per_node = 1) {
    Evidence evidence{.step = "4211.0", .now = {60}};
    evidence.launch = {.user = "alice",
                       .folder = "/home/alice/llm",
                       .command = {"python", "train.py"},
                       .commit = std::string(40, 'a'),
                       .edits = ""};
    for (int rank = 0; rank < ranks; ++rank) {
        Process process{.pid = 1000 + rank, .is_task = true, .probed = true, .advanced_at = {2}};
        process.communicators = {{.serial = 1,
                                  .id = 0x4f9c33ac,
                                  .rank = rank,
                                  .size = ranks,
                                  .state = CommunicatorState::ready,
                                  .changed_at = {2},
                                  .wrapped = true}};
        process.activity = Activity{.since = {2}, .until = {60}};
        process.log = {
            .version = "2.28.9", .stage = InitStage::complete, .interface = "eth0", .network = "IB"};
        process.environment = {{"NCCL_IB_HCA", "mlx5"}};
        issue(process, "aaa");
        evidence.tasks.push_back({.id = rank,
                                  .node = "n" + std::to_string(rank / per_node + 1),
                                  .contact = Contact::live,
                                  .heard_at = {60},
                                  .processes = {process}});
    }
    return evidence;
}

/// All but `culprit` have issued a fourth collective.
inline Evidence with_rank_behind(Evidence evidence, int culprit) {
    for (Task& task : evidence.tasks) {
        if (task.id != culprit) issue(task.processes.front(), "aaaa");
    }
    return evidence;
}

/// All but `culprit` are in init.
inline Evidence with_rank_missing(Evidence evidence, int culprit) {
    for (Task& task : evidence.tasks) {
        Process& process = task.processes.front();
        issue(process, "");
        process.communicators.front().state = CommunicatorState::initialising;
        process.log.stage = task.id == culprit ? InitStage::none : InitStage::rendezvous;
        if (task.id == culprit) process.communicators.clear();
    }
    return evidence;
}

}  // namespace nccl_diag
