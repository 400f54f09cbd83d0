#pragma once

#include <compare>

namespace nccl_diag {

using Seconds = double;

/// A point in time. An agent reads its own monotonic clock, and the collector moves every Moment that it
/// receives onto the step's, which starts at 0: the nodes' clocks never need to agree.
struct Moment {
    Seconds seconds = 0;

    auto operator<=>(const Moment&) const = default;
    Seconds operator-(Moment earlier) const { return seconds - earlier.seconds; }
    Moment operator+(Seconds later) const { return {seconds + later}; }
};

}  // namespace nccl_diag
