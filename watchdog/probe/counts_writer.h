#pragma once

#include "ledger/layout.h"

namespace nccl_diag::probe {

/// Counts one communicator's collectives. They are appended privately, published together, and then either
/// committed or rolled back. One thread at a time, as NCCL itself requires.
class CountsWriter {
  public:
    void attach(ledger::CollectiveCounts& counts, ledger::CollectiveRing& recent) {
        counts_ = &counts;
        recent_ = &recent;
    }

    std::uint64_t count() const { return sums_.count; }

    /// Inlined, so that the caller's constants fold and the fields stay in registers.
    [[gnu::always_inline]] void append(ledger::Collective collective, ledger::SiteId site = 0) {
        const std::uint64_t fingerprint = ledger::fingerprint(collective);
        const bool joined = sums_.count != committed_.count;
        sums_ = sums_.then(fingerprint);
        if (sums_.count > counts_->written.get()) [[likely]]
            counts_->written.set(sums_.count);
        note_shape(collective, fingerprint, site);
        recent_->sites[sums_.count % ledger::ring_size].set(site);
        collective.joined = joined;
        recent_->ring[sums_.count % ledger::ring_size].set(collective);
    }

    void publish() {
        if (sums_.count == committed_.count) [[unlikely]]
            return;
        if (sums_.count > committed_.count + 1) [[unlikely]]
            counts_->regrouped.set(true);
        counts_->latest.set(sums_);
    }

    void commit() {
        // A group may step over a milestone. The count at its end is then kept instead, as on the other
        // ranks.
        std::uint64_t crossed = (sums_.count ^ committed_.count) >> ledger::milestone_bits;
        for (std::size_t level = 0; crossed != 0 && level < ledger::milestone_count; ++level)
            [[unlikely]] {
                counts_->milestones[level].set(sums_);
                crossed >>= ledger::milestone_bits;
            }
        committed_ = sums_;
    }

    void roll_back() {
        if (sums_.count == committed_.count) return;
        counts_->rollbacks.add(1);
        sums_ = committed_;
        counts_->latest.set(sums_);
        std::size_t kept = counts_->shape_count.get();
        while (kept > 0 && recent_->shapes[kept - 1].get().first_use > sums_.count) {
            --kept;
        }
        counts_->shape_count.set(kept);
        for (std::uint8_t& entry : shape_index_) {
            if (entry > kept) entry = 0;
        }
    }

  private:
    [[gnu::always_inline]] void note_shape(const ledger::Collective& collective, std::uint64_t fingerprint,
                                           ledger::SiteId site) {
        const std::size_t count = counts_->shape_count.get();
        // The index is never more than half full, so the search ends.
        auto at = static_cast<std::uint8_t>(fingerprint);
        for (; shape_index_[at] != 0; ++at) {
            const std::size_t known = shape_index_[at] - 1;
            if (shape_fingerprints_[known] != fingerprint) [[unlikely]]
                continue;
            if (recent_->shape_sites[known].get() != site) recent_->shape_has_other_sites[known].set(true);
            return;
        }
        if (count >= ledger::shape_capacity) return;
        recent_->shape_sites[count].set(site);
        recent_->shape_has_other_sites[count].set(false);
        recent_->shapes[count].set({collective, sums_.count});
        shape_fingerprints_[count] = fingerprint;
        shape_index_[at] = count + 1;
        counts_->shape_count.set(count + 1);
    }

    ledger::CollectiveCounts* counts_;
    ledger::CollectiveRing* recent_;
    ledger::Sums sums_;
    ledger::Sums committed_;
    std::uint8_t shape_index_[256];  ///< By fingerprint: a shape's place plus one.
    std::uint64_t shape_fingerprints_[ledger::shape_capacity];
    static_assert(2 * ledger::shape_capacity <= sizeof shape_index_);
};

}  // namespace nccl_diag::probe
