#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>

#include "agent/attribution.h"
#include "evidence/process.h"

namespace nccl_diag {

/// Judges reads that come in bursts, as from a loop that reads a file and sleeps. Such a loop is steadily
/// work or steadily not, however its period falls against the samples.
class ReadBursts {
  public:
    /// Takes the bytes that were read between two samples. True if the reader is at work at the second.
    bool add(double bytes, Moment from, Moment to);

  private:
    std::optional<Moment> last_at_;
    bool period_known_ = false;
    bool working_ = false;
    Moment next_due_;
};

/// Separates a process's real work from the background noise that it makes while it only waits.
class ActivityMeter {
  public:
    void add(UsageSample sample);

    /// Learns from stacks which threads only spin, and discounts the work that they seemed to do.
    void learn_from(const Stacks& stacks);

    /// Takes over the work of a child that was measured on its own and has now exited.
    void inherit_work(const ActivityMeter& child);
    /// The agent has been held up, so a stall may be overdue already when the first sample is taken. Light
    /// work shows only in a full window, so until there is one the samples are reported as spanning no time.
    void await_full_window();

    void note_gpu_work(Moment at) { activity_.gpu_at = at; }
    void note_gpu_idle(std::optional<Moment> at) { activity_.gpu_idle_at = at; }

    /// The process may have been stopped since the last sample. Work that it was doing then counts until
    /// `now`.
    void note_pause(Moment now);

    /// What the process has done since the last sample was not its own doing, and is not to count as work.
    void forget_samples();

    /// Starts afresh, knowing only which threads are NCCL's own.
    void reset();

    /// Nothing before the first sample.
    std::optional<Activity> activity() const;

    /// The last sample since reset(), or null.
    const UsageSample* latest() const { return window_.empty() ? nullptr : &window_.back(); }

  private:
    template <typename Amount>
    bool above(double floor, Amount amount) const;
    bool spins(int tid) const;
    std::set<int> held_threads();
    void judge_bytes(const Attribution& attribution);
    void judge_threads(const Attribution& attribution);
    void judge_light_threads(const Attribution& attribution);
    void forget_ended_threads();

    std::deque<UsageSample> window_;
    Activity activity_;  ///< Its computed_at is for threads that have ended.
    std::map<int, Moment> busy_at_;
    std::map<int, double> light_threads_;  ///< By tid, the CPU shares of threads that are each under the
                                           ///< floor but together passed it.
    Moment light_threads_at_;
    bool awaits_full_window_ = false;
    bool continues_ = false;  ///< The window is empty, but the stretch of samples goes on.
    ReadBursts reads_;
    std::set<int> nccl_threads_;
    std::set<int> spinning_;
    std::set<int> asleep_in_wait_;
    /// Threads whose stacks showed a wait for other ranks, with their counts at the first sample after that.
    std::map<int, std::optional<RunCounts>> waiting_for_peers_;
};

}  // namespace nccl_diag
