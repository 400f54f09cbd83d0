// Healthy jobs in which long waits inside NCCL are part of the design.
#include <cstdlib>

#include "world.h"

[[gnu::noinline]] static void wait_for_request(double seconds) {
    sleep_seconds(seconds);
}

void server(const Options& options) {
    const World world(options);
    float* data = world.buffer.data();
    for (int request = 1; request <= options.count.value_or(3); ++request) {
        if (world.rank == 0) wait_for_request(options.seconds);
        world.buffer.fill(world.rank == 0 ? request : 0, world.stream);
        CHECKED(ncclBroadcast(data, data, world.buffer.count(), ncclFloat32, 0, world.comm, world.stream));
        world.buffer.expect(request, world.stream);
        world.step();
    }
}

// The stand-in is slowed to fit the seconds. On real NCCL only a large count makes it long.
void long_collective(const Options& options) {
    const size_t count = options.count.value_or(4 << 20);
    const double bytes_sent = 1.5 * count * sizeof(float);
    setenv("STANDIN_RATE", std::to_string(static_cast<long>(bytes_sent / options.seconds)).c_str(), 0);
    const World world(options);
    const Buffer large(count);
    large.fill(1, world.stream);
    CHECKED(ncclAllReduce(large.data(), large.data(), count, ncclFloat32, ncclSum, world.comm, world.stream));
    large.expect(world.size, world.stream);
}

// One stage computes at a time. The first pass waits in NCCL's connect, and the second on the GPU.
void pipeline(const Options& options) {
    const World world(options);
    for (int pass = 0; pass < 2; ++pass) {
        if (world.rank > 0) {
            world.receive(world.buffer, world.rank - 1, world.comm);
            world.buffer.expect(world.rank, world.stream);
        }
        compute_for(options.seconds / (world.size - 1));
        world.buffer.fill(world.rank + 1, world.stream);
        if (world.rank + 1 < world.size) world.send(world.buffer, world.rank + 1, world.comm);
        world.step();
    }
}

// The receive is pending on its own stream and communicator while the job goes on.
void early_receive(const Options& options) {
    World world(options);
    ncclComm_t side = world.split(0);
    const Buffer message(1024);
    cudaStream_t side_stream = nullptr;
    CHECKED(cudaStreamCreateWithFlags(&side_stream, cudaStreamNonBlocking));
    const int receiver = odd_rank + 1;
    // The first round is only there to connect the pair.
    for (const int steps : {0, static_cast<int>(options.seconds * 10)}) {
        if (world.rank == receiver) {
            CHECKED(ncclRecv(message.data(), message.count(), ncclFloat32, odd_rank, side, side_stream));
        }
        for (int step = 0; step < steps; ++step) {
            sleep_seconds(0.1);
            world.step();
        }
        world.buffer.fill(steps + 1, world.stream);
        if (world.rank == odd_rank) world.send(world.buffer, receiver, side);
        if (world.rank == receiver) message.expect(steps + 1, side_stream);
        world.wait();
    }
    CHECKED(cudaStreamDestroy(side_stream));
}

// Rank R sends rank 0 R messages a round, of its own size.
void uneven_p2p(const Options& options) {
    const World world(options);
    for (int round = 0; round < 10; ++round) {
        for (int sender = 1; sender < world.size; ++sender) {
            if (world.rank != 0 && world.rank != sender) continue;
            const Buffer message(1000 * sender + round);
            message.fill(world.rank, world.stream);
            for (int i = 0; i < sender; ++i) {
                if (world.rank == sender) world.send(message, 0, world.comm);
                if (world.rank == 0) world.receive(message, sender, world.comm);
            }
            message.expect(sender, world.stream);
        }
        world.step();
        sleep_seconds(options.seconds / 10);
    }
}

// Ranks 0 and 1 go on together after the others have left, and then rank 0 alone.
void staggered_finish(const Options& options) {
    World world(options);
    ncclComm_t pair = world.split(world.rank < 2 ? 0 : NCCL_SPLIT_NOCOLOR);
    if (pair == nullptr) return;
    for (int step = 0; step < 10; ++step) {
        sleep_seconds(options.seconds / 10);
        world.step(pair);
    }
    if (world.rank == 0) sleep_seconds(options.seconds);
}
