#pragma once

#include "bench/figures.h"
#include "examples/job.h"

namespace nccl_diag::bench {

/// One rank's communicator and buffers. All ranks make the same calls, and a failure ends the program.
class Collectives {
  public:
    Collectives(const Job& job, std::uint64_t max_size);
    Collectives(const Collectives&) = delete;
    Collectives& operator=(const Collectives&) = delete;
    ~Collectives();

    /// Times batches of `iterations` until `seconds` have passed, and checks the result of each batch.
    /// Calls `on_progress` after each.
    Row measure(Collective collective, std::uint64_t bytes, int iterations, double seconds,
                void (*on_progress)());

    /// How many wrong values this rank has received.
    std::uint64_t own_wrong() const { return own_wrong_; }

    /// Every rank's value, in order.
    template <typename Plain>
    std::vector<Plain> gather(const Plain& own) {
        std::vector<Plain> all(job_.size);
        gather_bytes(&own, all.data(), sizeof own);
        return all;
    }

  private:
    void gather_bytes(const void* own, void* all, std::size_t size);
    void launch(Collective collective, std::size_t count);
    void clear_result(std::size_t count);
    std::uint64_t count_wrong(Collective collective, std::size_t count);
    std::uint64_t count_mismatches(std::size_t start, std::size_t count, const std::vector<float>& cycle,
                                   std::size_t phase);

    Job job_;
    Buffer sent_, received_, gathered_;
    ncclComm_t communicator_ = nullptr;
    cudaStream_t stream_ = nullptr;
    std::vector<float> staging_;
    std::uint64_t own_wrong_ = 0;
};

}  // namespace nccl_diag::bench
