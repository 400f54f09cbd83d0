#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "evidence/verdict.h"

namespace nccl_diag {

/// What two runs may differ in.
enum class Aspect { nodes, size, settings, versions, transports, topology, command, commit };

/// What a change makes suspect. A change that only follows from others, or cannot matter, has none.
enum class Suspect { code, nodes, settings, versions, size };

struct Change {
    Aspect aspect = Aspect::nodes;
    std::string name;
    std::string good;
    std::string bad;
    std::optional<Suspect> suspect;
};

struct RunOutline {
    std::string name;
    Verdict verdict;
    std::string progress;  ///< How far its ranks came.
};

/// A run that worked beside one that did not.
struct Comparison {
    RunOutline good;
    RunOutline bad;
    /// "before-init", a stage of init, "operations", "none" if they do not part, or "unknown".
    std::string stage;
    std::string divergence;  ///< The same in words.
    std::vector<Change> changes;
    std::vector<Aspect> unchanged;
    std::vector<std::string> not_compared;  ///< What one run's files or both do not show.
    std::vector<Suspect> suspects;          ///< With several, none is blamed.
    std::string conclusion;
    std::vector<std::string> next;
};

inline std::string_view id_of(Aspect aspect) {
    constexpr std::string_view ids[] = {"nodes",      "size",     "settings", "versions",
                                        "transports", "topology", "command",  "commit"};
    return ids[static_cast<int>(aspect)];
}

inline std::string_view id_of(Suspect suspect) {
    constexpr std::string_view ids[] = {"code", "nodes", "settings", "versions", "size"};
    return ids[static_cast<int>(suspect)];
}

}  // namespace nccl_diag
