#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <vector>

namespace nccl_diag {

template <class Side>
struct Vote {
    bool majority = false;     ///< The first side is the largest, whatever the absent voters would say.
    bool decided = false;      ///< There is a majority, or all have voted and it is a tie.
    std::span<Side> at_fault;  ///< The minority; every side of a tie; none while the vote is open.
};

/// Decides who is the odd one out among ranks that should agree. Sorts `sides`, of which there are at least
/// two, with the largest first. `size_of` gives a side's votes.
template <class Side, class SizeOf>
Vote<Side> minority_vote(std::vector<Side>& sides, SizeOf size_of, std::size_t yet_to_vote = 0) {
    std::ranges::stable_sort(sides, std::greater(), size_of);
    const bool majority = std::invoke(size_of, sides.at(0)) > std::invoke(size_of, sides.at(1)) + yet_to_vote;
    const bool decided = majority || yet_to_vote == 0;
    return {majority, decided, std::span(sides).subspan(majority ? 1 : decided ? 0 : sides.size())};
}

}  // namespace nccl_diag
