#include "diagnose/requeue.h"

#include <algorithm>
#include <set>

namespace nccl_diag {

std::optional<std::vector<std::string>> nodes_to_avoid(const Evidence& evidence, const Verdict& verdict) {
    if (verdict.requeue == Requeue::never) return std::nullopt;
    std::set<std::string> blamed;
    for (const Culprit& culprit : verdict.culprits) {
        if (verdict.requeue != Requeue::same_nodes && !culprit.host.empty()) blamed.insert(culprit.host);
    }
    const auto is_blamed = [&](const Task& task) { return blamed.contains(task.node); };
    if (verdict.requeue == Requeue::without_minority &&
        (blamed.empty() || std::ranges::all_of(evidence.tasks, is_blamed)))
        return std::nullopt;
    return std::vector(blamed.begin(), blamed.end());
}

}  // namespace nccl_diag
