#pragma once

#include <optional>
#include <string>

#include "evidence/step.h"

// A training job with tensor, pipeline and data groups, as its agents would see it.
namespace nccl_diag::simulator {

enum class Fault {
    behind,    ///< The culprit never enters a tensor group's all-reduce.
    mismatch,  ///< It passes another count to its data group.
    missing,   ///< It never calls init.
    inside,    ///< All enter an all-reduce that never finishes.
};

/// What an agent has been asked for.
struct Detail {
    bool detail = false;
    bool histories = false;
    bool stacks_taken = false;
};

class Job {
  public:
    Job(int tasks, int ranks_per_task, int culprit, Fault fault, Moment began_at);

    int tasks() const { return tasks_; }
    int ranks_per_task() const { return ranks_per_task_; }

    /// The fault happens now. One in init has happened from the start.
    void hang(Moment now) { hung_at_ = hung_at_.value_or(now); }

    /// Without its processes.
    Task task(int id) const;
    Setup setup(int task) const;
    Process process(int rank, Moment now, Detail detail) const;
    std::vector<StepSpan> steps_after(std::uint64_t last, Moment now) const;
    Stacks stacks(int rank, Moment now) const;

  private:
    struct Advance;
    Advance advance_of(int rank) const;
    std::vector<Communicator> communicators(int rank, Moment now, Detail detail) const;

    int tasks_;
    int ranks_per_task_;
    int stages_;
    int culprit_;
    Fault fault_;
    Moment began_at_;
    std::optional<Moment> hung_at_;
};

}  // namespace nccl_diag::simulator
