#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "evidence/timing.h"

namespace nccl_diag {

/// A rank that reports its training steps.
struct StepSource {
    int task = 0;
    int pid = 0;
    Moment started_at;
    std::uint64_t anchor = 0;
    int grade = 0;
    bool tentative = false;
};

/// Keeps a job's history of training steps, and notices a slowdown in it. All ranks keep in step, so it
/// follows one: the first whose steps are of the highest grade.
class StepRecorder {
  public:
    /// `training` is the same each time, and has a value while the steps show a rhythm.
    void take(const StepSource& source, const std::vector<StepSpan>& spans, bool followed_is_gone,
              std::optional<Training>& training);

    const std::optional<StepSource>& followed() const { return followed_; }

  private:
    /// Evenly spaced steps from the whole time for which the job has kept its present speed.
    struct Baseline {
        std::vector<StepSpan> spans;
        std::uint64_t offered = 0;
        std::uint64_t stride = 1;

        void add(const StepSpan& span);
    };

    bool follow(const StepSource& source, const StepSpan& first, bool followed_is_gone, Training& training);
    void add_to_history(const StepSpan& span, Training& training);
    void look_for_slowdown(Training& training);
    void follow_slowdown(Slowdown& slowdown, Training& training);
    bool has_rhythm() const;

    std::optional<StepSource> followed_;
    std::uint64_t earlier_steps_ = 0;  ///< Of the job's earlier runs or phases.
    Training without_rhythm_;
    int rhythm_ = 0;  ///< Rises with each span that ends a regular stretch, and falls with any other.
    std::deque<StepSpan> recent_;
    std::uint64_t spans_in_run_ = 0;
    std::size_t width_ = 1;  ///< How many of the spans that come in make one of the history's.
    std::size_t in_last_ = 0;
    Baseline baseline_;
    Baseline before_slowdown_;
};

/// The median time of all the job's steps.
Seconds median_step(const Training& training);

}  // namespace nccl_diag
