#pragma once

#include <array>
#include <functional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "evidence/timing.h"

namespace nccl_diag {

struct TrainingStep {
    std::uint64_t number = 0;
    std::uint64_t count = 1;  ///< More where calls were lost. The times are then those of one among them.
    Moment ended_at;
    Seconds seconds = 0;
    Seconds waited = 0;
    std::uint64_t calls = 0;
    bool waited_for_gpu = false;
};

/// Finds a rank's training steps in its calls. It keeps count of each call that recurs, and chooses one that
/// comes once in a step, the anchor. A step is the time from one occurrence of the anchor to the next.
class StepFinder {
  public:
    /// How surely the anchor comes once in a step, and not once in a micro-batch or a layer.
    enum class Grade : std::uint8_t { none, repeated_call, turn_of_pipeline, reduction, end_of_step };

    /// `in_optimizer` says whether a call site lies in an optimizer or in the clipping of gradients.
    explicit StepFinder(std::function<bool(CallSiteId)> in_optimizer)
        : in_optimizer_(std::move(in_optimizer)) {}

    void add(const TimedCall& call);
    /// Some calls were lost before the next.
    void note_gap() { has_gap_ = true; }

    /// It changes with the anchor, and the steps are then numbered afresh.
    std::uint64_t anchor() const { return anchor_key_; }
    Grade grade() const { return grade_; }
    /// The step to which the latest call belongs.
    std::uint64_t present_step() const { return present_step_; }
    /// Those that have ended since the last call, or since the anchor was chosen.
    std::vector<TrainingStep> take_steps() { return std::exchange(steps_, {}); }

  private:
    enum class Sign : std::uint8_t { call, first_after_wait, turn };

    /// The running totals at one occurrence.
    struct Mark {
        Moment at;
        Seconds waited = 0;
        std::uint64_t calls = 0;
        std::uint64_t waits = 0;
    };

    struct Candidate {
        Sign sign = Sign::call;
        TimedCall call;
        Moment first_at;
        std::uint64_t count = 0;
        std::uint64_t last_seen = 0;  ///< In calls. A turn is also seen where it is not counted.
        std::vector<Mark> marks;      ///< The latest, oldest first.

        /// The median rise of a total from one mark to the next.
        template <class Total>
        double usual(Total total) const;
        bool is_regular() const;
    };
    using Entry = std::pair<const std::uint64_t, Candidate>;

    const Candidate& note(std::uint64_t key, Sign sign, const TimedCall& call);
    void end_step(const Mark& from, const Mark& to);
    bool is_current(const Candidate& candidate) const;
    bool ends_step_of(const Candidate& rare, const Candidate& frequent) const;
    std::pair<const Entry*, Grade> best_anchor() const;
    void choose_anchor();

    std::function<bool(CallSiteId)> in_optimizer_;
    std::unordered_map<std::uint64_t, Candidate> candidates_;
    Mark now_;
    std::array<std::uint64_t, 2> last_kinds_{};
    std::uint64_t last_reduction_ = 0;  ///< Of gradients, in calls.
    std::uint64_t choose_at_ = 0;
    bool has_gap_ = false;

    std::uint64_t anchor_key_ = 0;
    Grade grade_ = Grade::none;
    bool follows_reductions_ = false;
    std::uint64_t present_step_ = 0;
    TrainingStep last_step_;
    std::vector<TrainingStep> steps_;
};

}  // namespace nccl_diag
