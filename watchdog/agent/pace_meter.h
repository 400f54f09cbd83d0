#pragma once

#include <deque>
#include <optional>

#include "agent/profile_builder.h"
#include "agent/step_finder.h"
#include "protocol/messages.h"

namespace nccl_diag {

/// Turns one process's timed calls into its steps, its pace, its trace and, when asked, its profile.
class PaceMeter {
  public:
    PaceMeter(int pid, std::function<bool(CallSiteId)> in_optimizer)
        : pid_(pid), finder_(std::move(in_optimizer)) {}

    /// `number` counts the process's calls, the lost ones too.
    void add(std::uint64_t number, const TimedCall& call);
    void add(const GpuTime& time);
    /// To be called after each round of add(). `last` says that no more will come.
    void settle(bool last);

    StepFinder::Grade grade() const { return finder_.grade(); }
    /// Nothing until it has made a few steps.
    const std::optional<Pace>& pace() const { return pace_; }
    /// The steps that have not been taken yet.
    NewSteps take_steps();
    /// Adds the GPU's times to those of `calls` that were profiled. The first of them has the number `first`.
    void add_gpu_times(std::uint64_t first, std::vector<TimedCall>& calls) const;

    void begin_profile(const TakeProfile& request, Moment now);
    std::size_t steps_profiled() const { return builder_ ? builder_->steps_done() : 0; }
    /// Nothing if it made no step meanwhile.
    std::optional<Profile> end_profile();

  private:
    void release_held_steps();
    void take(const TrainingStep& step);
    void close_span();

    int pid_;
    StepFinder finder_;
    std::uint64_t next_call_ = 0;
    std::uint64_t anchor_ = 0;
    std::optional<Moment> anchored_at_;
    std::vector<TrainingStep> held_;  ///< Since the program last waited for its GPU.
    std::vector<TrainingStep> open_span_;
    std::deque<StepSpan> spans_;
    std::deque<TrainingStep> latest_;
    std::uint64_t steps_with_waits_ = 0;
    std::optional<Pace> pace_;
    std::deque<std::pair<Moment, Pace>> earlier_paces_;

    std::optional<ProfileBuilder> builder_;
    std::optional<Pace> pace_before_;
    std::deque<GpuTime> gpu_times_;  ///< The latest, for the trace.
};

}  // namespace nccl_diag
