#pragma once

#include <poll.h>

#include <algorithm>
#include <vector>

#include "evidence/moment.h"
#include "util/clock.h"

namespace nccl_diag {

inline Moment clock_now() {
    return {monotonic_seconds()};
}

/// The descriptors of one turn of the agent's loop.
class PollSet {
  public:
    void add(int fd, short events = POLLIN) {
        if (fd >= 0) watched_.push_back({fd, events, 0});
    }

    void wait(Moment until) {
        const Seconds left = until - clock_now();
        poll(watched_.data(), watched_.size(), left > 0 ? static_cast<int>(left * 1000) + 1 : 0);
    }

    bool ready(int fd) const {
        return std::ranges::any_of(watched_,
                                   [&](const pollfd& one) { return one.fd == fd && one.revents != 0; });
    }

    /// Whether any descriptor that `part` watches is ready.
    bool has_ready(const auto& part) const {
        PollSet own;
        part.watch(own);
        return std::ranges::any_of(own.watched_, [&](const pollfd& one) { return ready(one.fd); });
    }

  private:
    std::vector<pollfd> watched_;
};

}  // namespace nccl_diag
