#pragma once

#include "agent/task_monitor.h"
#include "host/sockets.h"
#include "protocol/messages.h"

namespace nccl_diag {

/// Measures the task's ranks in depth for a few training steps: the GPUs' own times, samples of stacks, the
/// wait for a core, the GPUs' clocks and the network's counters.
class ProfileTaker {
  public:
    explicit ProfileTaker(ProcessTree& tree) : tree_(tree) {}

    void begin(const TakeProfile& request, Moment now);
    void watch(PollSet& polled) const;
    /// Never waits. True if the profiles have just been finished, which `at_once` forces.
    bool advance(Moment now, bool at_once);
    /// Two tracers cannot hold one thread, and the stacks of a stall matter more.
    void stop_sampling();

    std::uint64_t last_answered() const { return answered_; }
    const std::vector<Profile>& profiles() const { return profiles_; }

  private:
    struct Rank {
        int thread = 0;
        Seconds waited_for_core = 0;
        std::unique_ptr<Child> sampler;
    };

    bool is_complete(Moment now);
    void add_readings(Profile& profile, const WatchedProcess& watched, const TcpSockets& sockets,
                      Seconds span) const;

    ProcessTree& tree_;
    std::optional<TakeProfile> request_;
    Moment began_at_;
    std::map<int, Rank> ranks_;
    TcpSockets sockets_before_;
    std::unique_ptr<Child> gpu_reader_;
    std::unique_ptr<Child> counter_reader_;
    std::uint64_t answered_ = 0;
    std::vector<Profile> profiles_;
};

}  // namespace nccl_diag
