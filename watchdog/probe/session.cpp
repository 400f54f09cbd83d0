#include "probe/session.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <ctime>

#include "probe/agent_link.h"
#include "probe/python_errors.h"
#include "probe/tracing.h"
#include "probe/watch.h"

namespace nccl_diag::probe {

ledger::Cell<Session*> current_session;

namespace {

pthread_mutex_t session_mutex = PTHREAD_MUTEX_INITIALIZER;
bool session_tried = false;
pid_t session_pid = 0;
std::uint32_t last_serial = 0;

void* map_private(void* at, std::size_t size) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0);
    void* memory = mmap(at, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    return memory == MAP_FAILED ? nullptr : memory;
}

void record_exit(int status, void* /*unused*/) {
    Session* session = current_session.get();
    // A child made without the fork handlers still has its parent's ledger.
    if (session && getpid() == session_pid) session->ledger->exit_status_plus_one.set((status & 0xff) + 1);
}

void start_afresh_in_child() {
    const KeepErrno keep;
    // Inherited pointers into the ledger stay valid, but no longer reach the parent's.
    if (Session* inherited = current_session.get()) map_private(inherited->ledger, sizeof(ledger::Ledger));
    current_session.set(nullptr);
    session_mutex = PTHREAD_MUTEX_INITIALIZER;
    session_tried = false;
    this_thread.group.forget_thread();
    let_agent_trace_after_fork();
}

Session* make_session() {
    auto* session = static_cast<Session*>(map_private(nullptr, sizeof(Session)));
    if (!session) return nullptr;
    session->ledger = share_ledger();
    if (!session->ledger) {
        munmap(session, sizeof(Session));
        return nullptr;
    }
    // Little of the session is ever touched, so huge pages would waste memory.
    madvise(session, sizeof(Session), MADV_NOHUGEPAGE);
    session->registry.attach(*session->ledger);
    session->call_sites.attach(session->ledger->program);
    if (session->call_sites.python().layout) copy_python_errors();
    session_pid = getpid();
    on_exit(record_exit, nullptr);
    return session;
}

}  // namespace

SessionLock::SessionLock() {
    pthread_mutex_lock(&session_mutex);
}

SessionLock::~SessionLock() {
    pthread_mutex_unlock(&session_mutex);
}

void follow_forks() {
    if (agent_pid() != 0) pthread_atfork(nullptr, nullptr, start_afresh_in_child);
}

Session* start_session() {
    const SessionLock lock;
    // There is no second try: a ledger that lacked the first communicators would make this rank look absent.
    if (!session_tried) current_session.set(make_session());
    session_tried = true;
    return current_session.get();
}

Record* open_record(Session& session) {
    return session.registry.open(++last_serial);
}

void name_record(Session& session, Record& record, std::uint64_t base_id) {
    record.lineage.base_id = base_id;
    const std::uint64_t latest = session.hash_reuse.id_for(base_id);
    for (const Record& other : session.registry.used()) {
        const bool same_rank = record.identity.rank >= 0 && other.identity.rank == record.identity.rank;
        if (other.live && other.identity.id == latest && same_rank) session.hash_reuse.end(base_id, latest);
    }
    record.identity.id = session.hash_reuse.id_for(base_id);
}

std::uint64_t monotonic_ns() {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * std::uint64_t{1'000'000'000} + now.tv_nsec;
}

}  // namespace nccl_diag::probe
