#pragma once

#include <cstdint>
#include <iterator>

#include "probe/nccl_hash.h"

namespace nccl_diag::probe {

/// Tells apart communicators that NCCL gives the same hash: all of them under NCCL_COMM_ID, and shrinks of
/// one parent. Every rank counts the same uses, so they arrive at the same id. Starts as zeros.
class HashReuse {
  public:
    /// The id of the latest use of `base`, unless that has ended: no init can end before all its ranks have
    /// begun, so another rank in this process belongs to the same use only until then.
    std::uint64_t id_for(std::uint64_t base) {
        Use* use = find(base);
        if (!use) {
            use = &uses_[added_++ % std::size(uses_)];
            *use = {base, 0, false};
        }
        if (use->ended) *use = {base, use->earlier + 1, false};
        return id_of(*use);
    }

    void end(std::uint64_t base, std::uint64_t id) {
        Use* use = find(base);
        if (use && id_of(*use) == id) use->ended = true;
    }

  private:
    struct Use {
        std::uint64_t base;
        std::uint32_t earlier;
        bool ended;
    };

    static std::uint64_t id_of(const Use& use) {
        return use.earlier == 0 ? use.base : nccl_hash(use.base, use.earlier);
    }

    Use* find(std::uint64_t base) {
        for (std::size_t i = 0; i < added_ && i < std::size(uses_); ++i) {
            if (uses_[i].base == base) return &uses_[i];
        }
        return nullptr;
    }

    std::size_t added_;
    Use uses_[4096];
};

}  // namespace nccl_diag::probe
