#include "probe/profiler_contexts.h"

namespace nccl_diag::probe {
namespace {

using ledger::State;
using Phase = ProfilerContext::Phase;

bool may_claim(const Record& record) {
    const bool unfinished = record.state() == State::initialising || record.identity.rank < 0;
    return record.live && record.lineage.init && !record.has_profiler && unfinished;
}

bool any_may_claim(Session& session) {
    for (const Record& record : session.registry.used()) {
        if (may_claim(record)) return true;
    }
    return false;
}

void join(const Session& session, ProfilerContext& context, Record& record) {
    const bool sees_gpu = session.event_mask & channel_event;
    record.has_profiler = true;
    record.sees_replays = sees_gpu;
    record.identity.nccl_hash = context.hash;
    record.summary->life.profiled.set(sees_gpu);
    record.publish_identity();
    context.record = &record;
    context.serial = record.serial();
    // Without the GPU's events, launches add nothing to what the wrappers count.
    context.phase.set(sees_gpu || !record.lineage.init ? Phase::joined : Phase::muted);
}

bool was_predicted(const Record& record, const ProfilerContext& context) {
    return record.lineage.predicted_hash == context.hash && record.identity.rank == context.rank;
}

bool could_be(const Record& record, const ProfilerContext& context) {
    return record.identity.rank == context.rank && record.identity.size == context.size;
}

}  // namespace

ProfilerContext* open_context(Session& session, std::uint64_t hash, int rank, int size) {
    for (ProfilerContext& context : session.contexts) {
        if (context.phase.get() != Phase::free) continue;
        context = {{}, nullptr, 0, hash, rank, size};
        if (size == 0) {
            context.phase.set(any_may_claim(session) ? Phase::muted : Phase::nameless);
            return &context;
        }
        context.phase.set(Phase::unclaimed);
        for (Record& record : session.registry.used()) {
            if (!may_claim(record) || !was_predicted(record, context)) continue;
            join(session, context, record);
            return &context;
        }
        resolve_unclaimed_contexts(session);
        return &context;
    }
    return nullptr;
}

void close_context(Session& session, ProfilerContext& context) {
    Record* record = context.record;
    if (record && record->serial() == context.serial && !record->lineage.init) {
        session.hash_reuse.end(record->lineage.base_id, record->identity.id);
        record->set_state(State::destroyed);
        session.registry.retire(*record);
    }
    context.phase.set(Phase::free);
}

void give_own_record(Session& session, ProfilerContext& context) {
    context.phase.set(Phase::muted);
    // A non-blocking split whose handle the wrappers never learnt: its launches still belong to its record.
    for (Record& record : session.registry.used()) {
        if (!may_claim(record) || record.lineage.predicted_hash != context.hash || record.identity.rank >= 0)
            continue;
        record.identity.rank = context.rank;
        record.identity.size = context.size;
        record.summary->life.wrapped.set(false);
        record.set_state(State::ready);
        return join(session, context, record);
    }
    Record* record = open_record(session);
    if (!record) return;
    record->identity.rank = context.rank;
    record->identity.size = context.size;
    record->identity.entered_ns = monotonic_ns();
    name_record(session, *record, context.hash);
    join(session, context, *record);
    // NCCL tells the profiler of a communicator once all its ranks have met, and never that its init is over.
    record->set_state(State::ready);
}

void claim_context(Session& session, Record& record) {
    if (record.has_profiler) return;
    ProfilerContext* likely = nullptr;
    int likely_count = 0;
    for (ProfilerContext& context : session.contexts) {
        if (context.phase.get() != Phase::unclaimed) continue;
        if (was_predicted(record, context)) return join(session, context, record);
        if (!could_be(record, context)) continue;
        likely = &context;
        ++likely_count;
    }
    if (likely_count == 1) return join(session, *likely, record);
    // A wrong guess would count one communicator's launches on another.
    for (ProfilerContext& context : session.contexts) {
        if (context.phase.get() == Phase::unclaimed && could_be(record, context))
            context.phase.set(Phase::muted);
    }
}

void mute_contexts_of(Session& session, const Record& record) {
    for (ProfilerContext& context : session.contexts) {
        const bool its_own = record.lineage.predicted_hash == context.hash || could_be(record, context);
        if (context.phase.get() == Phase::unclaimed && its_own) context.phase.set(Phase::muted);
    }
}

void resolve_unclaimed_contexts(Session& session) {
    if (any_may_claim(session)) return;
    for (ProfilerContext& context : session.contexts) {
        if (context.phase.get() == Phase::unclaimed) give_own_record(session, context);
    }
}

}  // namespace nccl_diag::probe
