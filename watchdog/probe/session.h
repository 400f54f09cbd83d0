#pragma once

#include "ledger/layout.h"
#include "probe/call_sites.h"
#include "probe/gpu_timer.h"
#include "probe/hash_reuse.h"
#include "probe/libc.h"
#include "probe/registry.h"

namespace nccl_diag::probe {

/// What NCCL holds for the profiler on one communicator.
struct ProfilerContext {
    enum class Phase : std::uint8_t {
        free,
        nameless,   ///< Version 3 names the communicator only with its first event.
        unclaimed,  ///< It may belong to one of the inits that the wrappers are watching.
        joined,
        muted,
    };

    ledger::Cell<Phase> phase;
    Record* record;
    std::uint32_t serial;
    std::uint64_t hash;
    int rank;
    int size;
};

/// A ledger that an agent has been given, and all that goes with it. Starts as zeros.
struct Session {
    ledger::Ledger* ledger;
    bool environment_final;
    int event_mask;                       ///< 0 until the profiler's first init.
    ledger::Cell<std::uint32_t> unbound;  ///< Non-blocking splits whose handle we have yet to learn.
    ProfilerContext contexts[ledger::slot_count];
    HashReuse hash_reuse;
    Registry registry;
    CallSites call_sites;
    GpuTimer gpu_timer;
};

/// Null before the first use of NCCL, without an agent, and again in a forked child.
extern ledger::Cell<Session*> current_session;

/// Has each forked child start without its parent's session.
void follow_forks();

/// Makes the ledger at the first call. Null if there is no agent to take it.
Session* start_session();

/// Guards everything but the counting of operations, which never takes it. Keeps errno.
class SessionLock {
  public:
    SessionLock();
    SessionLock(const SessionLock&) = delete;
    SessionLock& operator=(const SessionLock&) = delete;
    ~SessionLock();

  private:
    KeepErrno keep_;
};

/// A record with the next serial, or null if the ledger is full. Needs the lock.
Record* open_record(Session& session);

/// Names a record, given its rank and the hash that all ranks derive for it. Needs the lock.
void name_record(Session& session, Record& record, std::uint64_t base_id);

std::uint64_t monotonic_ns();

}  // namespace nccl_diag::probe
