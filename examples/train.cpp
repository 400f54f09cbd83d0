// The skeleton of data-parallel training: each step sums a buffer of "gradients" over all ranks.
#include <algorithm>
#include <cstdio>

#include "job.h"
#include "train_faults.h"
#include "train_options.h"

/// A non-blocking communicator's calls return early, and it takes no other until they are done.
static void wait_until_ready(ncclComm_t comm) {
    ncclResult_t state = ncclInProgress;
    while (state == ncclInProgress) {
        CHECKED(ncclCommGetAsyncError(comm, &state));
    }
    CHECKED(state);
}

static ncclComm_t init_communicator(const std::string& how, std::span<ncclUniqueId> ids, Seat seat) {
    ncclComm_t comm = nullptr;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = how == "nonblocking" ? 0 : 1;
    if (how == "rank") {
        CHECKED(ncclCommInitRank(&comm, seat.size, ids[0], seat.rank));
    } else if (how == "grouped") {
        CHECKED(ncclGroupStart());
        CHECKED(ncclCommInitRank(&comm, seat.size, ids[0], seat.rank));
        CHECKED(ncclGroupEnd());
    } else if (how == "scalable") {
        CHECKED(ncclCommInitRankScalable(&comm, seat.size, seat.rank, ids.size(), ids.data(), &config));
    } else {
        CHECKED(ncclCommInitRankConfig(&comm, seat.size, ids[0], seat.rank, &config));
    }
    wait_until_ready(comm);
    return comm;
}

/// Gives no communicator to the rank that a shrink leaves out.
static ncclComm_t init_second_communicator(const TrainOptions& options, const Job& job, const Faults& faults,
                                           ncclComm_t first, std::span<ncclUniqueId> ids) {
    const int reversed = job.size - 1 - job.rank;
    if (options.second == "init")
        return init_communicator(options.init, ids, faults.claim({reversed, job.size}));
    ncclComm_t second = nullptr;
    if (options.second == "split") {
        CHECKED(ncclCommSplit(first, 0, reversed, &second, nullptr));
    } else {
        int excluded = 1;
        while (options.fault_ranks.contains(excluded)) {
            ++excluded;
        }
        if (excluded >= job.size) die("--second shrink needs a sound rank, other than 0, to leave out");
        if (job.rank == excluded) return nullptr;
        CHECKED(ncclCommShrink(first, &excluded, 1, &second, nullptr, NCCL_SHRINK_DEFAULT));
    }
    wait_until_ready(first);
    wait_until_ready(second);
    return second;
}

static void enqueue(const Operation& operation, const Buffer& gradients, ncclComm_t comm,
                    cudaStream_t stream) {
    float* data = gradients.data();
    if (operation.broadcast) {
        CHECKED(ncclBroadcast(data, data, operation.count, operation.type, operation.root, comm, stream));
    } else {
        CHECKED(
            ncclAllReduce(data, data, operation.count, operation.type, operation.reduction, comm, stream));
    }
    wait_until_ready(comm);
}

static cudaGraphExec_t capture(const Operation& operation, const Buffer& gradients, ncclComm_t comm,
                               cudaStream_t stream) {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    CHECKED(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    enqueue(operation, gradients, comm, stream);
    CHECKED(cudaStreamEndCapture(stream, &graph));
    CHECKED(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    CHECKED(cudaGraphDestroy(graph));
    return executable;
}

static void wait_for_gradients(cudaStream_t stream) {
    CHECKED(cudaStreamSynchronize(stream));
}

static void train(const TrainOptions& options, const Job& job, ncclComm_t comm, cudaStream_t stream) {
    const Faults faults(options, job);
    const Buffer gradients(options.count);
    const Operation usual{options.count};
    Seat seat{};
    CHECKED(ncclCommUserRank(comm, &seat.rank));
    CHECKED(ncclCommCount(comm, &seat.size));
    cudaGraphExec_t graph = nullptr;
    for (int step = 1; step <= options.steps; ++step) {
        sleep_seconds(options.step_seconds);
        // Small whole numbers, whose sum is exact in any order.
        const int base = step % 100, sum = seat.size * base + seat.size * (seat.size - 1) / 2;
        gradients.fill(base + seat.rank, stream);
        // Step 1 has made NCCL connect, which is better not captured.
        if (options.graph && step == 2) graph = capture(usual, gradients, comm, stream);
        faults.before_step(step, stream);
        if (const Operation operation = faults.operation(step); graph != nullptr && operation == usual) {
            CHECKED(cudaGraphLaunch(graph, stream));
        } else {
            enqueue(operation, gradients, comm, stream);
        }
        wait_for_gradients(stream);
        if (!faults.spoil_results()) gradients.expect(sum, stream);
        if (job.rank == 0) printf("step %d of %d\n", step, options.steps);
        fflush(stdout);
    }
    if (graph != nullptr) CHECKED(cudaGraphExecDestroy(graph));
}

static void warm_up(const Job& job, ncclComm_t comm, cudaStream_t stream) {
    const Buffer ones(1024);
    ones.fill(1, stream);
    enqueue({ones.count()}, ones, comm, stream);
    ones.expect(job.size, stream);
}

int main(int argc, char** argv) {
    const Job job = Job::from_environment();
    const TrainOptions options = parse_train_options(argc, argv, job.size);
    const Faults faults(options, job);
    job.use_gpu("train");
    cudaStream_t stream = nullptr;
    CHECKED(cudaStreamCreate(&stream));

    faults.before_sharing_ids();
    const int ids_each = options.init == "scalable" ? std::min(2, job.size) : 1;
    std::vector<ncclUniqueId> ids = job.share_ids(options.second == "init" ? 2 * ids_each : ids_each);
    const std::span first_ids = std::span(ids).first(ids_each), second_ids = std::span(ids).last(ids_each);

    ncclComm_t first = nullptr, comm = nullptr;
    if (options.second.empty()) {
        faults.before_init();
        comm = init_communicator(options.init, first_ids, faults.claim({job.rank, job.size}));
    } else {
        first = init_communicator(options.init, first_ids, {job.rank, job.size});
        warm_up(job, first, stream);
        faults.before_init();
        comm = init_second_communicator(options, job, faults, first, second_ids);
    }

    if (comm != nullptr) {
        train(options, job, comm, stream);
        CHECKED(ncclCommDestroy(comm));
    }
    if (first != nullptr) CHECKED(ncclCommDestroy(first));
    CHECKED(cudaStreamDestroy(stream));
    if (job.rank == 0)
        puts(faults.spoil_results() ? "train: done, sums not checked" : "train: done, all sums correct");
    return 0;
}
