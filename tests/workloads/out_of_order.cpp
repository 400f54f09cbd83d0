// Deadlocks: every rank has made its calls, but in an order in which none can finish.
#include "world.h"

static void use_in_opposite_order(const World& world, ncclComm_t first, ncclComm_t second) {
    if (world.rank == odd_rank) std::swap(first, second);
    world.enqueue_sum(first);
    world.enqueue_sum(second);
    world.wait();
}

/// Neighbours swap a buffer: first in a group, which connects them, then one call after the other.
static void exchange(const World& world, size_t count, bool send_first) {
    const Buffer out(count), in(count);
    const int peer = world.rank ^ 1;
    CHECKED(ncclGroupStart());
    world.send(out, peer, world.comm);
    world.receive(in, peer, world.comm);
    CHECKED(ncclGroupEnd());
    world.wait();

    if (send_first) world.send(out, peer, world.comm);
    world.receive(in, peer, world.comm);
    if (!send_first) world.send(out, peer, world.comm);
    world.wait();
    world.step();
}

void opposite_order(const Options& options) {
    World world(options);
    ncclComm_t other = world.split(0);
    world.step(other);
    use_in_opposite_order(world, world.comm, other);
}

// NCCL connects at first use, so here the ranks block on the host, each in its first call.
void opposite_order_first_use(const Options& options) {
    World world(options);
    ncclComm_t first = world.split(0);
    ncclComm_t second = world.split(0);
    use_in_opposite_order(world, first, second);
}

void unpaired_receives(const Options& options) {
    const World world(options);
    exchange(world, 1024, world.rank % 2 == 0 && world.rank != odd_rank);
}

// A small send would fit the buffers on its way, and finish without a receive.
void unpaired_sends(const Options& options) {
    const World world(options);
    exchange(world, 8 << 20, world.rank % 2 == 1 || world.rank == odd_rank);
}
