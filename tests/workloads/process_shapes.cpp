// Healthy jobs in which a process is not simply one thread with one communicator.
#include <sys/wait.h>

#include <csignal>
#include <deque>
#include <thread>

#include "world.h"

static ncclUniqueId broadcast_new_id(const World& world) {
    ncclUniqueId id{};
    if (world.rank == 0) CHECKED(ncclGetUniqueId(&id));
    float* staging = world.buffer.data();
    CHECKED(cudaMemcpyAsync(staging, &id, sizeof id, cudaMemcpyHostToDevice, world.stream));
    CHECKED(ncclBroadcast(staging, staging, sizeof id, ncclUint8, 0, world.comm, world.stream));
    CHECKED(cudaMemcpyAsync(&id, staging, sizeof id, cudaMemcpyDeviceToHost, world.stream));
    world.wait();
    return id;
}

static void drive_gpu(int device, ncclUniqueId id, int rank, int size, double seconds) {
    CHECKED(cudaSetDevice(device));
    ncclComm_t comm = nullptr;
    CHECKED(ncclCommInitRank(&comm, size, id, rank));
    const Buffer ones(1024);
    for (int step = 0; step < 10; ++step) {
        sleep_seconds(seconds / 10);
        ones.fill(1, nullptr);
        CHECKED(ncclAllReduce(ones.data(), ones.data(), ones.count(), ncclFloat32, ncclSum, comm, nullptr));
        ones.expect(size, nullptr);
    }
    CHECKED(ncclCommDestroy(comm));
}

void many_communicators(const Options& options) {
    const World world(options);
    for (int i = 0; i < options.count.value_or(300); ++i) {
        ncclComm_t comm = nullptr;
        if (i % 2 == 0) {
            CHECKED(ncclCommInitRank(&comm, world.size, broadcast_new_id(world), world.rank));
        } else {
            CHECKED(ncclCommSplit(world.comm, world.rank % 2, -world.rank, &comm, nullptr));
        }
        world.step(comm);
        CHECKED(ncclCommDestroy(comm));
    }
}

void threads(const Options& options) {
    constexpr int gpus = 2;
    const Job job = Job::from_environment();
    job.use_gpu(options.name);
    const ncclUniqueId id = job.share_ids(1)[0];
    std::vector<std::jthread> drivers(gpus);
    for (int gpu = 0; gpu < gpus; ++gpu) {
        drivers[gpu] = std::jthread(drive_gpu, job.local_rank * gpus + gpu, id, job.rank * gpus + gpu,
                                    job.size * gpus, options.seconds);
    }
}

// Each process has a communicator of its own, and one thread drives all its GPUs.
void init_all(const Options& options) {
    constexpr int gpus = 4;
    Job::from_environment().use_gpu(options.name);
    ncclComm_t comms[gpus];
    CHECKED(ncclCommInitAll(comms, gpus, nullptr));
    std::deque<Buffer> buffers;
    const auto on_each_gpu = [](const auto& work) {
        for (int gpu = 0; gpu < gpus; ++gpu) {
            CHECKED(cudaSetDevice(gpu));
            work(gpu);
        }
    };
    on_each_gpu([&](int) { buffers.emplace_back(1024); });
    for (int step = 0; step < 10; ++step) {
        sleep_seconds(options.seconds / 10);
        on_each_gpu([&](int gpu) { buffers[gpu].fill(1, nullptr); });
        CHECKED(ncclGroupStart());
        on_each_gpu([&](int gpu) {
            float* data = buffers[gpu].data();
            CHECKED(
                ncclAllReduce(data, data, buffers[gpu].count(), ncclFloat32, ncclSum, comms[gpu], nullptr));
        });
        CHECKED(ncclGroupEnd());
        on_each_gpu([&](int gpu) { buffers[gpu].expect(gpus, nullptr); });
    }
    on_each_gpu([&](int gpu) { CHECKED(ncclCommDestroy(comms[gpu])); });
}

// The children share the rank's memory and sockets, and end badly. None of that is the rank's death.
void forks(const Options& options) {
    const World world(options);
    const int idle = in_child([&] { sleep_seconds(options.seconds); });
    for (int step = 0; step < 10; ++step) {
        const int failed = reap(in_child([] { _exit(7); }));
        const int killed = reap(in_child([] { raise(SIGKILL); }));
        if (WEXITSTATUS(failed) != 7 || WTERMSIG(killed) != SIGKILL) die("a child's status was changed");
        sleep_seconds(options.seconds / 10);
        world.step();
    }
    if (reap(idle) != 0) die("the idle child failed");
}
