#include <functional>
#include <random>

#include "agent/pace_meter.h"
#include "diagnose/slow/step_recorder.h"
#include "report/metrics.h"
#include "testing.h"

namespace nccl_diag {
namespace {

constexpr CallSiteId clipping = 7;

/// One rank's program, whose steps go through a PaceMeter into a StepRecorder.
class Program {
  public:
    void call(CallKind kind, std::uint64_t bytes, std::uint16_t serial = 1, int peer = 0,
              CallSiteId site = 0) {
        meter_.add(calls_++,
                   {.kind = kind, .at = now_, .bytes = bytes, .serial = serial, .peer = peer, .site = site});
        work(20e-6);
    }
    void reduce(std::uint64_t bytes, std::uint16_t serial = 1) { call(CallKind::all_reduce, bytes, serial); }
    void work(Seconds seconds) { now_.seconds += seconds; }
    void wait(Seconds seconds) {
        meter_.add(calls_++, {.kind = CallKind::wait, .at = now_, .seconds = seconds});
        work(seconds);
    }
    void lose_calls(std::uint64_t count) { calls_ += count; }

    const std::optional<Training>& run(int steps, const std::function<void(int)>& step) {
        for (int number = 1; number <= steps; ++number) {
            step(number);
            meter_.settle(number == steps);
            const NewSteps fresh = meter_.take_steps();
            recorder_.take({0, 1, {}, fresh.anchor, fresh.grade, fresh.tentative}, fresh.spans, false,
                           training_);
        }
        return training_;
    }

  private:
    PaceMeter meter_{1, [](CallSiteId site) { return site == clipping; }};
    StepRecorder recorder_;
    std::optional<Training> training_;
    Moment now_{1};
    std::uint64_t calls_ = 0;
};

void check_steps(const std::optional<Training>& found, int count, Seconds seconds) {
    const Training training = found.value_or(Training{});
    CAPTURE(training.count, median_step(training));
    CHECK(std::abs(static_cast<int>(training.count) - count) <= 1);
    CHECK(std::abs(median_step(training) / seconds - 1) < 0.02);
    CHECK(!training.slowdown);
}

}  // namespace

TEST_CASE("the step is found in the calls of usual programs") {
    Program rank;
    std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
    std::function<void(int)> step;
    SECTION("one small all-reduce") {
        step = [&](int) {
            rank.reduce(4);
            rank.wait(0.4);
        };
    }
    SECTION("buckets of one size") {
        step = [&](int) {
            for (int bucket = 0; bucket < 10; ++bucket)
                rank.reduce(1 << 20);
            rank.wait(0.4);
        };
    }
    SECTION("a host that waits only when it logs") {
        step = [&](int number) {
            rank.work(0.01);
            rank.reduce(1 << 20);
            rank.reduce(1 << 22);
            if (number % 10 == 0) rank.wait(3.9);
        };
    }
    SECTION("micro-batches whose sizes follow the data") {
        step = [&](int) {
            for (int batch = 0; batch < 20; ++batch) {
                rank.reduce(4096 * (1 + random() % 4000), 2);
                rank.wait(0.02);
            }
            rank.reduce(1 << 24);
        };
    }
    SECTION("ten micro-batches of sharded gradients, and their clipping") {
        step = [&](int) {
            for (int batch = 0; batch < 10; ++batch) {
                rank.call(CallKind::all_gather, 1 << 24);
                rank.call(CallKind::reduce_scatter, 1 << 24);
                rank.wait(0.04);
            }
            rank.call(CallKind::all_reduce, 4, 1, 0, clipping);
        };
    }
    SECTION("a stage of a pipeline that only sends and receives") {
        step = [&](int) {
            for (int call = 0; call < 32; ++call) {
                rank.call(call % 2 == 0 ? CallKind::receive : CallKind::send, 1 << 20, 1,
                          (call % 2 == 0) == (call < 16) ? 0 : 2);
                rank.wait(0.4 / 32);
            }
        };
    }
    SECTION("a graph") {
        step = [&](int) {
            rank.call(CallKind::graph, 0, 0, 99);
            rank.wait(0.4);
        };
    }
    const auto with_all_else = [&](int number) {
        step(number);
        if (number % 10 == 0) rank.reduce(8);
        for (int batch = 0; batch < 50 && number % 30 == 0; ++batch) {
            rank.call(CallKind::all_gather, 256);
            rank.wait(0.1);
        }
        if (number % 40 == 0) rank.call(CallKind::gather, 1 << 30);
        if (number % 40 == 0) rank.work(30);
    };
    check_steps(rank.run(200, with_all_else), 200, 0.4);
}

TEST_CASE("evaluation is no step, though its call is the step's own or a larger one") {
    Program rank;
    const bool sharded = GENERATE(false, true);
    check_steps(rank.run(100,
                         [&](int number) {
                             for (int layer = 0; layer < 4 && sharded; ++layer)
                                 rank.call(CallKind::reduce_scatter, 1 << 20);
                             rank.reduce(sharded ? 4 : 1 << 20);
                             rank.wait(0.1);
                             for (int batch = 0; batch < 100 && number % 40 == 0; ++batch) {
                                 rank.reduce(sharded ? 4 : 1 << 22);
                                 rank.wait(0.06);
                             }
                         }),
                100, 0.1);
}

TEST_CASE("a pause in every third step is a rhythm too") {
    Program rank;
    check_steps(rank.run(90,
                         [&](int number) {
                             rank.reduce(1 << 20);
                             rank.wait(number % 3 == 0 ? 0.4 : 0.1);
                         }),
                90, 0.1);
}

TEST_CASE("a slowdown is not dated from an earlier one") {
    Program rank;
    const auto& training = rank.run(140, [&](int number) {
        rank.reduce(1 << 20);
        rank.wait((number >= 20 && number < 68) || number >= 110 ? 0.15 : 0.1);
    });
    CHECK(training.value_or(Training{}).slowdown.value_or(Slowdown{}).first_step == 110);
}

TEST_CASE("calls at random times are no steps") {
    Program rank;
    std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
    std::exponential_distribution<> requests(GENERATE(2.0, 200.0));
    CHECK(!rank.run(3000, [&](int) {
        rank.reduce(1 << 20);
        rank.wait(requests(random));
    }));
}

TEST_CASE("steps are counted across calls that were lost") {
    Program rank;
    check_steps(rank.run(100,
                         [&](int number) {
                             if (number % 20 > 14) {
                                 rank.lose_calls(2);
                                 return rank.work(0.1);
                             }
                             rank.reduce(1 << 20);
                             rank.wait(0.1);
                         }),
                100, 0.1);
}

TEST_CASE("a long job's history stays small, and its pauses are counted as stalls") {
    Program rank;
    const auto& training = rank.run(50000, [&](int number) {
        rank.reduce(1 << 20);
        rank.wait(number % 1000 == 500 ? 10.1 : 0.1);
    });
    check_steps(training, 50000, 0.1);
    CHECK(training.value_or(Training{}).spans.size() <= 512);
    CHECK(std::abs(training.value_or(Training{}).stalled - 500) < 1);
}

TEST_CASE("a larger batch is no slowdown, nor is the end of a fast or slow start") {
    Program rank;
    const int kind = GENERATE(0, 1, 2);
    const auto& training = rank.run(200, [&](int number) {
        for (int batch = 0; batch < (kind == 0 && number > 100 ? 8 : 4); ++batch) {
            rank.reduce(1 << 20, 2);
            rank.wait(kind == 1 && number < 8 ? 0.01 : kind == 2 && number < 60 ? 0.2 : 0.1);
        }
        rank.reduce(1 << 24);
    });
    REQUIRE(training);
    CHECK(!training.value_or(Training{}).slowdown);
}

TEST_CASE("a rise of a tenth is noticed within 30 steps, at whatever step it comes") {
    std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
    std::normal_distribution<> noise(1, 0.015);
    for (const int from : {20, 45, 1000}) {
        Program rank;
        const auto& training = rank.run(from + 30, [&](int number) {
            rank.reduce(1 << 20);
            rank.wait((number >= from ? 1.1 : 1) * noise(random));
        });
        CHECK(std::abs(
                  static_cast<int>(training.value_or(Training{}).slowdown.value_or(Slowdown{}).first_step) -
                  from) <= 1);
    }
}

TEST_CASE("the steps of a restarted job are added to those before") {
    StepRecorder recorder;
    std::optional<Training> training;
    for (std::uint64_t step = 1; step <= 100; ++step) {
        const bool again = step > 60;
        const Moment at{static_cast<double>(step) + (again ? 100 : 0)};
        recorder.take({0, again ? 2 : 1, {again ? 100.0 : 0}, 5, 3},
                      {{again ? step - 60 : step, 1, 1, 1, at, 1}}, again, training);
    }
    check_steps(training, 102, 1);
}

TEST_CASE("a node's name stays one label of a metric") {
    const std::string text =
        metrics_text({.step = "7.0", .ranks = 4, .steps = 1, .lags = {{"a\"} 1\nb\\\xff", 0.5}}}, 0);
    const std::string line = text.substr(text.rfind("nccl_diag_lag_seconds{"));
    CHECK(line.starts_with(
        R"(nccl_diag_lag_seconds{slurm_job_id="7",slurm_step_id="0",nranks="4",node="a\"} 1)"));
    CHECK(line.ends_with("\"} 0.5\n"));
    CHECK(std::ranges::count(line, '\n') + std::ranges::count(line, '\xff') == 1);
}

}  // namespace nccl_diag
