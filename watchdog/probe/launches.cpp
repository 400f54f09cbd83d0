#include "probe/launches.h"

#include <algorithm>

#include "probe/session.h"

namespace nccl_diag::probe {
namespace {

using ledger::Function;
using ledger::Type;

/// A hash that separates NCCL's few names, at less cost than comparing with each.
constexpr std::uint64_t code_of(const char* name) {
    std::uint64_t code = 0;
    for (; name && *name != '\0'; ++name) {
        code = std::rotl(code, 7) ^ static_cast<unsigned char>(*name);
    }
    return code;
}

Function function_named(const char* name) {
    switch (code_of(name)) {
        case code_of("AllReduce"):
            return Function::all_reduce;
        case code_of("Reduce"):
            return Function::reduce;
        case code_of("ReduceScatter"):
            return Function::reduce_scatter;
        case code_of("Broadcast"):
            return Function::broadcast;
        case code_of("AllGather"):
            return Function::all_gather;
        default:
            return Function::other;
    }
}

Type type_named(const char* name) {
    switch (code_of(name)) {
        case code_of("ncclInt8"):
            return Type::int8;
        case code_of("ncclUint8"):
            return Type::uint8;
        case code_of("ncclInt32"):
            return Type::int32;
        case code_of("ncclUint32"):
            return Type::uint32;
        case code_of("ncclInt64"):
            return Type::int64;
        case code_of("ncclUint64"):
            return Type::uint64;
        case code_of("ncclFloat16"):
            return Type::float16;
        case code_of("ncclFloat32"):
            return Type::float32;
        case code_of("ncclFloat64"):
            return Type::float64;
        case code_of("ncclBfloat16"):
            return Type::bfloat16;
        case code_of("ncclFloat8e4m3"):
            return Type::float8e4m3;
        case code_of("ncclFloat8e5m2"):
            return Type::float8e5m2;
        default:
            return Type::unknown;
    }
}

/// NCCL pairs the GPU's progress with operations by counting on both sides. Once the two counts differ, it
/// reports each operation at another one's time, for good. The launches stay right.
void distrust_gpu_events(const Record& record) {
    if (record.identity.size > 1 && record.summary->life.profiled.get()) {
        record.summary->life.profiled.set(false);
        record.bump_revision();
    }
}

void note_launch(Record& record, bool replayed) {
    // The host's count follows the communicator's latest call, and not the kernel that is launched.
    if (replayed != record.launch.capturing.get()) distrust_gpu_events(record);
    // A non-blocking call has connected by now, whether or not the program asks.
    if (record.nonblocking.get() && !replayed) record.summary->calls.in_call.set(false);
}

EventHandle event_handle_for(const Record& record, EventHandle::Kind kind, std::size_t place,
                             std::uint64_t number) {
    return {kind, false, record.slot, record.serial(), record.launch.kernel, place, number};
}

Record* record_of(EventHandle event_handle) {
    Session* session = current_session.get();
    if (!session || event_handle.kind < EventHandle::collective) return nullptr;
    Record& record = session->registry.at(event_handle.slot);
    const bool same =
        record.summary && record.serial() % (1 << EventHandle::generation_bits) == event_handle.generation;
    return same ? &record : nullptr;
}

/// How far `later` is ahead of `earlier`, going by their low `bits`.
std::int64_t lead_of(std::uint64_t later, std::uint64_t earlier, unsigned bits) {
    return static_cast<std::int64_t>((later - earlier) << (64 - bits)) >> (64 - bits);
}

/// Raises `highest` to the handle's number, and returns that number with its high bits restored.
std::uint64_t advance(ledger::Cell<std::uint64_t>& highest, EventHandle event_handle) {
    const std::int64_t lead = lead_of(event_handle.number, highest.get(), EventHandle::number_bits);
    const std::uint64_t number = highest.get() + lead;
    if (lead > 0) highest.set(number);
    return number;
}

ledger::Direction direction_of(EventHandle event_handle) {
    return event_handle.kind == EventHandle::receive ? ledger::receiving : ledger::sending;
}

/// A communicator's kernels run one after another, so a new kernel clears any stop that was missed.
void enter_kernel(Record& record, EventHandle event_handle) {
    if (lead_of(event_handle.kernel, record.gpu.kernel, EventHandle::kernel_bits) > 0) {
        record.summary->gpu.busy[ledger::sending].set(0);
        record.summary->gpu.busy[ledger::receiving].set(0);
    }
    record.gpu.kernel = event_handle.kernel;
}

void add_time_inside(Record& record, std::uint64_t since_ns, std::uint64_t until_ns) {
    // Collectives of one kernel overlap.
    since_ns = std::max(since_ns, record.gpu.timed_until_ns);
    if (until_ns <= since_ns) return;
    record.gpu.timed_until_ns = until_ns;
    ledger::Gpu& gpu = record.summary->gpu;
    gpu.inside_ns.add(until_ns - since_ns);
    std::uint64_t limit_ns = 1'000'000;
    for (ledger::Cell<std::uint64_t>& count : gpu.longer_than) {
        if (until_ns - since_ns <= limit_ns) break;
        count.add(1);
        limit_ns *= 10;
    }
}

}  // namespace

EventHandle launch_collective(Record& record, const CollectiveFields& fields, bool replayed) {
    note_launch(record, replayed);
    const Function function = function_named(fields.function);
    const bool rooted = function == Function::broadcast || function == Function::reduce;
    // Launches are in the order that the GPU runs them, so a group needs no care here.
    CountsWriter& counts = record.launch.counts;
    counts.append({fields.count, rooted ? fields.root : ledger::no_root, function, type_named(fields.type),
                   ledger::Reduction::none, 0});
    counts.publish();
    counts.commit();
    record.summary->launches.revision.add(1);
    const bool waits_for_all = !rooted && function != Function::other;
    return event_handle_for(record, waits_for_all ? EventHandle::timed_collective : EventHandle::collective,
                            0, counts.count());
}

EventHandle launch_p2p(Record& record, const P2pFields& fields, bool replayed) {
    if (fields.peer < 0 || !fields.function) return {};
    note_launch(record, replayed);
    const bool receives = fields.function[0] == 'R';
    const bool with_self = fields.peer == record.identity.rank;
    // The GPU counts a send to oneself and the host does not, so their counts differ from here on.
    if (with_self) distrust_gpu_events(record);
    const std::size_t index = record.peer_index(fields.peer);
    std::uint64_t number = 0;
    if (index < ledger::peer_capacity) {
        ledger::Peer& peer = record.detail->peers[index];
        number = peer.launched[receives].get() + 1;
        peer.launched[receives].set(number);
        if (with_self) peer.started[receives].set(number);
    }
    record.summary->launches.p2p_ops.add(1);
    record.summary->launches.revision.add(1);
    return with_self
               ? EventHandle{}
               : event_handle_for(record, receives ? EventHandle::receive : EventHandle::send, index, number);
}

void check_sequence(Record& record, const CollectiveFields& fields) {
    std::uint64_t& next = record.launch.next_sequence[static_cast<int>(function_named(fields.function))];
    // A graph replay repeats a sequence number.
    if (fields.sequence < next) record.summary->life.launches_partial.set(true);
    next = fields.sequence + 1;
}

EventHandle start_channel(EventHandle operation, unsigned channel, std::uint64_t timer_ns) {
    Record* record = record_of(operation);
    if (!record || operation.on_gpu) return {};
    ledger::Gpu& gpu = record->summary->gpu;
    const ledger::Direction direction = direction_of(operation);
    channel %= ledger::channel_count;
    enter_kernel(*record, operation);

    ledger::Work work{operation.number, operation.place, operation.kind >= EventHandle::send};
    if (!work.is_p2p) {
        const std::uint64_t before = gpu.started.get();
        work.number = advance(gpu.started, operation);
        // Only the first channel to start an operation is timed.
        const bool timed = operation.kind == EventHandle::timed_collective && work.number > before;
        record->gpu.timed_since_ns[channel] = timed ? timer_ns : 0;
    } else if (work.peer < ledger::peer_capacity) {
        work.number = advance(record->detail->peers[work.peer].started[direction], operation);
    }
    record->detail->lanes[direction][channel].set(work);
    gpu.busy[direction].set(gpu.busy[direction].get() | std::uint64_t{1} << channel);
    gpu.revision.add(1);

    operation.on_gpu = true;
    operation.place = channel;
    return operation;
}

void stop_channel(EventHandle share, std::uint64_t timer_ns) {
    Record* record = share.on_gpu ? record_of(share) : nullptr;
    if (!record) return;
    ledger::Gpu& gpu = record->summary->gpu;
    const ledger::Direction direction = direction_of(share);
    const std::size_t channel = share.place % ledger::channel_count;
    const std::uint64_t busy = gpu.busy[direction].get();
    if ((busy >> channel & 1) == 0) return;
    // NCCL may skip a start, and then stops the handle that an earlier operation left behind.
    const ledger::Work work = record->detail->lanes[direction][channel].get();
    if (lead_of(share.number, work.number, EventHandle::number_bits) != 0) return;

    const std::uint64_t since_ns = work.is_p2p ? 0 : record->gpu.timed_since_ns[channel];
    if (since_ns != 0) add_time_inside(*record, since_ns, timer_ns);
    gpu.busy[direction].set(busy & ~(std::uint64_t{1} << channel));
    gpu.revision.add(1);
}

}  // namespace nccl_diag::probe
