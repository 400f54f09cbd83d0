#pragma once

#include <span>

#include "probe/nccl_abi.h"
#include "probe/record.h"

/// A communicator's way from init to its end, as the wrappers see it. Each function takes the session's lock.
/// None is inlined, or every wrapper would hold a copy of them all.
namespace nccl_diag::probe {

/// The arguments of any call that makes a communicator.
struct InitCall {
    const char* name;
    const void* function;
    ledger::Origin origin;
    Handle* result;
    const UniqueId* unique_id = nullptr;
    int rank = -1;
    int size = 0;
    Handle parent = nullptr;
    int colour = 0;
    std::span<const int> excluded = {};
    std::uint64_t call_number = 0;  ///< Of an InitAll, from unique_number().
    const void* config = nullptr;
};

/// A number that no other call in the job gets.
[[gnu::noinline]] std::uint64_t unique_number();

/// The first sign that the process uses NCCL, or a later chance to read its environment.
[[gnu::noinline]] void note_use_of_nccl();

/// A queued record for the call; null without a ledger or room in it.
[[gnu::noinline]] Record* open_init(const InitCall& call, const void* caller);

/// NCCL is about to do the init, finalize or destroy that the record was queued for.
[[gnu::noinline]] void begin_lifecycle(Record& record);
/// That call has returned, and its work is over unless `result` says that it is in progress.
[[gnu::noinline]] void end_lifecycle(Record& record, Result result);

/// ncclCommGetAsyncError has said that the work which the record awaited is over.
[[gnu::noinline]] void end_awaited(Record& record, Result result);
/// ncclCommGetAsyncError has said so of a parent, which also ends its non-blocking splits.
[[gnu::noinline]] void end_children(Record& parent, Result result);

/// The non-blocking split that has made `handle`, and must therefore be ready; null if there is none.
[[gnu::noinline]] Record* adopt(Handle handle);

/// `handle_ends` is false for a revoke, after which the communicator is still to be destroyed.
[[gnu::noinline]] void abort_record(Record& record, bool handle_ends);

}  // namespace nccl_diag::probe
