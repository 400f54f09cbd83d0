#pragma once

#include "job.h"
#include "train_options.h"

/// One step's collective.
struct Operation {
    size_t count;
    ncclDataType_t type = ncclFloat32;
    ncclRedOp_t reduction = ncclSum;
    /// A broadcast from `root`, and not an all-reduce.
    bool broadcast = false;
    int root = 0;

    bool operator==(const Operation&) const = default;
};

/// A rank's claim in a new communicator.
struct Seat {
    int rank, size;
};

/// Commits the fault of the options at the right place. Without one, nothing here has any effect.
class Faults {
  public:
    Faults(const TrainOptions& options, const Job& job)
        : options_(options), mine_(options.fault_ranks.contains(job.rank) ? options.fault : "") {}

    void before_sharing_ids() const;
    void before_init() const;
    Seat claim(Seat seat) const;
    void before_step(int step, cudaStream_t stream) const;
    Operation operation(int step) const;
    bool spoil_results() const { return options_.fault.starts_with("wrong-"); }

  private:
    void end_process() const;

    const TrainOptions& options_;
    /// The fault, if this rank is to commit it.
    std::string mine_;
};
