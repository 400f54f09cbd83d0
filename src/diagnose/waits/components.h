#pragma once

#include <numeric>
#include <vector>

#include "diagnose/job_view.h"

namespace nccl_diag {

/// The connected components of a graph of ranks, by union and find.
class Components {
  public:
    explicit Components(std::size_t size) : parent_(size) { std::iota(parent_.begin(), parent_.end(), 0); }

    std::size_t of(ProcRef id) {
        auto node = static_cast<std::size_t>(id);
        while (parent_[node] != node) {
            node = parent_[node] = parent_[parent_[node]];
        }
        return node;
    }

    void join(ProcRef anchor, const ProcRefs& ids) {
        for (const ProcRef id : ids) {
            const std::size_t target = of(anchor);
            parent_[of(id)] = target;
        }
    }

  private:
    std::vector<std::size_t> parent_;
};

}  // namespace nccl_diag
