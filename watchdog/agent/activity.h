#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>

#include "evidence/process.h"

namespace nccl_diag {

/// Running totals of a process and its helpers, at one moment.
struct UsageSample {
    Moment at;
    Seconds cpu = 0;  ///< Of the process itself, with its threads that have ended.
    std::map<int, Seconds> thread_cpu;
    std::set<int> service_threads;  ///< Known by their names as NCCL's or PyTorch's own.
    Seconds children_cpu = 0;
    double file_bytes = 0;
    std::map<std::uint64_t, std::uint64_t> socket_bytes;
    std::optional<std::uint64_t> verbs_bytes;
};

/// Tells work from the background noise of a process that is only waiting.
class ActivityMeter {
  public:
    void add(UsageSample sample);

    /// Learns which threads only spin, and takes back the work that they seemed to do.
    void learn_from(const Stacks& stacks);

    void note_gpu_work(Moment at) { activity_.gpu_at = at; }

    /// Starts afresh, knowing only which threads are NCCL's helpers.
    void reset();

    /// Nothing before the first sample.
    std::optional<Activity> activity() const;

  private:
    template <typename Amount>
    bool above(double floor, Amount amount) const;
    bool spins(int tid) const;
    void judge_threads();
    void judge_crowd();
    void forget_ended_threads();

    std::deque<UsageSample> window_;
    Activity activity_;  ///< Its computed_at is for threads that have ended.
    std::map<int, Moment> busy_at_;
    std::map<int, double> crowd_;  ///< The shares of a core of light threads that together passed the floor.
    Moment crowd_at_;
    std::set<int> helpers_;
    std::set<int> spinning_;
    std::set<int> asleep_in_wait_;
};

}  // namespace nccl_diag
