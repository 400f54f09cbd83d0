// Jobs that meet a fault and recover by themselves.
#include <utility>

#include "world.h"

/// Waits for an all-reduce that cannot finish, as long as the program's own timeout.
static void time_out(const World& world, double seconds) {
    world.enqueue_sum(world.comm);
    for (int poll = 0; poll < seconds * 20; ++poll) {
        if (cudaStreamQuery(world.stream) != cudaErrorNotReady)
            die("an all-reduce ended without one of its ranks");
        sleep_seconds(0.05);
    }
}

static void carry_on(const World& world, double seconds) {
    for (int step = 0; step < 10; ++step) {
        world.step();
        sleep_seconds(seconds / 10);
    }
}

static void shrink(const Options& options, bool stall_first) {
    World world(options);
    // A second all-reduce ensures that no rank is still connecting when one leaves.
    world.step();
    if (world.rank == odd_rank) {
        sleep_seconds(0.2);
        // No clean-up, as in a crash, but a status that leaves srun's at 0.
        _exit(0);
    }
    if (stall_first) {
        time_out(world, options.seconds);
    } else {
        sleep_seconds(options.seconds);
    }
    int excluded = odd_rank;
    ncclComm_t survivors = nullptr;
    CHECKED(ncclCommShrink(world.comm, &excluded, 1, &survivors, nullptr, NCCL_SHRINK_ABORT));
    CHECKED(ncclCommAbort(std::exchange(world.comm, survivors)));
    carry_on(world, options.seconds);
}

void abort_reinit(const Options& options) {
    World world(options);
    if (world.rank == odd_rank) {
        sleep_seconds(options.seconds);
    } else {
        time_out(world, options.seconds);
    }
    CHECKED(ncclCommAbort(world.comm));
    CHECKED(ncclCommInitRank(&world.comm, world.size, world.ids[1], world.rank));
    carry_on(world, options.seconds);
}

void shrink_after_death(const Options& options) {
    shrink(options, false);
}
void shrink_after_stall(const Options& options) {
    shrink(options, true);
}
