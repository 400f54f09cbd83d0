#pragma once

#include <deque>
#include <map>

#include "ledger/timing.h"
#include "protocol/messages.h"

namespace nccl_diag {

using ledger::GpuTime;

/// Adds up, step by step, a rank's calls and the GPU's times for them.
class ProfileBuilder {
  public:
    /// `own_per_step` of the rank's own steps make one of the job's.
    ProfileBuilder(const TakeProfile& request, std::uint64_t own_per_step);

    void add(std::uint64_t number, const TimedCall& call, std::uint64_t own_step);
    void add(const GpuTime& time);

    std::size_t steps_done() const;
    /// With the times of its steps and communicators.
    Profile profile() const;

  private:
    struct Use {
        double bytes = 0;
        int calls = 0;
        Seconds total = 0;
        Seconds shortest = 0;
    };
    using UseKey = std::pair<std::uint16_t, std::optional<int>>;

    struct Step {
        Moment began_at;
        Seconds waited = 0;
        int calls = 0;
        int timed = 0;
        Seconds gpu_began = 0;
        Seconds inside = 0;
        std::map<UseKey, Use> uses;
    };
    struct Untimed {
        std::uint64_t number;
        std::uint64_t step;
        UseKey use;
    };

    bool is_kept(std::uint64_t step) const;
    /// The steps that have ended, and that the GPU has timed if `on_gpu`.
    std::vector<std::uint64_t> whole_steps(bool on_gpu) const;

    std::uint64_t number_;
    std::uint64_t own_per_step_;
    std::uint64_t keep_one_in_;
    std::optional<std::uint64_t> first_step_;
    std::map<std::uint64_t, Step> steps_;
    std::deque<Untimed> untimed_;
    std::optional<Seconds> inside_until_;
};

}  // namespace nccl_diag
