#pragma once

#include "probe/session.h"

/// Joins the profiler's view of a communicator to the wrappers'. The profiler's init may come on any thread,
/// in the midst of several inits, and before a split knows its rank. So its context waits until an init has
/// finished and claims it. One that no init can claim gets a record of its own. All need the session's lock.
namespace nccl_diag::probe {

/// Null if there is no room. A `size` of 0 means that the communicator is not named yet.
ProfilerContext* open_context(Session& session, std::uint64_t hash, int rank, int size);
void close_context(Session& session, ProfilerContext& context);

/// An event has come for a context that is not joined, so no init is going to claim it.
void give_own_record(Session& session, ProfilerContext& context);

/// The record's init has finished, and its rank is known.
void claim_context(Session& session, Record& record);

/// The record's init has failed, and what it would have claimed is no communicator.
void mute_contexts_of(Session& session, const Record& record);

/// Gives unclaimed contexts their own records, if no init is left that could claim them.
void resolve_unclaimed_contexts(Session& session);

}  // namespace nccl_diag::probe
