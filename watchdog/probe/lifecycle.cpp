#include "probe/lifecycle.h"

#include <sys/uio.h>
#include <unistd.h>

#include "probe/environment.h"
#include "probe/profiler_contexts.h"
#include "probe/routes.h"
#include "probe/session.h"

namespace nccl_diag::probe {
namespace {

using ledger::State;

/// Reads a word that its owner may have freed; 0 if it is gone.
std::uintptr_t peek(const void* address) {
    std::uintptr_t word = 0;
    const iovec to{&word, sizeof word};
    const iovec from{const_cast<void*>(address), sizeof word};
    return process_vm_readv(getpid(), &to, 1, &from, 1, 0) == sizeof word ? word : 0;
}

bool looks_like_communicator(std::uintptr_t address) {
    constexpr std::uintptr_t nccl_magic = 0x0280028002800280;
    return peek(reinterpret_cast<const void*>(address)) == nccl_magic;
}

bool is_unbound(const Record& record) {
    return record.live && record.nonblocking.get() && record.lineage.result;
}

Record* parent_of(Session& session, const Record& child) {
    if (child.identity.parent_serial == 0) return nullptr;
    for (Record& record : session.registry.used()) {
        if (record.serial() == child.identity.parent_serial) return &record;
    }
    return nullptr;
}

void stop_seeking_handle(Session& session, Record& record) {
    if (is_unbound(record)) session.unbound.add(-1);
    record.lineage.result = nullptr;
}

void take_handle(Session& session, Record& record, Handle handle) {
    stop_seeking_handle(session, record);
    if (handle) session.registry.bind(record, handle);
}

void close_record(Session& session, Record& record, State state) {
    stop_seeking_handle(session, record);
    record.awaited.set(false);
    if (record.state() == State::initialising && !record.has_profiler) mute_contexts_of(session, record);
    record.set_state(state);
    session.registry.retire(record);
    resolve_unclaimed_contexts(session);
}

struct Place {
    int rank;
    int size;
};

/// Asks NCCL where a split has put us. Not under the lock: NCCL calls back into the wrappers.
Place place_in(const Record& record, Handle handle) {
    Place place{record.identity.rank, record.identity.size};
    if (place.rank >= 0 || !handle) return place;
    const KeepErrno keep;
    using Query = Result (*)(Handle, int*);
    const auto rank = reinterpret_cast<Query>(sibling_of(record.lineage.init, "ncclCommUserRank"));
    const auto size = reinterpret_cast<Query>(sibling_of(record.lineage.init, "ncclCommCount"));
    if (rank && size && rank(handle, &place.rank) == success) size(handle, &place.size);
    return place;
}

void succeed(Session& session, Record& record) {
    const Place place = place_in(record, record.handle.get());
    const SessionLock lock;
    if (!record.live || (record.state() != State::initialising && record.state() != State::ready)) return;
    session.hash_reuse.end(record.lineage.base_id, record.identity.id);
    record_environment(session);
    session.environment_final = true;
    if (record.lineage.colourless) return close_record(session, record, State::destroyed);
    record.identity.rank = place.rank;
    record.identity.size = place.size;
    claim_context(session, record);
    record.publish_identity();
    record.set_state(State::ready);
    resolve_unclaimed_contexts(session);
}

void fail(Session& session, Record& record, Result result) {
    const SessionLock lock;
    if (!record.live) return;
    record_environment(session);
    if (result != invalid_argument) {
        session.hash_reuse.end(record.lineage.base_id, record.identity.id);
    } else if (Record* parent = parent_of(session, record)) {
        // NCCL has refused the call without counting it, and the other ranks know nothing of it.
        parent->lineage.splits -= record.identity.origin == ledger::Origin::split;
        parent->summary->life.children.set(--parent->lineage.children);
        parent->bump_revision();
    }
    if (record.state() == State::queued) record.identity.entered_ns = monotonic_ns();
    record.publish_identity();
    close_record(session, record, State::failed);
}

/// A non-blocking split gives its handle only when it is done, in a place that may be gone when we next look.
void await_init(Session& session, Record& record) {
    const SessionLock lock;
    record.nonblocking.set(true);
    session.unbound.add(1);
    Handle handle = __atomic_load_n(record.lineage.result, __ATOMIC_ACQUIRE);
    if (handle || record.identity.parent_serial == 0) take_handle(session, record, handle);
    record.awaited.set(true);
    if (Record* parent = parent_of(session, record)) parent->splitting.set(true);
}

/// Several non-blocking init calls return success while they are still in progress.
bool is_in_progress(const Record& record) {
    if (record.lineage.colourless) return false;
    Handle handle = __atomic_load_n(record.lineage.result, __ATOMIC_ACQUIRE);
    if (!handle) return true;
    const KeepErrno keep;
    using Query = Result (*)(Handle, Result*);
    const auto query = reinterpret_cast<Query>(sibling_of(record.lineage.init, "ncclCommGetAsyncError"));
    Result state = success;
    return query && query(handle, &state) == success && state == in_progress;
}

void end_init(Session& session, Record& record, Result result) {
    if (is_error(result)) return fail(session, record, result);
    if (result == in_progress || is_in_progress(record)) return await_init(session, record);
    {
        const SessionLock lock;
        take_handle(session, record, record.lineage.colourless ? nullptr : *record.lineage.result);
    }
    succeed(session, record);
}

void end_closing(Session& session, Record& record, Result result) {
    const SessionLock lock;
    const State last = record.state() == State::aborted ? State::aborted : State::destroyed;
    if (record.closing == Closing::destroy) return close_record(session, record, last);
    record.awaited.set(result == in_progress);
    if (result == success) record.set_state(last);
    if (is_error(result) && record.state() == State::closing) record.set_state(State::ready);
}

}  // namespace

void begin_lifecycle(Record& record) {
    Session* session = current_session.get();
    if (!session) return;
    const SessionLock lock;
    if (record.closing != Closing::no) {
        // Once the communicator is freed, another thread's init may be given the same address.
        if (record.closing == Closing::destroy) session->registry.unbind(record);
        if (record.state() == State::ready || record.state() == State::initialising) {
            record.set_state(State::closing);
        }
        return;
    }
    if (const Record* parent = parent_of(*session, record)) {
        parent->summary->life.children.set(parent->lineage.children);
        parent->bump_revision();
    }
    record.identity.entered_ns = monotonic_ns();
    record.publish_identity();
    record.set_state(State::initialising);
}

void end_lifecycle(Record& record, Result result) {
    Session* session = current_session.get();
    if (!session) return;
    record.note_result(result);
    if (record.closing != Closing::no) return end_closing(*session, record, result);
    if (record.lineage.result) end_init(*session, record, result);
}

void end_awaited(Record& record, Result result) {
    Session* session = current_session.get();
    if (!session || !record.awaited.replace(true, false)) return;
    record.summary->calls.in_call.set(false);
    record.bump_revision();
    if (record.closing != Closing::no) return end_closing(*session, record, result);
    if (record.state() != State::initialising) return;
    if (is_error(result)) return fail(*session, record, result);
    succeed(*session, record);
}

void end_children(Record& parent, Result result) {
    Session* session = current_session.get();
    if (!session || !parent.splitting.replace(true, false)) return;
    for (;;) {
        Record* child = nullptr;
        {
            const SessionLock lock;
            for (Record& record : session->registry.used()) {
                const bool awaited =
                    record.live && record.state() == State::initialising && record.awaited.get();
                if (awaited && record.identity.parent_serial == parent.serial()) child = &record;
            }
            if (!child) return;
            const std::uintptr_t handle = is_unbound(*child) ? peek(child->lineage.result) : 0;
            if (looks_like_communicator(handle))
                take_handle(*session, *child, reinterpret_cast<Handle>(handle));
        }
        child->note_result(result);
        end_awaited(*child, result);
    }
}

Record* adopt(Handle handle) {
    Session* session = current_session.get();
    if (!session || !handle || session->unbound.get() == 0) return nullptr;
    Record* child = nullptr;
    {
        const SessionLock lock;
        // Another thread may have been quicker.
        if (Record* known = session->registry.find(handle)) return known;
        for (Record& record : session->registry.used()) {
            if (!is_unbound(record)) continue;
            if (peek(record.lineage.result) == reinterpret_cast<std::uintptr_t>(handle)) child = &record;
        }
        if (!child) return nullptr;
        take_handle(*session, *child, handle);
        child->awaited.set(false);
    }
    succeed(*session, *child);
    return child;
}

void abort_record(Record& record, bool handle_ends) {
    Session* session = current_session.get();
    if (!session) return;
    const SessionLock lock;
    session->hash_reuse.end(record.lineage.base_id, record.identity.id);
    // The communicator's splits that are still in progress are aborted with it.
    for (Record& child : session->registry.used()) {
        const bool in_progress_split =
            is_unbound(child) && child.awaited.get() && peek(child.lineage.result) == 0;
        if (in_progress_split && child.identity.parent_serial == record.serial()) {
            close_record(*session, child, State::aborted);
        }
    }
    if (handle_ends) return close_record(*session, record, State::aborted);
    record.set_state(State::aborted);
}

}  // namespace nccl_diag::probe
