#include "job.h"

#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <thread>

namespace {

int first_variable(std::initializer_list<const char*> names, int otherwise) {
    for (const char* name : names) {
        if (const char* value = getenv(name)) return atoi(value);
    }
    return otherwise;
}

}  // namespace

void die(const std::string& message) {
    fprintf(stderr, "rank %d: %s\n", Job::from_environment().rank, message.c_str());
    exit(1);
}

void check_result(cudaError_t result, const char* call) {
    if (result != cudaSuccess) die(std::string(call) + " failed: " + cudaGetErrorString(result));
}

void check_result(ncclResult_t result, const char* call) {
    if (result == ncclSuccess || result == ncclInProgress) return;
    die(std::string(call) + " failed: " + ncclGetErrorString(result));
}

Job Job::from_environment() {
    // A watched script may itself call mpirun, whose ranks all inherit the script's place.
    if (const int size = first_variable({"OMPI_COMM_WORLD_SIZE"}, 0);
        size > first_variable({"NCCL_DIAG_WORLD_SIZE"}, 0))
        return {first_variable({"OMPI_COMM_WORLD_RANK"}, 0), size,
                first_variable({"OMPI_COMM_WORLD_LOCAL_RANK"}, 0)};
    // A batch script has SLURM_NTASKS too, but only a step has more than one process.
    const bool in_step = getenv("SLURM_STEP_NUM_TASKS") != nullptr;
    const int slurm_tasks = in_step ? first_variable({"SLURM_NTASKS"}, 1) : 1;
    return {first_variable({"NCCL_DIAG_RANK", "PMIX_RANK", "SLURM_PROCID"}, 0),
            first_variable({"NCCL_DIAG_WORLD_SIZE"}, slurm_tasks),
            first_variable({"NCCL_DIAG_LOCAL_RANK", "SLURM_LOCALID"}, 0)};
}

void Job::use_gpu(const char* program) const {
    int devices = 0;
    CHECKED(cudaGetDeviceCount(&devices));
    // With --gpus-per-task, each task sees only its own GPU.
    const int device = local_rank % devices;
    CHECKED(cudaSetDevice(device));
    if (rank != 0) return;
    int version = 0;
    cudaDeviceProp properties{};
    CHECKED(ncclGetVersion(&version));
    CHECKED(cudaGetDeviceProperties(&properties, device));
    printf("%s: %d ranks, NCCL %d.%d.%d on %s\n", program, size, version / 10000, version / 100 % 100,
           version % 100, properties.name);
    fflush(stdout);
}

std::vector<ncclUniqueId> Job::share_ids(int count) const {
    std::vector<ncclUniqueId> ids(count);
    for (ncclUniqueId& id : ids) {
        if (rank == 0) CHECKED(ncclGetUniqueId(&id));
    }
    if (size == 1) return ids;
    const auto share = getenv("PMIX_NAMESPACE") != nullptr ? share_over_pmix : share_over_tcp;
    share(*this, std::as_writable_bytes(std::span(ids)));
    return ids;
}

Buffer::Buffer(size_t count) : count_(count) {
    CHECKED(cudaMalloc(&data_, count * sizeof(float)));
}

void Buffer::fill(float value, cudaStream_t stream) const {
    const std::vector<float> values(count_, value);
    CHECKED(cudaMemcpyAsync(data_, values.data(), count_ * sizeof(float), cudaMemcpyHostToDevice, stream));
}

void Buffer::expect(float value, cudaStream_t stream) const {
    std::vector<float> values(count_);
    CHECKED(cudaStreamSynchronize(stream));
    CHECKED(cudaMemcpyAsync(values.data(), data_, count_ * sizeof(float), cudaMemcpyDeviceToHost, stream));
    CHECKED(cudaStreamSynchronize(stream));
    for (const float found : values) {
        if (found != value)
            die("wrong result: expected " + std::to_string(value) + ", found " + std::to_string(found));
    }
}

void sleep_seconds(double seconds) {
    std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
}

void compute_for(double seconds) {
    const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
    volatile double value = 0;
    while (std::chrono::steady_clock::now() < end) {
        for (int i = 0; i < 100'000; ++i) {
            value = std::sqrt(value + i);
        }
    }
}
