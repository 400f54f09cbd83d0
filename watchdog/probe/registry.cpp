#include "probe/registry.h"

#include <algorithm>
#include <cstring>

namespace nccl_diag::probe {
namespace {

template <typename T>
void wipe(T* objects, std::size_t count = 1) {
    std::memset(static_cast<void*>(objects), 0, count * sizeof(T));
}

}  // namespace

std::size_t Record::place_peer(std::uint32_t key, std::size_t home) const {
    constexpr std::size_t max_search_length = 8;
    ledger::Life& life = summary->life;
    for (std::size_t step = 0; step < max_search_length; ++step) {
        const std::size_t index = (home + step) % ledger::peer_capacity;
        // The calling thread and the launching thread may both get here.
        ledger::Cell<std::uint32_t>& entry = detail->peers[index].rank_plus_one;
        if (entry.get() == 0) entry.replace(0, key);
        if (entry.get() != key) continue;
        for (auto extent = life.peer_extent.get(); extent <= index; extent = life.peer_extent.get()) {
            life.peer_extent.replace(extent, index + 1);
        }
        return index;
    }
    life.peers_incomplete.set(true);
    return ledger::peer_capacity;
}

std::size_t Registry::reuse_oldest() {
    const std::size_t slot = closed_[closed_head_];
    closed_head_ = (closed_head_ + 1) % ledger::slot_count;
    --closed_count_;

    ledger::Summary& summary = ledger_->summaries[slot];
    summary.life.serial.set(0);
    __atomic_thread_fence(__ATOMIC_RELEASE);
    const std::size_t peers = std::min<std::size_t>(summary.life.peer_extent.get(), ledger::peer_capacity);
    wipe(ledger_->details[slot].peers, peers);
    wipe(ledger_->details[slot].p2p_sizes, peers);
    wipe(&summary);
    wipe(&records_[slot]);
    return slot;
}

Record* Registry::open(std::uint32_t serial) {
    const bool has_fresh = used_ < ledger::slot_count;
    if (!has_fresh && closed_count_ == 0) return nullptr;
    const std::size_t slot = has_fresh && closed_count_ < closed_kept ? used_++ : reuse_oldest();

    Record& record = records_[slot];
    record.summary = &ledger_->summaries[slot];
    record.detail = &ledger_->details[slot];
    record.slot = slot;
    record.live = true;
    record.identity.rank = -1;
    record.calls.attach(record.summary->calls.counts, record.detail->calls);
    record.launch.counts.attach(record.summary->launches.counts, record.detail->launches);
    record.summary->life.serial.set(serial);
    ledger_->slots_used.set(used_);
    return &record;
}

void Registry::retire(Record& record) {
    if (!record.live) return;
    record.live = false;
    unbind(record);
    closed_[(closed_head_ + closed_count_++) % ledger::slot_count] = record.slot;
}

void Registry::bind(Record& record, Handle handle) {
    if (Record* former = find(handle)) {
        // NCCL has reused the handle's address, so we missed the end of its former communicator.
        former->set_state(ledger::State::destroyed);
        retire(*former);
    }
    record.handle.set(handle);
    for (std::size_t step = 0; step < max_search_length; ++step) {
        if (by_handle_[place_of(handle, step)].replace(0, record.slot + 1)) return;
    }
    record.summary->life.wrapped.set(false);
}

void Registry::unbind(Record& record) {
    Handle handle = record.handle.get();
    if (!handle) return;
    record.handle.set(nullptr);
    for (std::size_t step = 0; step < max_search_length; ++step) {
        if (by_handle_[place_of(handle, step)].replace(record.slot + 1, 0)) return;
    }
}

}  // namespace nccl_diag::probe
