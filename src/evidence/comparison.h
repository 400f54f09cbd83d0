#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "evidence/process.h"
#include "evidence/verdict.h"

namespace nccl_diag {

/// What two runs may differ in.
enum class Aspect { nodes, size, settings, versions, transports, topology, command, commit };

/// What a change makes suspect. A change that only follows from others, or cannot matter, has none.
enum class Suspect { code, nodes, settings, versions, size };

/// The value of a setting that a run is known not to have had.
inline constexpr const char* unset_value = "(unset)";
/// The name of the change in the command's words.
inline constexpr const char* command_line_name = "command line";

struct ValueOnHosts {
    std::string value;
    /// As a host list: those that have the value, if the run has several. For Aspect::nodes, whose value is
    /// all its nodes, those that the other run lacks.
    std::string hosts;

    bool operator==(const ValueOnHosts&) const = default;
};
using RunValues = std::vector<ValueOnHosts>;

struct Change {
    Aspect aspect = Aspect::nodes;
    std::string name;
    RunValues good;
    RunValues bad;
    std::optional<Suspect> suspect;
};

/// How far a run's ranks came.
struct RunProgress {
    enum class Collective { none, issued, uneven, mismatch };

    std::map<InitStage, Subject> ranks_at;     ///< The ranks by their furthest stage of init.
    Collective collective = Collective::none;  ///< What became of the collective `number`.
    std::uint64_t number = 0;

    bool operator==(const RunProgress&) const = default;
};

struct RunOutline {
    std::string name;
    Verdict verdict;
    RunProgress progress;
    std::string nodes;  ///< As a host list.
    bool knows_commit = false;
    bool hides_values = false;  ///< Its command line holds digests, and so cannot be run as it is shown.
    std::uint64_t steps = 0;    ///< Of training.
    Seconds median_step = 0;
    std::optional<Cause> slowed_by;  ///< A finding of its own that explains slow steps.
};

/// Where the failed run leaves the path of the other.
enum class DivergesAt { no_fault, slower, same_fault, in_init, never_joined, in_operations, unknown };

/// A run that worked beside one that did not.
struct Comparison {
    RunOutline good;
    RunOutline bad;
    DivergesAt divergence = DivergesAt::unknown;
    InitStage stage = InitStage::none;  ///< For DivergesAt::in_init and never_joined.
    std::vector<Change> changes;
    std::vector<Aspect> unchanged;
    /// What only one run's files show, by name. An aspect with no names could not be compared at all.
    std::map<Aspect, std::vector<std::string>> not_compared;
    bool digests_comparable = true;  ///< False if, for instance, the two runs are of two users.
    std::vector<Suspect> suspects;   ///< With several, none is blamed.

    /// By what share of GOOD's time a training step of BAD is longer; 0 unless both have steps.
    double slower_by() const {
        return good.median_step > 0 && bad.median_step > 0 ? bad.median_step / good.median_step - 1 : 0;
    }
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
