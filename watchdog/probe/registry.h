#pragma once

#include <span>

#include "ledger/layout.h"
#include "probe/record.h"

namespace nccl_diag::probe {

/// Hands out the ledger's slots, and finds a record by NCCL's handle. Starts as zeros.
/// All but find() and at() need the session's lock.
class Registry {
  public:
    void attach(ledger::Ledger& ledger) { ledger_ = &ledger; }

    /// A new record in the state `queued`, or null if every slot is live.
    Record* open(std::uint32_t serial);
    /// The record's communicator has gone. The slot stays readable for as long as we can spare it.
    void retire(Record& record);

    void bind(Record& record, Handle handle);
    void unbind(Record& record);

    Record* find(Handle handle) {
        if (!handle) return nullptr;
        for (std::size_t step = 0; step < max_search_length; ++step) {
            const std::uint16_t entry = by_handle_[place_of(handle, step)].get();
            if (entry != 0 && records_[entry - 1].handle.get() == handle) [[likely]]
                return &records_[entry - 1];
        }
        return nullptr;
    }

    Record& at(std::size_t slot) { return records_[slot]; }
    std::span<Record> used() { return {records_, used_}; }

  private:
    static constexpr unsigned handle_bits = 13;
    /// A search does not stop at a gap, so removal leaves no tombstone.
    static constexpr std::size_t max_search_length = 24;
    /// How many closed records the agent is given time to read before the oldest is reused.
    static constexpr std::size_t closed_kept = 256;

    static std::size_t place_of(Handle handle, std::size_t step) {
        const std::uint64_t spread = reinterpret_cast<std::uintptr_t>(handle) * 0x9e3779b97f4a7c15;
        return ((spread >> (64 - handle_bits)) + step) % (std::size_t{1} << handle_bits);
    }

    std::size_t reuse_oldest();

    ledger::Ledger* ledger_;
    std::size_t used_;
    std::size_t closed_head_;
    std::size_t closed_count_;
    std::uint16_t closed_[ledger::slot_count];
    ledger::Cell<std::uint16_t> by_handle_[std::size_t{1} << handle_bits];  ///< A slot plus one.
    Record records_[ledger::slot_count];
};

}  // namespace nccl_diag::probe
