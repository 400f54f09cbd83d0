// One rank blocks for good, in ways that could hide it or put the blame on another.
#include <csignal>
#include <cstdio>
#include <thread>

#include "world.h"

[[noreturn, gnu::noinline]] static void wait_for_next_batch(void* /*unused*/ = nullptr) {
    while (true) {
        pause();
    }
}

[[gnu::noinline]] static void wait_for_side_stream() {
    cudaStream_t side = nullptr;
    CHECKED(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking));
    CHECKED(cudaLaunchHostFunc(side, wait_for_next_batch, nullptr));
    CHECKED(cudaStreamSynchronize(side));
}

[[noreturn]] static void log_heartbeats() {
    FILE* log = tmpfile();
    if (log == nullptr) die("cannot make a temporary file");
    for (int beat = 0;; ++beat) {
        fprintf(log, "heartbeat %d: still training\n", beat);
        fflush(log);
        sleep_seconds(0.25);
    }
}

// In the end rank 0 waits in the data group, 1 for 3 in the pipeline, and 3 for 2 in the tensor group.
void groups_behind(const Options& options) {
    World world(options);
    ncclComm_t tensor = world.split(world.rank / 2);
    ncclComm_t stages = world.split(world.rank / 4 * 2 + world.rank % 2);
    ncclComm_t data = world.split(0);
    const int stage = world.rank / 2 % 2;
    for (int step = 1; step <= 3; ++step) {
        if (step == 3 && world.rank == odd_rank) wait_for_next_batch();
        world.step(tensor);
        if (stage == world.rank % 2) {
            world.send(world.buffer, 1 - stage, stages);
        } else {
            world.receive(world.buffer, 1 - stage, stages);
        }
        world.wait();
        world.step(data);
    }
}

void ticking_logger(const Options& options) {
    const World world(options);
    std::thread(log_heartbeats).detach();
    if (world.rank == odd_rank) wait_for_next_batch();
    world.step();
}

void abort_after_death(const Options& options) {
    const World world(options);
    world.step();
    if (world.rank == odd_rank) {
        sleep_seconds(0.2);
        raise(SIGKILL);
    }
    if (world.rank == 1) {
        world.enqueue_sum(world.comm);
        sleep_seconds(0.5);
        CHECKED(ncclCommAbort(world.comm));
        wait_for_next_batch();
    }
    world.step();
}

void cuda_spin(const Options& options) {
    const World world(options);
    if (world.rank == odd_rank) wait_for_side_stream();
    world.step();
}
