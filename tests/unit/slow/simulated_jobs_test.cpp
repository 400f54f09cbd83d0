#include <cstdlib>
#include <random>

#include "diagnose/diagnose.h"
#include "diagnose/slow/step_recorder.h"
#include "report/wording.h"
#include "testing.h"
#include "training_job.h"

namespace nccl_diag::testing {
namespace {

TrainingJob random_job(std::uint64_t seed) {
    std::mt19937_64 random(seed);
    const auto one_of = [&](std::initializer_list<int> choices) {
        return choices.begin()[random() % choices.size()];
    };
    const auto between = [&](double low, double high) {
        return std::uniform_real_distribution(low, high)(random);
    };
    TrainingJob job{.data = one_of({2, 4, 4, 8, 16}), .seed = seed};
    switch (random() % 4) {
        case 0:
            job.tensor = 2;
            job.microbatches = one_of({1, 2, 5});
            break;
        case 1:
            job.sharded = true;
            job.microbatches = one_of({1, 2, 4});
            break;
        case 2:
            job.data = one_of({2, 4});
            job.stages = one_of({2, 4});
            job.microbatches = 8;
            break;
        default:
            break;
    }
    job.ranks_per_node = job.data > 2 ? 2 * job.tensor : job.tensor;
    job.compute = std::exp(between(std::log(0.1), std::log(10)));
    job.noise = between(0.005, 0.03);
    job.checkpoint_every = one_of({20, 25, 50, 64});
    job.evaluate_every = one_of({25, 32, 50});
    job.log_every = one_of({1, 10, 20});
    job.slow_burst = one_of({0, 0, 5, 12});
    job.culprit = static_cast<int>(random() % job.ranks());
    job.from_step = 80 + static_cast<int>(random() % 20);
    job.rise = std::exp(between(std::log(0.12), std::log(1)));
    do {
        job.planted = seed % 2 == 0 ? Planted::nothing : static_cast<Planted>(1 + random() % 7);
    } while (job.planted == Planted::late_stage && job.stages == 1);
    return job;
}

std::vector<Culprit> planted_culprits(const TrainingJob& job) {
    std::vector<Culprit> culprits;
    for (int rank = 0; rank < job.ranks(); ++rank) {
        const bool on_node = rank / job.ranks_per_node == job.culprit / job.ranks_per_node;
        if (job.planted == Planted::late_stage && job.stage_of(rank) == job.stage_of(job.culprit))
            culprits.push_back({rank});
        if (job.planted == Planted::late_node
                ? on_node
                : (job.planted == Planted::late_host || job.planted == Planted::late_gpu) &&
                      rank == job.culprit)
            culprits.push_back({rank, "n" + std::to_string(rank / job.ranks_per_node)});
    }
    return culprits;
}

Reason planted_reason(Planted planted) {
    constexpr std::array reasons{Reason::no_fault,         Reason::always_late, Reason::always_late,
                                 Reason::always_late,      Reason::stage_late,  Reason::late_by_turns,
                                 Reason::transfers_slower, Reason::all_slower};
    return reasons.at(static_cast<std::size_t>(planted));
}

Verdict speed_finding(const Evidence& evidence) {
    for (const Verdict& finding : assess(evidence).diagnosis.findings) {
        if (finding.cost) return finding;
    }
    return {};
}

}  // namespace

TEST_CASE("of 500 noisy jobs, half of them slowed, at most one is misjudged and no healthy node is blamed") {
    const char* const more = std::getenv("RANDOM_JOBS");
    const std::uint64_t jobs = more != nullptr ? std::stoul(more) : 500;
    std::uint64_t misjudged = 0;
    std::string account;
    for (std::uint64_t seed = 0; seed < jobs; ++seed) {
        const TrainingJob job = random_job(seed);
        const Outcome outcome = run_training(job);
        const Verdict finding = speed_finding(outcome.evidence);
        const std::vector<Culprit> planted = planted_culprits(job);
        const std::string summary = text_of(finding).summary;
        CAPTURE(seed, summary);
        for (const Culprit& culprit : finding.culprits) {
            CHECK((culprit.host.empty() || std::ranges::count(planted, culprit.host, &Culprit::host) != 0));
        }
        const Training training = outcome.evidence.training.value_or(Training{});
        const bool counted = std::abs(static_cast<int>(training.count) - job.steps) <= 1;
        const bool in_time = job.planted == Planted::nothing || outcome.noticed_at - job.from_step < 30;
        if (finding.reason == planted_reason(job.planted) && finding.culprits == planted && counted &&
            in_time)
            continue;
        ++misjudged;
        account += "seed " + std::to_string(seed) + ", planted " +
                   std::to_string(static_cast<int>(job.planted)) + " in " + std::to_string(job.data) + 'x' +
                   std::to_string(job.tensor) + 'x' + std::to_string(job.stages) +
                   (job.sharded ? " sharded, " : ", ") + std::to_string(training.count) +
                   " steps, noticed after " + std::to_string(outcome.noticed_at - job.from_step) + ": " +
                   summary + '\n';
    }
    INFO(account);
    CHECK(misjudged <= jobs / 500);
}

TEST_CASE("a slowdown's cost is its rise times its steps and GPUs") {
    const TrainingJob job{.data = 8, .noise = 0.005, .planted = Planted::late_gpu, .culprit = 5, .rise = 0.5};
    const Outcome outcome = run_training(job);
    const Cost cost = speed_finding(outcome.evidence).cost.value_or(Cost{});
    CHECK(std::abs(static_cast<int>(cost.first_step) - job.from_step) <= 1);
    CHECK(std::abs(cost.before / outcome.usual_step - 1) < 0.02);
    CHECK((cost.share() > 0.48 && cost.share() < 0.6));
    CHECK(std::abs(cost.gpu_hours / (8 * 80 * (cost.after - cost.before) / 3600) - 1) < 0.03);
}

TEST_CASE("where most hosts have become late, they are named and the other is not") {
    const Verdict finding =
        speed_finding(run_training({.planted = Planted::most_hosts, .culprit = 2}).evidence);
    CHECK(finding.culprits == std::vector<Culprit>{{0, "n0"}, {1, "n1"}, {3, "n3"}});
}

TEST_CASE("a late rank's profile says why it is late") {
    Evidence evidence = run_training({.planted = Planted::late_gpu, .culprit = 2}).evidence;
    for (Task& task : evidence.tasks) {
        Profile& profile = task.profiles.at(0);
        profile.gpu = "0000:1b:00.0";
        profile.clock_mhz = 1980;
        profile.throttled_by = "its power limit";
        profile.gpu_processes = 1;
        profile.cores = 2;
    }
    Profile& late = evidence.tasks[2].profiles[0];
    std::string expected = "the extra time is spent on the GPU, whose work is larger or runs more slowly";
    SECTION("nothing sets it apart") {}
    SECTION("its clock is low") {
        late.clock_mhz = 1200;
        late.throttled_by = "temperature";
        expected =
            "GPU 0000:1b:00.0 of rank 2 on n2 is throttled to 1200 MHz by temperature, where the others run "
            "at 1980 MHz";
    }
    SECTION("another process uses its GPU") {
        late.gpu_processes = 2;
        expected = "GPU 0000:1b:00.0 of rank 2 on n2 is shared: 2 processes use it, and 1 a usual one";
    }
    SECTION("it waits for a core") {
        late.cpu_wait = 0.3;
        expected =
            "rank 2 on n2 has too few cores: it may use 2 cores, and waits for one 30% of the time, and "
            "other ranks 0%";
    }
    CHECK(text_of(speed_finding(evidence)).details.at(1) == expected);
}

TEST_CASE("slow transfers blame a node only for errors of its own") {
    Evidence evidence = run_training({.planted = Planted::transfers}).evidence;
    evidence.tasks[1].profiles.at(0).counters["mlx5_0:1 port_xmit_wait"] = 90000;
    CHECK(speed_finding(evidence).reason == Reason::transfers_slower);
    CHECK(speed_finding(evidence).culprits.empty());
    evidence.tasks[3].profiles.at(0).counters["mlx5_0:1 symbol_error"] = 400;
    CHECK(speed_finding(evidence).culprits == std::vector<Culprit>{{.host = "n3"}});
}

TEST_CASE("the bandwidth before a slowdown is inferred from the rise") {
    const TrainingJob job{.noise = 0.005, .planted = Planted::transfers};
    const Verdict finding = speed_finding(run_training(job).evidence);
    const double planted = (51 << 20) / (3 * 0.025 * job.compute);
    CHECK(std::abs(finding.subject.before / planted - 1) < 0.2);
    CHECK(finding.subject.after < planted / 4);
}

}  // namespace nccl_diag::testing
