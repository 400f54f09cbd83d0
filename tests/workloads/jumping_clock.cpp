// Preloaded, it sets the time of day a day forward or back at every second.
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#include <ctime>

namespace {

timespec read_clock(clockid_t clock) {
    timespec now{};
    syscall(SYS_clock_gettime, clock, &now);
    constexpr time_t day = 86400;
    if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE)
        now.tv_sec += now.tv_sec % 2 == 0 ? day : -day;
    return now;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" int clock_gettime(clockid_t clock, timespec* now) noexcept {
    *now = read_clock(clock);
    return 0;
}

extern "C" int gettimeofday(timeval* now, void* /*zone*/) noexcept {
    const timespec precise = read_clock(CLOCK_REALTIME);
    *now = {precise.tv_sec, precise.tv_nsec / 1000};
    return 0;
}

extern "C" time_t time(time_t* copy) noexcept {
    const time_t now = read_clock(CLOCK_REALTIME).tv_sec;
    if (copy != nullptr) *copy = now;
    return now;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
