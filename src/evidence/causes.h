#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace nccl_diag {

enum class Cause : std::uint8_t {
#define CAUSE(name, ...) name,
#include "evidence/causes.def"
};

/// One way in which a cause shows. One that stands earlier takes precedence.
enum class Reason : std::uint8_t {
#define REASON(name, ...) name,
#include "evidence/causes.def"
};

/// Whether running the job again may help, and on which nodes.
enum class Requeue : std::uint8_t {
    never,
    same_nodes,
    without_culprits,
    without_minority,  ///< Without the culprits, unless they are all nodes: that set-up is the job's own.
};

struct CauseRow {
    const char* id;  ///< "rank-missing".
    Requeue requeue;
    bool lies_with_a_node;
};

inline constexpr std::array cause_rows{
#define CAUSE(name, id, requeue, lies_with_a_node, rule) CauseRow{id, Requeue::requeue, lies_with_a_node},
#include "evidence/causes.def"
};

constexpr const CauseRow& row_of(Cause cause) {
    return cause_rows.at(static_cast<std::size_t>(cause));
}

constexpr std::string_view id_of(Cause cause) {
    return row_of(cause).id;
}

/// Cause::unknown if no cause has that id.
constexpr Cause cause_with_id(std::string_view id) {
    for (std::size_t index = 0; index < cause_rows.size(); ++index) {
        if (cause_rows[index].id == id) return static_cast<Cause>(index);
    }
    return Cause::unknown;
}

constexpr Cause cause_of(Reason reason) {
    constexpr std::array causes{
#define REASON(name, cause, ...) Cause::cause,
#include "evidence/causes.def"
    };
    return causes.at(static_cast<std::size_t>(reason));
}

}  // namespace nccl_diag
