// Waits or works in the way that its argument names, to have its stacks taken. Says "ready" first, and
// "disturbed" if one of its calls ever fails or returns short.
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <map>
#include <string>
#include <thread>
#include <vector>

#if defined(__clang__)
#define OPAQUE __attribute__((noinline))
#else
#define OPAQUE __attribute__((noipa))
#endif

static std::atomic<bool> forever{true};
static std::atomic<int> signals_taken{0};

static void expect(bool undisturbed) {
    if (!undisturbed) std::puts("disturbed");
}

static void spin_for(std::chrono::microseconds time) {
    const auto end = std::chrono::steady_clock::now() + time;
    while (std::chrono::steady_clock::now() < end) {
    }
}

// Only the names matter: they are known waits.
extern "C" OPAQUE void cudaStreamSynchronize(int milliseconds) {
    spin_for(std::chrono::milliseconds(milliseconds));
}

extern "C" OPAQUE bool cudaStreamQuery() {
    spin_for(std::chrono::microseconds(5));
    return !forever;
}

__attribute__((always_inline)) inline void inlined_wait() {
    pause();
}

extern "C" OPAQUE void sleeper() {
    inlined_wait();
}

extern "C" OPAQUE void evaluate() {
    for (long batch = 0; batch < 100'000'000; ++batch) {
        cudaStreamSynchronize(4);
    }
}

extern "C" OPAQUE void poll_stream() {
    for (volatile long turns = 0; !cudaStreamQuery();) {
        turns = turns + 1;
    }
}

static std::array<int, 2> socket_pair() {
    std::array<int, 2> ends{};
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data());
    return ends;
}

extern "C" OPAQUE void fragile_call(int kind) {
    std::vector<char> bytes(4 << 20);
    std::array<int, 2> ends = socket_pair();
    epoll_event event{};
    sigset_t none;
    sigemptyset(&none);
    const timespec long_time{600, 0};
    const timeval long_timeout{600, 0};
    if (kind == 0) epoll_wait(epoll_create1(0), &event, 1, 600'000);
    if (kind == 1) sigtimedwait(&none, nullptr, &long_time);
    if (kind == 2 && setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &long_timeout, sizeof long_timeout) == 0) {
        recv(ends[0], bytes.data(), 1, 0);
    }
    if (kind == 3) send(ends[0], bytes.data(), bytes.size(), 0);
    if (kind == 4 && pipe(ends.data()) == 0) expect(write(ends[1], bytes.data(), bytes.size()) == 0);
    if (kind == 5 && send(ends[1], "x", 1, 0) == 1) recv(ends[0], bytes.data(), 2, MSG_WAITALL);
    expect(false);
}

static void block_in_fragile_calls() {
    for (int kind = 1; kind < 6; ++kind) {
        std::thread(fragile_call, kind).detach();
    }
    fragile_call(0);
}

/// Both ends are now running and now blocked, nearly always in the middle of a call.
static void stream() {
    constexpr ssize_t size = 8 << 20;
    const std::array<int, 2> ends = socket_pair();
    std::thread([&] {
        for (std::vector<char> bytes(size); forever;) {
            expect(recv(ends[1], bytes.data(), size, MSG_WAITALL) == size);
        }
    }).detach();
    for (const std::vector<char> bytes(size); forever;) {
        expect(send(ends[0], bytes.data(), size, 0) == size);
    }
}

static void alternate() {
    const int events = epoll_create1(0);
    for (epoll_event event{}; forever;) {
        spin_for(std::chrono::microseconds(30));
        expect(epoll_wait(events, &event, 1, 1) == 0);
    }
}

static void count_signals() {
    std::signal(SIGRTMIN, [](int) { ++signals_taken; });
    for (int sent = 1; forever; ++sent) {
        std::raise(SIGRTMIN);
        expect(signals_taken == sent);
        signals_taken = sent;
    }
}

int main(int /*argc*/, char** argv) {
    const std::map<std::string, void (*)()> ways{
        {"sleep", sleeper},
        {"endless-wait", [] { cudaStreamSynchronize(600'000); }},
        {"evaluate", evaluate},
        {"poll", poll_stream},
        {"compute", [] { spin_for(std::chrono::seconds(600)); }},
        {"fragile", block_in_fragile_calls},
        {"stream", stream},
        {"alternate", alternate},
        {"signals", count_signals},
    };
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    std::setvbuf(stdout, nullptr, _IONBF, 0);
    std::puts("ready");
    ways.at(argv[1])();
}
