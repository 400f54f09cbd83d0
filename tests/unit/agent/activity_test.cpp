#include "agent/activity.h"

#include <cmath>
#include <functional>

#include "testing.h"

using namespace nccl_diag;

namespace {

using Asleep = ThreadWait::Kind;
using Fill = std::function<void(UsageSample&, Seconds)>;

/// Feeds a meter twice a second, with the totals that `fill` gives for each time. Thread 1 issues the
/// collectives, and all others are older than the last one unless `fill` says otherwise.
void sample(ActivityMeter& meter, int from, int to, const Fill& fill) {
    for (int half = from * 2; half <= to * 2; ++half) {
        UsageSample usage{.at = {half / 2.0}, .advanced_at = {1}, .issuer_known = true};
        usage.threads[1] = {.role = ThreadRole::program, .inner_tid = 1, .runs = RunCounts{1, 1}};
        fill(usage, usage.at.seconds);
        for (const auto& [tid, thread] : usage.threads) {
            usage.cpu += thread.cpu;
            usage.bytes_before += thread.io.bytes();
        }
        usage.bytes_after = usage.bytes_before;
        meter.add(usage);
    }
}

Activity after_ten_seconds(const Fill& fill) {
    ActivityMeter meter;
    sample(meter, 0, 10, fill);
    return meter.activity().value_or(Activity{});
}

bool is_idle(const Activity& activity) {
    return activity == Activity{.since = activity.since, .until = activity.until};
}

std::optional<Moment> computed_at(const ActivityMeter& meter) {
    return meter.activity().value_or(Activity{}).computed_at;
}

Stacks thread_in(int tid, const std::string& function, bool busy = true, bool moved = false) {
    return {.threads = {{.tid = tid, .busy = busy, .moved = moved, .frames = {{.function = function}}}}};
}

std::uint64_t whole(double count) {
    return static_cast<std::uint64_t>(count);
}

/// A thread that has slept and then written `size` bytes, `count` times.
Usage writer(double count, double size) {
    return {.inner_tid = 2,
            .cpu = count * 0.00005,
            .io = {.written = whole(count) * whole(size), .write_calls = whole(count)},
            .runs = RunCounts{whole(count), whole(count)},
            .wait = {.kind = Asleep::timer}};
}

/// How often a rank goes from work to idleness or back, if work is forgotten after three seconds.
int changes_in_two_minutes(const Fill& fill) {
    ActivityMeter meter;
    int changes = 0;
    bool working = false;
    sample(meter, 0, 120, [&](UsageSample& usage, Seconds time) {
        const Activity seen = meter.activity().value_or(Activity{});
        const auto last = std::max(seen.files_at, seen.computed_at);
        const bool now = last && seen.until - *last < 3;
        changes += std::exchange(working, now) != now ? 1 : 0;
        fill(usage, time);
    });
    return changes;
}

}  // namespace

TEST_CASE("background noise is not work") {
    CHECK(is_idle(after_ten_seconds([](UsageSample& usage, Seconds time) {
        usage.threads[1].cpu = 5 + 0.006 * time;
        usage.threads[1].io = {.read = whole(200 * time), .written = whole(200 * time)};
        usage.threads[2].cpu = time > 4 ? 0.03 : 0;
        usage.threads[3] = {.role = ThreadRole::nccl, .cpu = time, .io = {.written = whole(1e6 * time)}};
        usage.helpers[4].cpu = 0.01 * time;
        usage.verbs_bytes = 50'000 * time;
        for (int peer = 0; peer < 1000; ++peer) {
            usage.sockets[peer].received = 60 * time;
        }
    })));
}

TEST_CASE("each kind of work is dated by when it was last done") {
    const Activity activity = after_ten_seconds([](UsageSample& usage, Seconds time) {
        usage.threads[1].cpu = 0.05 * std::min(time, 3.0);
        usage.helpers[4].cpu = std::min(time, 4.0);
        usage.threads[1].io.read = 3000 * std::min(time, 5.0);
        usage.sockets[9].received = 100'000 * std::min(time, 6.0);
    });
    CHECK(activity == Activity{{0}, {10}, Moment{3}, Moment{4}, Moment{5}, Moment{6}});
    CHECK(after_ten_seconds([](UsageSample& usage, Seconds time) {
              usage.verbs_bytes = 1e9 * time;
          }).network_at);
}

TEST_CASE("work counts when it is spread over light threads, or over threads that have ended") {
    CHECK(after_ten_seconds([](UsageSample& usage, Seconds time) {
              usage.threads[1].cpu = usage.threads[2].cpu = usage.threads[3].cpu = 0.02 * time;
          }).computed_at == Moment{10});
    CHECK(after_ten_seconds([](UsageSample& usage, Seconds time) { usage.cpu = time / 2; }).computed_at ==
          Moment{10});
    CHECK(after_ten_seconds([](UsageSample& usage, Seconds time) {
              usage.bytes_before = 1e5 * time;
          }).files_at == Moment{10});
    CHECK(after_ten_seconds([](UsageSample& usage, Seconds time) {
              if (time <= 4) usage.threads[2].cpu = time;
          }).computed_at == Moment{4});
}

TEST_CASE("what a capture says of a thread holds until the next, or until the ledger advances") {
    const auto spinner_and_worker = [](UsageSample& usage, Seconds time) {
        usage.threads[1].cpu = std::min(time, 2.0);
        usage.threads[2].cpu = time;
    };
    ActivityMeter meter;
    CHECK(!meter.activity());
    sample(meter, 0, 5, spinner_and_worker);
    CHECK(computed_at(meter) == Moment{5});
    meter.learn_from(thread_in(2, "MPI_Barrier"));
    CHECK(computed_at(meter) == Moment{2});
    sample(meter, 6, 8, spinner_and_worker);
    CHECK(computed_at(meter) == Moment{2});
    meter.learn_from(thread_in(2, "cudaStreamSynchronize", true, true));
    CHECK(computed_at(meter) == Moment{8});

    const auto [function, works] =
        GENERATE(std::pair("MPI_Barrier", true), std::pair("ncclProxyProgress", false));
    meter.learn_from(thread_in(2, function));
    meter.reset();
    CHECK(!meter.activity());
    sample(meter, 9, 12, spinner_and_worker);
    CHECK(computed_at(meter).has_value() == works);
}

TEST_CASE("a pause neither ends work nor makes an idle rank's record shorter") {
    const double share = GENERATE(0.0, 0.1);
    ActivityMeter meter;
    sample(meter, 0, 5, [&](UsageSample& usage, Seconds time) { usage.threads[1].cpu = share * time; });
    meter.note_pause({60});
    sample(meter, 60, 60, [&](UsageSample& usage, Seconds) { usage.threads[1].cpu = share * 5; });
    CHECK(meter.activity().value_or(Activity{}).since == Moment{0});
    CHECK(computed_at(meter) == (share > 0 ? std::optional(Moment{60}) : std::nullopt));
}

TEST_CASE("a thread that slept in its wait and now computes has left it") {
    ActivityMeter meter;
    meter.learn_from(thread_in(1, "c10d::TCPStore::wait", false));
    sample(meter, 0, 3, [](UsageSample& usage, Seconds time) { usage.threads[1].cpu = time; });
    CHECK(computed_at(meter) == Moment{3});
}

TEST_CASE("a thread that NCCL started does no work, whatever its functions are called") {
    const Frame start{.function = "start_thread", .module = "libc.so.6"};
    const Frame inside{.function = "ncclGinProgress", .module = "libnccl.so.2.30.7"};
    const auto works = [](const Frames& frames) {
        ActivityMeter meter;
        meter.learn_from({.threads = {{.tid = 2, .busy = true, .moved = true, .frames = frames}}});
        sample(meter, 0, 4, [](UsageSample& usage, Seconds time) {
            usage.threads[2] = {.cpu = time, .io = {.written = whole(1e6 * time)}};
        });
        return !is_idle(meter.activity().value_or(Activity{}));
    };
    CHECK(!works({start, inside}));
    CHECK(works({start, {.function = "train", .module = "program"}, {.function = "ncclAllReduce"}}));
}

TEST_CASE("a logger is no work however many lines it writes, and a writer of buffers is") {
    const Asleep program = GENERATE(Asleep::timer, Asleep::futex, Asleep::unknown);
    const double rate = GENERATE(20, 5000);
    const bool in_helper = GENERATE(false, true);
    const auto activity = [&](double size) {
        return after_ten_seconds([&](UsageSample& usage, Seconds time) {
            usage.threads[1].wait.kind = program;
            (in_helper ? usage.helpers : usage.threads)[2] = writer(rate * time, size);
        });
    };
    CHECK(is_idle(activity(121)));
    CHECK(activity(8192).files_at == Moment{10});
}

TEST_CASE("a writer of lines is a worker if the program may be waiting for it, or if it computes") {
    const auto activity = [](const std::function<void(Usage&, Usage&, UsageSample&)>& change) {
        return after_ten_seconds([&](UsageSample& usage, Seconds time) {
            usage.threads[1].wait.kind = Asleep::futex;
            change(usage.threads[1], usage.threads[2] = writer(50 * time, 100), usage);
        });
    };
    CHECK(activity([](Usage& program, Usage&, UsageSample&) { program.wait.futex_value = 2; }).files_at);
    CHECK(activity([](Usage&, Usage& other, UsageSample&) { other.started_at = {2}; }).files_at);
    CHECK(activity([](Usage&, Usage& other, UsageSample&) { other.samples_in_file = 3; }).files_at);
    CHECK(activity([](Usage&, Usage& other, UsageSample& usage) {
              other.cpu = 0.1 * usage.at.seconds;
          }).computed_at);
    CHECK(is_idle(activity([](Usage&, Usage& other, UsageSample& usage) {
        other.started_at = {2};
        usage.log_bytes = other.io.written;
    })));
}

TEST_CASE("beside a program that waits for other ranks, older threads do not work until it wakes") {
    const auto metrics = [](UsageSample& usage, Seconds time) {
        usage.threads[1].wait.kind = Asleep::futex;
        usage.threads[1].runs = RunCounts{1, time > 12 ? 2U : 1U};
        usage.threads[2] = {.cpu = 0.1 * time, .io = {.read = whole(1e6 * time), .read_calls = whole(time)}};
    };
    ActivityMeter meter;
    sample(meter, 0, 4, metrics);
    meter.learn_from(thread_in(1, "c10d::Work::wait", false));
    sample(meter, 5, 12, metrics);
    CHECK(meter.activity()->files_at == Moment{5});
    CHECK(computed_at(meter) == Moment{5});
    sample(meter, 13, 14, metrics);
    CHECK(meter.activity()->files_at == Moment{14});
}

TEST_CASE("pages of a mapped file are work, and a thread that storage never answers does none") {
    CHECK(after_ten_seconds([](UsageSample& usage, Seconds time) {
              usage.threads[1].major_faults = time;
          }).files_at == Moment{10});
    const auto in_storage = [](double wakes) {
        return after_ten_seconds([=](UsageSample& usage, Seconds time) {
            usage.threads[1].samples_in_file = 9;
            usage.threads[1].runs = RunCounts{1, whole(wakes * time)};
        });
    };
    CHECK(in_storage(50).files_at);
    CHECK(is_idle(in_storage(1)));
}

TEST_CASE("wake-ups on a socket are data unless a timeout explains them") {
    const auto network_at = [](const ThreadWait& wait, double wakes) {
        return after_ten_seconds([&](UsageSample& usage, Seconds time) {
                   usage.threads[1].wait = wait;
                   usage.threads[1].runs = RunCounts{1, whole(wakes * time)};
                   usage.sockets[7] = {};
               })
            .network_at;
    };
    CHECK(network_at({.kind = Asleep::socket, .socket_inode = 8, .length = 65536}, 1));
    CHECK(!network_at({.kind = Asleep::socket, .socket_inode = 8, .length = 16}, 1));
    CHECK(!network_at({.kind = Asleep::socket, .socket_inode = 7, .length = 65536}, 1));
    CHECK(network_at({.kind = Asleep::poll, .timeout = 30}, 10));
    CHECK(!network_at({.kind = Asleep::poll, .timeout = 0.1}, 10));
}

TEST_CASE("the turns of a thread that spins on a busy node are no wake-ups") {
    CHECK(!after_ten_seconds([](UsageSample& usage, Seconds time) {
               usage.threads[1].running = true;
               usage.threads[1].wait = {.kind = Asleep::poll, .timeout = 30};
               usage.threads[1].runs = RunCounts{1, whole(100 * time)};
           }).network_at);
}

TEST_CASE("lines that a logger sends over TCP are no work, and those of the program are") {
    const auto network_at = [](int sender, double size) {
        return after_ten_seconds([&](UsageSample& usage, Seconds time) {
                   usage.threads[sender].runs = RunCounts{1, whole(100 * time)};
                   usage.sockets[7] = {.sent = whole(100 * size * time), .segments_sent = whole(100 * time)};
               })
            .network_at;
    };
    CHECK(!network_at(2, 120));
    CHECK(network_at(2, 1400));
    CHECK(network_at(1, 120));
}

TEST_CASE("a program that polls does not flap between work and idleness") {
    const double period = GENERATE(0.7, 1.9, 2.2, 4.3, 8.1, 13.0);
    const double size = GENERATE(300, 4096, 32'768);
    INFO(size << " bytes every " << period << " s");
    CHECK(changes_in_two_minutes([&](UsageSample& usage, Seconds time) {
              usage.threads[1].io.read = whole(time / period) * whole(size);
          }) <= 1);
    CHECK(changes_in_two_minutes([&](UsageSample& usage, Seconds time) {
              usage.threads[1].cpu = std::floor(2.8 * time + 2 * std::sin(time / period)) / 100;
          }) <= 1);
}

TEST_CASE("after the agent was held up, no idleness is claimed before light work could show") {
    const Fill light = [](UsageSample& usage, Seconds time) { usage.threads[1].cpu = 0.05 * time; };
    ActivityMeter meter;
    meter.await_full_window();
    meter.reset();
    sample(meter, 5, 6, light);
    CHECK(meter.activity() == Activity{.since = {6}, .until = {6}});
    sample(meter, 7, 7, light);
    CHECK(meter.activity() == Activity{.since = {5}, .until = {7}, .computed_at = Moment{7}});
}

TEST_CASE("the work of a program that has exited counts for its script") {
    ActivityMeter script;
    ActivityMeter program;
    sample(script, 0, 3, [](UsageSample&, Seconds) {});
    script.inherit_work(program);
    CHECK(is_idle(script.activity().value()));
    sample(program, 0, 3, [](UsageSample& usage, Seconds time) { usage.threads[1].cpu = time; });
    script.inherit_work(program);
    CHECK(script.activity().value().children_at == Moment{3});
}
