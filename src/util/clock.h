#pragma once

#include <poll.h>

#include <cerrno>
#include <ctime>

namespace nccl_diag {

inline double monotonic_seconds() {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) * 1e-9;
}

/// Waits for `events` on `fd` until `deadline`, a value of monotonic_seconds(). False if it passed.
inline bool wait_until(int fd, short events, double deadline) {
    pollfd watched{fd, events, 0};
    for (;;) {
        const double left = deadline - monotonic_seconds();
        const int ready = poll(&watched, 1, left > 0 ? static_cast<int>(left * 1000) + 1 : 0);
        if (ready >= 0 || errno != EINTR) return ready > 0;
    }
}

}  // namespace nccl_diag
