// What any NCCL program under Slurm needs: its rank, a GPU, the unique id, and checked calls.
#pragma once

#include <cuda_runtime.h>
#include <nccl.h>

#include <span>
#include <string>
#include <vector>

/// Ends the program if a CUDA or NCCL call fails.
#define CHECKED(call) check_result((call), #call)
void check_result(cudaError_t result, const char* call);
void check_result(ncclResult_t result, const char* call);
[[noreturn]] void die(const std::string& message);

/// This process's place in the job.
struct Job {
    int rank = 0, size = 1, local_rank = 0;

    /// From the variables of nccl-diag, Slurm or Open MPI. Without any, the job is this process.
    static Job from_environment();

    /// Chooses this rank's GPU. Rank 0 prints what the program runs on.
    void use_gpu(const char* program) const;

    /// Rank 0 makes `count` ids and all ranks return them, together. A process may call it once.
    std::vector<ncclUniqueId> share_ids(int count) const;
};

/// These copy rank 0's bytes to the others.
void share_over_pmix(const Job& job, std::span<std::byte> bytes);
void share_over_tcp(const Job& job, std::span<std::byte> bytes);

/// Floats on the GPU.
class Buffer {
  public:
    explicit Buffer(size_t count);
    Buffer(const Buffer&) = delete;
    Buffer& operator=(const Buffer&) = delete;
    ~Buffer() { cudaFree(data_); }

    float* data() const { return data_; }
    size_t count() const { return count_; }
    void fill(float value, cudaStream_t stream) const;
    /// Waits for the stream, and ends the program unless every element is `value`.
    void expect(float value, cudaStream_t stream) const;

  private:
    float* data_ = nullptr;
    size_t count_;
};

void sleep_seconds(double seconds);
/// Keeps one core busy.
void compute_for(double seconds);
