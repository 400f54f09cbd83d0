#pragma once

#include <iterator>

#include "probe/lifecycle.h"
#include "probe/record.h"

namespace nccl_diag::probe {

/// One thread's open group. NCCL only queues the calls of a group, and does their work, and any waiting, when
/// it ends. So that is when the ledger learns of them. Starts as zeros.
class Group {
  public:
    bool is_open() const { return depth_ > 0; }
    bool is_outermost() const { return depth_ == 1; }
    void enter() { ++depth_; }
    void leave() { depth_ -= depth_ > 0; }

    [[gnu::always_inline]] void add(Record& record, const ledger::Collective& collective) {
        if (!join(record)) return;
        record.group.has_operations = true;
        record.calls.append(collective);
    }

    void add(Record& record, ledger::Direction direction, int peer) {
        if (peer < 0 || peer >= record.identity.size || !join(record)) return;
        GroupShare& share = record.group;
        share.has_operations = true;
        ++share.transfer_count;
        const std::size_t index = record.peer_index(peer);
        if (index == ledger::peer_capacity) return;
        const std::size_t entry = 2 * index + direction;
        if (share.waiting[entry]++ == 0)
            share.touched[share.touched_count++ % std::size(share.touched)] = entry;
    }

    void add_lifecycle(Record& record) {
        if (join(record)) record.group.has_lifecycle = true;
    }

    /// Shows the group in the ledger while `call` does its work.
    template <typename Call>
    Result run(Call call) {
        for (Record* record = first_; record; record = record->group.next) {
            begin(*record);
        }
        const Result result = call();
        while (first_) {
            end(pop(), result);
        }
        return result;
    }

    /// Forgets operations that NCCL will not run.
    void discard() {
        for (Record* record = first_; record; record = record->group.next) {
            record->calls.take_back();
            clear_transfers(record->group);
            record->group.has_operations = false;
        }
    }

  private:
    /// False if another thread's group holds it, which NCCL does not allow either.
    bool join(Record& record) {
        const void* owner = record.group.owner.get();
        if (owner) return owner == this;
        record.group.owner.set(this);
        record.group.next = first_;
        first_ = &record;
        return true;
    }

    Record& pop() {
        Record& record = *first_;
        first_ = record.group.next;
        record.group.next = nullptr;
        return record;
    }

    /// `sign` is 1, or -1 to take them back.
    static void count_transfers(const Record& record, std::uint64_t sign) {
        const GroupShare& share = record.group;
        record.summary->calls.transfers.add(sign * share.transfer_count);
        for (std::size_t i = 0; i < share.touched_count && i < std::size(share.touched); ++i) {
            const std::size_t entry = share.touched[i];
            record.detail->peers[entry / 2].called[entry % 2].add(sign * share.waiting[entry]);
        }
    }

    static void clear_transfers(GroupShare& share) {
        for (std::size_t i = 0; i < share.touched_count && i < std::size(share.touched); ++i) {
            share.waiting[share.touched[i]] = 0;
        }
        share.touched_count = 0;
        share.transfer_count = 0;
    }

    void begin(Record& record) const {
        if (record.group.has_lifecycle) begin_lifecycle(record);
        if (!record.group.has_operations) return;
        ledger::Calls& calls = record.summary->calls;
        record.awaited.set(false);
        calls.in_call.set(true);
        calls.thread.set(reinterpret_cast<std::uintptr_t>(this));
        record.calls.publish();
        if (record.group.transfer_count != 0) count_transfers(record, 1);
        calls.revision.add(1);
    }

    static void end_operations(Record& record, Result result) {
        if (is_error(result)) {
            record.note_result(result);
            record.calls.take_back();
            count_transfers(record, -1);
        }
        record.calls.settle();
        clear_transfers(record.group);
        if (result == in_progress) {
            record.nonblocking.set(true);
            record.awaited.set(true);
        } else {
            record.summary->calls.in_call.set(false);
        }
        record.summary->calls.revision.add(1);
    }

    static void end(Record& record, Result result) {
        GroupShare& share = record.group;
        const bool has_lifecycle = share.has_lifecycle;
        if (share.has_operations) end_operations(record, result);
        share.has_operations = false;
        share.has_lifecycle = false;
        share.owner.set(nullptr);
        if (has_lifecycle) end_lifecycle(record, result);
    }

    Record* first_;
    unsigned depth_;
};

}  // namespace nccl_diag::probe
