#pragma once

#include <array>
#include <set>

#include "env/catalogue.h"

namespace nccl_diag::env {

inline constexpr std::array<std::string_view, 5> collectives{"Broadcast", "Reduce", "AllGather",
                                                             "ReduceScatter", "AllReduce"};

/// NCCL_ALGO or NCCL_PROTO, as a release of NCCL reads it.
struct Choices {
    std::array<std::set<std::string_view>, collectives.size()> enabled;
    std::string mistake;  ///< The first. From NCCL 2.24 it fails init; before, it is skipped.
};

Choices parse_choices(const Entry& entry, std::string_view value, Version nccl);

}  // namespace nccl_diag::env
