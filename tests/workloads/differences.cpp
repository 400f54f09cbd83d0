// Ranks whose calls differ: once wrongly, and in every way that NCCL allows.
#include "world.h"

static void sum(const World& world, const Buffer& buffer, size_t count, ncclRedOp_t op = ncclSum) {
    CHECKED(ncclAllReduce(buffer.data(), buffer.data(), count, ncclFloat32, op, world.comm, world.stream));
}

static void own_reduction_handles(const World& world) {
    float factor = 2;
    ncclRedOp_t op{};
    CHECKED(ncclRedOpCreatePreMulSum(&op, &factor, ncclFloat32, ncclScalarHostImmediate, world.comm));
    world.buffer.fill(1, world.stream);
    sum(world, world.buffer, world.buffer.count(), op);
    world.buffer.expect(factor * world.size, world.stream);
    CHECKED(ncclRedOpDestroy(op, world.comm));
}

static void own_order_in_a_group(const World& world, bool large_first) {
    const Buffer large(65536);
    const Buffer &first = large_first ? large : world.buffer, &second = large_first ? world.buffer : large;
    large.fill(2, world.stream);
    world.buffer.fill(1, world.stream);
    CHECKED(ncclGroupStart());
    sum(world, first, first.count());
    sum(world, second, second.count());
    CHECKED(ncclGroupEnd());
    large.expect(2 * world.size, world.stream);
    world.buffer.expect(world.size, world.stream);
}

static void own_types_for_the_same_bytes(const World& world, bool as_bytes) {
    const Buffer gathered(world.buffer.count() * world.size);
    const size_t count = world.buffer.count() * (as_bytes ? sizeof(float) : 1);
    const ncclDataType_t type = as_bytes ? ncclUint8 : ncclFloat32;
    float* data = world.buffer.data();
    world.buffer.fill(world.rank + 7, world.stream);
    if (as_bytes) {
        CHECKED(ncclBcast(data, count, type, 0, world.comm, world.stream));
    } else {
        CHECKED(ncclBroadcast(data, data, count, type, 0, world.comm, world.stream));
    }
    CHECKED(ncclAllGather(data, gathered.data(), count, type, world.comm, world.stream));
    gathered.expect(7, world.stream);
}

// Another reduction hangs nothing, at any size.
void early_mismatch(const Options& options) {
    const World world(options);
    world.buffer.fill(0, world.stream);
    // The world's own all-reduce was operation 1.
    for (int operation = 2; operation <= options.count.value_or(5000); ++operation) {
        sum(world, world.buffer, 16, operation == 100 && world.rank == odd_rank ? ncclMax : ncclSum);
        if (operation % 50 == 0) world.wait();
    }
    world.wait();
}

void legitimate_differences(const Options& options) {
    const World world(options);
    const bool odd = world.rank == odd_rank;
    own_reduction_handles(world);
    if (odd) sum(world, world.buffer, 0);
    own_order_in_a_group(world, odd);
    own_types_for_the_same_bytes(world, odd);
    world.step();
    sleep_seconds(options.seconds);
    world.step();
}
