// Every NCCL function that the probe stands in front of.

#include <cstring>

#include "probe/routes.h"
#include "probe/watch.h"

namespace nccl_diag::probe {
namespace {

using ledger::Origin;
using enum ledger::Function;
using ledger::HostCall;
using Size = std::size_t;

template <typename T>
std::span<const T> list_of(const T* items, int count) {
    return items && count > 0 ? std::span(items, count) : std::span<const T>();
}

P2p p2p(ledger::Direction direction, int peer, Size count, int type) {
    return {direction, peer, count * ledger::size_of(type_of(type))};
}

InitCall with(const void* config, InitCall call) {
    call.config = config;
    return call;
}

}  // namespace

// From 2.31 a collective has a second form, whose last argument plays no part in matching it.
#define NCCL_DIAG_AND_CONFIG_PARAMETER(...) (__VA_ARGS__, const void* config)
#define NCCL_DIAG_AND_CONFIG(...) (__VA_ARGS__, config)
#define NCCL_DIAG_WITH_CONFIG(WRAP, function, parameters, arguments, watch) \
    WRAP(function, parameters, arguments, watch)                            \
    WRAP(function##Config, NCCL_DIAG_AND_CONFIG_PARAMETER parameters, NCCL_DIAG_AND_CONFIG arguments, watch)

// WRAP(name, (parameters), (arguments), what to do). The last may use `call`, `name` and `real`.
// clang-format off
#define NCCL_DIAG_WRAPPED_FUNCTIONS(WRAP) \
    NCCL_DIAG_WITH_CONFIG(WRAP, ncclAllReduce, \
         (const void* from, void* to, Size count, int type, int op, Handle comm, void* stream), \
         (from, to, count, type, op, comm, stream), \
         watch_collective(call, on_stream(comm, stream), reducing(all_reduce, count, type, op))) \
    WRAP(ncclAllReduceWithBias, \
         (const void* from, void* to, Size count, int type, int op, Handle comm, void* stream, \
          const void* bias), \
         (from, to, count, type, op, comm, stream, bias), \
         watch_collective(call, on_stream(comm, stream), reducing(all_reduce, count, type, op))) \
    NCCL_DIAG_WITH_CONFIG(WRAP, ncclReduce, \
         (const void* from, void* to, Size count, int type, int op, int root, Handle comm, void* stream), \
         (from, to, count, type, op, root, comm, stream), \
         watch_collective(call, on_stream(comm, stream), reducing(reduce, count, type, op, root))) \
    NCCL_DIAG_WITH_CONFIG(WRAP, ncclReduceScatter, \
         (const void* from, void* to, Size count, int type, int op, Handle comm, void* stream), \
         (from, to, count, type, op, comm, stream), \
         watch_collective(call, on_stream(comm, stream), reducing(reduce_scatter, count, type, op))) \
    NCCL_DIAG_WITH_CONFIG(WRAP, ncclBroadcast, \
         (const void* from, void* to, Size count, int type, int root, Handle comm, void* stream), \
         (from, to, count, type, root, comm, stream), \
         watch_collective(call, on_stream(comm, stream), moving(broadcast, count, type, root))) \
    WRAP(ncclBcast, (void* data, Size count, int type, int root, Handle comm, void* stream), \
         (data, count, type, root, comm, stream), \
         watch_collective(call, on_stream(comm, stream), moving(broadcast, count, type, root))) \
    NCCL_DIAG_WITH_CONFIG(WRAP, ncclAllGather, \
         (const void* from, void* to, Size count, int type, Handle comm, void* stream), \
         (from, to, count, type, comm, stream), \
         watch_collective(call, on_stream(comm, stream), moving(all_gather, count, type))) \
    NCCL_DIAG_WITH_CONFIG(WRAP, ncclAlltoAll, \
         (const void* from, void* to, Size count, int type, Handle comm, void* stream), \
         (from, to, count, type, comm, stream), \
         watch_collective(call, on_stream(comm, stream), moving(all_to_all, count, type))) \
    WRAP(ncclAllToAll, (const void* from, void* to, Size count, int type, Handle comm, void* stream), \
         (from, to, count, type, comm, stream), \
         watch_collective(call, on_stream(comm, stream), moving(all_to_all, count, type))) \
    WRAP(ncclAllToAllv, \
         (const void* from, const Size* from_counts, const Size* from_offsets, void* to, \
          const Size* to_counts, const Size* to_offsets, int type, Handle comm, void* stream), \
         (from, from_counts, from_offsets, to, to_counts, to_offsets, type, comm, stream), \
         watch_operation(call, on_stream(comm, stream), moving(all_to_all_v, 0, type))) \
    WRAP(ncclAlltoAllv, \
         (const void* from, const Size* from_counts, const Size* from_offsets, void* to, \
          const Size* to_counts, const Size* to_offsets, int type, Handle comm, void* stream), \
         (from, from_counts, from_offsets, to, to_counts, to_offsets, type, comm, stream), \
         watch_operation(call, on_stream(comm, stream), moving(all_to_all_v, 0, type))) \
    NCCL_DIAG_WITH_CONFIG(WRAP, ncclGather, \
         (const void* from, void* to, Size count, int type, int root, Handle comm, void* stream), \
         (from, to, count, type, root, comm, stream), \
         watch_collective(call, on_stream(comm, stream), moving(gather, count, type, root))) \
    NCCL_DIAG_WITH_CONFIG(WRAP, ncclScatter, \
         (const void* from, void* to, Size count, int type, int root, Handle comm, void* stream), \
         (from, to, count, type, root, comm, stream), \
         watch_collective(call, on_stream(comm, stream), moving(scatter, count, type, root))) \
    WRAP(ncclSend, (const void* data, Size count, int type, int peer, Handle comm, void* stream), \
         (data, count, type, peer, comm, stream), \
         watch_operation(call, on_stream(comm, stream), p2p(ledger::sending, peer, count, type))) \
    WRAP(ncclRecv, (void* data, Size count, int type, int peer, Handle comm, void* stream), \
         (data, count, type, peer, comm, stream), \
         watch_operation(call, on_stream(comm, stream), p2p(ledger::receiving, peer, count, type))) \
    WRAP(ncclPutSignal, \
         (const void* data, Size count, int type, int peer, void* window, Size offset, int signal, \
          int context, unsigned flags, Handle comm, void* stream), \
         (data, count, type, peer, window, offset, signal, context, flags, comm, stream), \
         watch_operation(call, comm, ledger::signalling, peer)) \
    WRAP(ncclSignal, (int peer, int signal, int context, unsigned flags, Handle comm, void* stream), \
         (peer, signal, context, flags, comm, stream), watch_operation(call, comm, ledger::signalling, peer)) \
    WRAP(ncclWaitSignal, (int count, const SignalWait* waits, Handle comm, void* stream), \
         (count, waits, comm, stream), watch_operation(call, comm, list_of(waits, count))) \
    WRAP(ncclCommWindowRegister, (Handle comm, void* data, Size size, void** window, int flags), \
         (comm, data, size, window, flags), watch_operation(call, comm, HostCall::window_register)) \
    WRAP(ncclDevCommCreate, (Handle comm, const void* needs, void* made), (comm, needs, made), \
         watch_operation(call, comm, HostCall::device_comm_create)) \
    WRAP(ncclCommSuspend, (Handle comm, int flags), (comm, flags), \
         watch_operation(call, comm, HostCall::suspend)) \
    WRAP(ncclCommResume, (Handle comm), (comm), watch_operation(call, comm, HostCall::resume)) \
    /* This may be the program's first call, with which NCCL opens its log. */ \
    WRAP(ncclMemAlloc, (void** data, Size size), (data, size), call()) \
    WRAP(ncclGroupStart, (), (), watch_group_start(call)) \
    WRAP(ncclGroupEnd, (), (), watch_group_end(call, GroupEnd::launch)) \
    WRAP(ncclGroupSimulateEnd, (void* info), (info), watch_group_end(call, GroupEnd::simulate)) \
    WRAP(ncclGetUniqueId, (UniqueId* id), (id), watch_unique_id(call)) \
    WRAP(ncclCommInitRank, (Handle* comm, int size, UniqueId id, int rank), (comm, size, id, rank), \
         watch_init(call, {name, real, Origin::unique_id, comm, &id, rank, size})) \
    WRAP(ncclCommInitRankConfig, (Handle* comm, int size, UniqueId id, int rank, void* config), \
         (comm, size, id, rank, config), \
         watch_init(call, with(config, {name, real, Origin::unique_id, comm, &id, rank, size}))) \
    WRAP(ncclCommInitRankScalable, \
         (Handle* comm, int size, int rank, int id_count, const UniqueId* ids, void* config), \
         (comm, size, rank, id_count, ids, config), \
         watch_init(call, with(config, {name, real, Origin::unique_id, comm, id_count > 0 ? ids : nullptr, rank, size}))) \
    WRAP(ncclCommInitAll, (Handle* comms, int size, const int* devices), (comms, size, devices), \
         watch_init_all(call, {name, real, Origin::init_all, comms, nullptr, 0, size})) \
    WRAP(ncclCommSplit, (Handle parent, int colour, int key, Handle* comm, void* config), \
         (parent, colour, key, comm, config), \
         watch_init(call, with(config, {name, real, Origin::split, comm, nullptr, -1, 0, parent, colour}))) \
    WRAP(ncclCommShrink, (Handle parent, int* excluded, int count, Handle* comm, void* config, int flags), \
         (parent, excluded, count, comm, config, flags), \
         watch_init(call, with(config, {name, real, Origin::shrink, comm, nullptr, -1, 0, parent, 0, \
                           list_of(excluded, count)}))) \
    WRAP(ncclCommGrow, (Handle parent, int size, const UniqueId* id, int rank, Handle* comm, void* config), \
         (parent, size, id, rank, comm, config), \
         watch_init(call, with(config, {name, real, Origin::grow, comm, id, rank, size, parent}))) \
    WRAP(ncclCommGetAsyncError, (Handle comm, Result* state), (comm, state), \
         watch_async_error(call, comm, state)) \
    WRAP(ncclCommFinalize, (Handle comm), (comm), watch_closing(call, comm, Closing::finalize)) \
    WRAP(ncclCommDestroy, (Handle comm), (comm), watch_closing(call, comm, Closing::destroy)) \
    WRAP(ncclCommAbort, (Handle comm), (comm), watch_abort(call, comm, true)) \
    WRAP(ncclCommRevoke, (Handle comm, int flags), (comm, flags), watch_abort(call, comm, false))
// clang-format on

#define NCCL_DIAG_NUMBER(function, ...) number_of_##function,
enum : std::uint8_t { NCCL_DIAG_WRAPPED_FUNCTIONS(NCCL_DIAG_NUMBER) wrapped_count };

// Each has two entrances: the exported symbol, and the address that the dlsym hook gives out.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define NCCL_DIAG_ENTRY_POINTS(function, parameters, arguments, watch)                                \
    static ledger::Cell<void*> looked_up_##function;                                                  \
    static constexpr auto watched_##function = [](void* real) {                                       \
        return [real] parameters -> Result {                                                          \
            [[maybe_unused]] const char* name = #function;                                            \
            const auto call = [=] { return reinterpret_cast<Result(*) parameters>(real) arguments; }; \
            return real ? watch : invalid_usage;                                                      \
        };                                                                                            \
    };                                                                                                \
    [[gnu::flatten]] static Result through_handle_##function parameters {                             \
        this_thread.caller = __builtin_return_address(0);                                             \
        return watched_##function(looked_up_##function.get()) arguments;                              \
    }                                                                                                 \
    NCCL_DIAG_EXPORT __attribute__((flatten)) Result function parameters {                            \
        this_thread.caller = __builtin_return_address(0);                                             \
        void* real = route(number_of_##function, #function, __builtin_return_address(0));             \
        return watched_##function(real) arguments;                                                    \
    }
// NOLINTEND(bugprone-macro-parentheses)
NCCL_DIAG_WRAPPED_FUNCTIONS(NCCL_DIAG_ENTRY_POINTS)

#define NCCL_DIAG_WRAPPED_ENTRY(function, ...) \
    {#function, reinterpret_cast<void*>(through_handle_##function), &looked_up_##function},
static_assert(wrapped_count <= max_wrapped);
static const WrappedFunction all_wrapped[wrapped_count] = {
    NCCL_DIAG_WRAPPED_FUNCTIONS(NCCL_DIAG_WRAPPED_ENTRY)};

std::span<const WrappedFunction> wrapped_functions() {
    return all_wrapped;
}

const WrappedFunction* wrapped_function(const char* name) {
    for (const WrappedFunction& wrapped : all_wrapped) {
        if (std::strcmp(wrapped.name, name) == 0) return &wrapped;
    }
    return nullptr;
}

}  // namespace nccl_diag::probe
