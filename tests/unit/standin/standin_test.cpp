#include <nccl.h>

#include <array>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "nccl/profiler_abi.h"
#include "testing.h"

namespace {

namespace profiler = standin::profiler;
using Ints = std::vector<int>;

struct Profile {
    std::mutex mutex;
    uint64_t hash = 0;
    std::map<uint64_t, int> started;
    std::vector<uint64_t> sequence_numbers;
} profile;

int init_profile(void** context, uint64_t hash, int* mask, const char*, int, int, int rank,
                 profiler::Logger) {
    const std::lock_guard lock(profile.mutex);
    *mask = profiler::event::kernel_channel;
    *context = rank == 0 ? &profile : nullptr;
    profile.hash = hash;
    profile.started.clear();
    profile.sequence_numbers.clear();
    return 0;
}

int start_profiled_event(void* context, void** handle, profiler::Descriptor* event) {
    if (context == nullptr) return 0;
    const std::lock_guard lock(profile.mutex);
    ++profile.started[event->type];
    if (event->type == profiler::event::coll) profile.sequence_numbers.push_back(event->coll.sequence_number);
    *handle = context;
    return 0;
}

/// Ranks within this process, each with a device and its default stream.
class Ranks {
  public:
    explicit Ranks(int size) : comms(size) {
        setenv("NCCL_SOCKET_IFNAME", "lo", 1);
        setenv("NCCL_PROFILER_PLUGIN", "STATIC_PLUGIN", 1);
        REQUIRE(ncclCommInitAll(comms.data(), size, nullptr) == ncclSuccess);
    }
    Ranks(const Ranks&) = delete;
    Ranks& operator=(const Ranks&) = delete;
    ~Ranks() {
        for (ncclComm_t comm : comms) {
            ncclCommAbort(comm);
        }
    }

    void enqueue(const std::function<void(int rank, ncclComm_t comm)>& calls) {
        ncclGroupStart();
        for (int rank = 0; rank < std::ssize(comms); ++rank) {
            if (comms[rank] != nullptr) calls(rank, comms[rank]);
        }
        REQUIRE(ncclGroupEnd() == ncclSuccess);
    }

    void run(const std::function<void(int rank, ncclComm_t comm)>& calls) {
        enqueue(calls);
        for (int rank = 0; rank < std::ssize(comms); ++rank) {
            cudaSetDevice(rank);
            cudaDeviceSynchronize();
        }
    }

    /// Whether the rank's stream is still busy after a while.
    static bool hangs(int rank) {
        cudaSetDevice(rank);
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
        return cudaStreamQuery(nullptr) == cudaErrorNotReady;
    }

    std::vector<ncclComm_t> comms;
};

template <class T>
T all_reduced(std::array<T, 2> values, ncclDataType_t type, ncclRedOp_t op) {
    Ranks(2).run([&](int rank, ncclComm_t comm) {
        ncclAllReduce(&values[rank], &values[rank], 1, type, op, comm, nullptr);
    });
    REQUIRE(values[0] == values[1]);
    return values[0];
}

}  // namespace

extern "C" const profiler::Plugin ncclProfiler_v5 = {"test",
                                                     init_profile,
                                                     start_profiled_event,
                                                     [](void*) { return 0; },
                                                     [](void*, int, void*) { return 0; },
                                                     [](void*) { return 0; }};

TEST_CASE("every collective gives NCCL's result") {
    const std::array<Ints, 3> in = {Ints{1, 2, 3}, {10, 20, 30}, {100, 200, 300}};
    std::array<Ints, 3> out;
    Ranks ranks(3);
    const auto results = [&](auto call, size_t count, auto... arguments) {
        out.fill(Ints(3));
        ranks.run([&](int rank, ncclComm_t comm) {
            call(in[rank].data(), out[rank].data(), count, ncclInt32, arguments..., comm, nullptr);
        });
        return std::vector(out.begin(), out.end());
    };
    using All = std::vector<Ints>;
    CHECK(results(ncclAllReduce, 2, ncclSum) == All(3, {111, 222, 0}));
    CHECK(results(ncclReduce, 3, ncclAvg, 1) == All{{0, 0, 0}, {37, 74, 111}, {0, 0, 0}});
    CHECK(results(ncclReduceScatter, 1, ncclSum) == All{{111, 0, 0}, {222, 0, 0}, {333, 0, 0}});
    CHECK(results(ncclBroadcast, 3, 2) == All(3, {100, 200, 300}));
    CHECK(results(ncclAllGather, 1) == All(3, {1, 10, 100}));
    CHECK(results(ncclAlltoAll, 1) == All{{1, 10, 100}, {2, 20, 200}, {3, 30, 300}});
    CHECK(results(ncclGather, 1, 1) == All{{0, 0, 0}, {1, 10, 100}, {0, 0, 0}});
    CHECK(results(ncclScatter, 1, 1) == All{{10, 0, 0}, {20, 0, 0}, {30, 0, 0}});
}

TEST_CASE("reductions know their types") {
    CHECK(all_reduced<int8_t>({-3, 2}, ncclInt8, ncclMin) == -3);
    CHECK(all_reduced<uint8_t>({200, 100}, ncclUint8, ncclSum) == 44);
    CHECK(all_reduced<int64_t>({-3, 1L << 40}, ncclInt64, ncclProd) == -3 * (1L << 40));
    CHECK(all_reduced<double>({1, 2}, ncclFloat64, ncclAvg) == 1.5);
    // 1 + 2, 0 + 0, 1 + -2, max(1, 2) and 2 * 2.
    CHECK(all_reduced<uint16_t>({0x3c00, 0x4000}, ncclFloat16, ncclSum) == 0x4200);
    CHECK(all_reduced<uint16_t>({0, 0}, ncclFloat16, ncclSum) == 0);
    CHECK(all_reduced<uint16_t>({0x3f80, 0xc000}, ncclBfloat16, ncclSum) == 0xbf80);
    CHECK(all_reduced<uint8_t>({0x38, 0x40}, ncclFloat8e4m3, ncclMax) == 0x40);
    CHECK(all_reduced<uint8_t>({0x40, 0x40}, ncclFloat8e5m2, ncclProd) == 0x44);
}

TEST_CASE("the id and its hash are those of real NCCL") {
    const Ranks set_up(1);
    // Real NCCL 2.28.9 gave this hash for the same address.
    setenv("NCCL_COMM_ID", "127.0.0.1:29555", 1);
    ncclUniqueId id;
    ncclComm_t comm = nullptr;
    const bool made = ncclGetUniqueId(&id) == ncclSuccess && ncclCommInitRank(&comm, 1, id, 0) == ncclSuccess;
    unsetenv("NCCL_COMM_ID");
    REQUIRE(made);
    CHECK(memcmp(id.internal, "\x80\x02\x80\x02\x80\x02\x80\x02\x02\x00\x73\x73\x7f\x00\x00\x01", 16) == 0);
    CHECK(profile.hash == 0xd6b5ebaf9f0d668d);
    ncclCommDestroy(comm);
}

TEST_CASE("half the count hangs nothing, and a broadcast in place of an all-reduce hangs only at the end") {
    std::array<std::array<int, 64>, 4> data{};
    Ranks ranks(4);
    const auto sum = [&](int rank, ncclComm_t comm, size_t count = 64) {
        ncclAllReduce(&data[rank], &data[rank], count, ncclInt32, ncclSum, comm, nullptr);
    };
    ranks.run([&](int rank, ncclComm_t comm) { sum(rank, comm, rank == 2 ? 32 : 64); });
    ranks.enqueue([&](int rank, ncclComm_t comm) {
        if (rank == 2) ncclBcast(&data[rank], 64, ncclInt32, 0, comm, nullptr);
        if (rank != 2) sum(rank, comm);
    });
    cudaEvent_t passed = nullptr;
    cudaSetDevice(0);
    cudaEventCreate(&passed);
    cudaEventRecord(passed);
    ranks.enqueue(sum);
    ranks.enqueue(sum);
    cudaEventSynchronize(passed);
    cudaEventDestroy(passed);
    cudaSetDevice(2);
    cudaDeviceSynchronize();
    CHECK((Ranks::hangs(0) && Ranks::hangs(1) && Ranks::hangs(3)));
}

TEST_CASE("a survivor gets an error and stays hung until it aborts") {
    std::array<int, 2> data{};
    Ranks ranks(2);
    const auto sum = [&](int rank, ncclComm_t comm) {
        ncclAllReduce(&data[rank], &data[rank], 1, ncclInt32, ncclSum, comm, nullptr);
    };
    ranks.run(sum);
    ncclCommAbort(std::exchange(ranks.comms[1], nullptr));
    ranks.enqueue(sum);
    ncclResult_t error = ncclSuccess;
    for (int tries = 0; tries < 200 && Ranks::hangs(0) && error == ncclSuccess; ++tries) {
        ncclCommGetAsyncError(ranks.comms[0], &error);
    }
    CHECK(error == ncclRemoteError);
    CHECK(contains(ncclGetLastError(nullptr), "Connection closed by remote peer"));
    CHECK(Ranks::hangs(0));
    ncclCommAbort(std::exchange(ranks.comms[0], nullptr));
    CHECK_FALSE(Ranks::hangs(0));
}

TEST_CASE("an init without one of its ranks stays in progress, and can be aborted") {
    const Ranks set_up(1);
    ncclUniqueId id;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclComm_t comm = nullptr;
    REQUIRE(ncclGetUniqueId(&id) == ncclSuccess);
    REQUIRE(ncclCommInitRankConfig(&comm, 2, id, 0, &config) == ncclInProgress);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    ncclResult_t state = ncclSuccess;
    ncclCommGetAsyncError(comm, &state);
    CHECK(state == ncclInProgress);
    CHECK(ncclCommAbort(comm) == ncclSuccess);
}

TEST_CASE("the profiler sees a captured call once, and its operation at every replay") {
    std::array<int, 2> data = {1, 1};
    std::array<cudaStream_t, 2> streams{};
    Ranks ranks(2);
    ranks.enqueue([&](int rank, ncclComm_t comm) {
        cudaStreamCreate(&streams[rank]);
        cudaStreamBeginCapture(streams[rank], cudaStreamCaptureModeRelaxed);
        ncclAllReduce(&data[rank], &data[rank], 1, ncclInt32, ncclSum, comm, streams[rank]);
    });
    for (cudaStream_t stream : streams) {
        cudaGraph_t graph = nullptr;
        cudaGraphExec_t executable = nullptr;
        REQUIRE(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
        cudaGraphInstantiate(&executable, graph);
        for (int replay = 0; replay < 3; ++replay) {
            cudaGraphLaunch(executable, stream);
        }
        cudaGraphExecDestroy(executable);
        cudaGraphDestroy(graph);
    }
    for (cudaStream_t stream : streams) {
        cudaStreamSynchronize(stream);
        cudaStreamDestroy(stream);
    }
    CHECK(data == std::array{8, 8});
    CHECK(profile.started[profiler::event::coll_api] == 1);
    CHECK(profile.started[profiler::event::kernel_channel] == 6);
    CHECK(profile.sequence_numbers == std::vector<uint64_t>{0, 1, 2});
}
