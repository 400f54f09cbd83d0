#pragma once

#include <cstdint>
#include <optional>

#include "evidence/communicator.h"

namespace nccl_diag {

/// Operation `number`, if the history still has it.
const Operation* operation_at(const Track& track, std::uint64_t number);

/// Where that collective was called. For one that is no longer recent, its shape tells if that has only one
/// site.
CallSiteId site_at(const Track& track, std::uint64_t number, const Operation* operation = nullptr);

/// The digest of operations 1 to `count`, as reported or worked back from the history.
std::optional<Digest> digest_at(const Track& track, std::uint64_t count);

/// For two digests of the same count. `any_order` allows what NCCL does to a group's operations.
bool agree(const Digest& one, const Digest& other, bool any_order);

/// Where two tracks first differ: in operation `first` if that equals `last`, else somewhere between.
struct Divergence {
    std::uint64_t first = 1;
    std::uint64_t last = 0;
    const Operation* one = nullptr;  ///< Each side's operation `last`, if it is known.
    const Operation* other = nullptr;
};

/// Both tracks must have a digest at `count`, and those must disagree.
Divergence find_divergence(const Track& one, const Track& other, std::uint64_t count, bool any_order);

}  // namespace nccl_diag
