#include "probe/profiler.h"

#include <sys/statvfs.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "probe/environment.h"
#include "probe/launches.h"
#include "probe/loaded.h"
#include "probe/profiler_contexts.h"
#include "probe/routes.h"

namespace nccl_diag::probe {
namespace {

using Phase = ProfilerContext::Phase;

/// Channel events make NCCL take some 35 MB of /dev/shm for each rank of each communicator, even within one
/// node, and it crashes if it cannot.
bool has_shared_memory_for(int local_ranks) {
    constexpr std::uint64_t per_rank = std::uint64_t{256} << 20;
    struct statvfs shm {};
    return statvfs("/dev/shm", &shm) == 0 && shm.f_bavail * shm.f_frsize >= per_rank * local_ranks;
}

/// From 2.29, which brought version 6, NCCL turns broadcasts into AllGatherV unless it is told not to. The
/// GPU counts that work and the host does not, and ncclCommDestroy then waits for ever for a channel event.
bool counts_broadcasts(int version, const void* logger) {
    const char* merges = std::getenv("NCCL_ALLGATHERV_ENABLE");
    return version < 6 || (merges && std::strcmp(merges, "0") == 0 && is_known_release(release_of(logger)));
}

/// Before 2.28, which brought version 5, NCCL merges the proxy work behind channel events and fails a large
/// group with "Proxy append out of bounds". RCCL's have not been examined.
bool channel_events_are_safe(int version, int nodes, int size, const void* logger) {
    const char* library = library_at(logger);
    if (version < 5 || (library && std::strstr(library, "librccl"))) return false;
    return counts_broadcasts(version, logger) && has_shared_memory_for(size / std::max(nodes, 1));
}

Result init(int version, void** context, int* mask, std::uint64_t hash, int nodes, int size, int rank,
            const void* logger) {
    const KeepErrno keep;
    *context = nullptr;
    Session* session = start_session();
    if (!session) return success;
    const bool safe = channel_events_are_safe(version, nodes, size, logger);
    const SessionLock lock;
    record_environment(*session);
    // The mask is the whole process's, so the first communicator decides.
    if (session->event_mask == 0) {
        session->event_mask = collective_event | p2p_event | (safe ? channel_event : Event{});
    }
    __atomic_store_n(mask, session->event_mask, __ATOMIC_RELAXED);
    *context = open_context(*session, hash, rank, size);
    return success;
}

Result init_v3(void** context, int* mask) {
    return init(3, context, mask, 0, 0, 0, 0, nullptr);
}

Result init_v4(void** context, int* mask, const char* /*name*/, std::uint64_t hash, int nodes, int size,
               int rank, const void* logger) {
    return init(4, context, mask, hash, nodes, size, rank, logger);
}

template <int version>
Result init_from_v5(void** context, std::uint64_t hash, int* mask, const char* /*name*/, int nodes, int size,
                    int rank, const void* logger) {
    return init(version, context, mask, hash, nodes, size, rank, logger);
}

/// Null for a context that a forked child has inherited.
Session* session_of(const ProfilerContext* context) {
    Session* session = current_session.get();
    return session && context >= session->contexts && context < std::end(session->contexts) ? session
                                                                                            : nullptr;
}

Result finalize(void* opaque) {
    auto* context = static_cast<ProfilerContext*>(opaque);
    if (Session* session = session_of(context)) {
        const SessionLock lock;
        close_context(*session, *context);
    }
    return success;
}

[[gnu::noinline]] void resolve_now(ProfilerContext& context) {
    Session* session = session_of(&context);
    if (!session) return;
    const SessionLock lock;
    if (context.phase.get() == Phase::unclaimed) give_own_record(*session, context);
}

Record* record_of_context(void* opaque) {
    auto* context = static_cast<ProfilerContext*>(opaque);
    if (!context) return nullptr;
    if (context->phase.get() == Phase::unclaimed) resolve_now(*context);
    if (context->phase.get() != Phase::joined) return nullptr;
    return context->record->serial() == context->serial ? context->record : nullptr;
}

EventHandle note_call(Record& record, bool captured) {
    record.launch.capturing.set(captured);
    return {captured ? EventHandle::captured_call : EventHandle::none};
}

EventHandle start_on_host(Record& record, const EventDescription& event) {
    const bool replayed = EventHandle::from(event.parent).kind == EventHandle::captured_call;
    switch (event.type) {
        case collective_event:
            return launch_collective(record, event.collective, replayed);
        case p2p_event:
            return launch_p2p(record, event.p2p, replayed);
        case collective_call_event:
            return note_call(record, event.collective_call.captured);
        case p2p_call_event:
            return note_call(record, event.p2p_call.captured);
        case group_event:
            ++record.launch.kernel;
            return {};
        default:
            return {};
    }
}

Result start_v5(void* context, void** handle, const EventDescription* event) {
    EventHandle event_handle{};
    if (event->type == channel_event) {
        event_handle =
            start_channel(EventHandle::from(event->parent), event->channel.id, event->channel.timer_ns);
    } else if (Record* record = record_of_context(context)) {
        if (event->type == collective_event && !record->sees_replays)
            check_sequence(*record, event->collective);
        event_handle = start_on_host(*record, *event);
    }
    *handle = event_handle.handle();
    return success;
}

void start_without_gpu(void* context, int type, const CollectiveFields& collective, const P2pFields& p2p) {
    Record* record = type == collective_event || type == p2p_event ? record_of_context(context) : nullptr;
    if (!record) return;
    if (type == collective_event) {
        check_sequence(*record, collective);
        launch_collective(*record, collective, false);
    } else {
        launch_p2p(*record, p2p, false);
    }
}

Result start_v4(void* context, void** handle, const EventDescription* event) {
    start_without_gpu(context, event->narrow_type, event->collective, event->p2p);
    *handle = nullptr;
    return success;
}

Result start_v3(void* opaque, void** handle, const EventDescription* event) {
    auto* context = static_cast<ProfilerContext*>(opaque);
    const int type = event->narrow_type;
    if (context && context->phase.get() == Phase::nameless && (type & (collective_event | p2p_event))) {
        const SessionLock lock;
        context->hash = type == collective_event ? event->named_collective.hash : event->named_p2p.hash;
        context->rank = event->rank;
        context->phase.replace(Phase::nameless, Phase::unclaimed);
    }
    start_without_gpu(context, type, event->named_collective.fields, event->named_p2p.fields);
    *handle = nullptr;
    return success;
}

Result record_state(void* handle, int state, const std::uint64_t* timer_ns) {
    if (state == channel_stopped && timer_ns) stop_channel(EventHandle::from(handle), *timer_ns);
    return success;
}

Result stop(void* handle) {
    stop_channel(EventHandle::from(handle), 0);
    return success;
}

constexpr const char* profiler_name = "nccl-diag";
constexpr ProfilerTable<decltype(init_v3)> table_v3{profiler_name, init_v3,      start_v3,
                                                    stop,          record_state, finalize};
constexpr ProfilerTable<decltype(init_v4)> table_v4{profiler_name, init_v4,      start_v4,
                                                    stop,          record_state, finalize};
/// Version 6 only adds events that we do not ask for.
template <int version>
constexpr ProfilerTable<decltype(init_from_v5<5>)> table_from_v5{
    profiler_name, init_from_v5<version>, start_v5, stop, record_state, finalize};

}  // namespace

const void* own_profiler(int version) {
    if (version == 3) return &table_v3;
    if (version == 4) return &table_v4;
    if (version == 5) return &table_from_v5<5>;
    return version == 6 ? &table_from_v5<6> : nullptr;
}

}  // namespace nccl_diag::probe
