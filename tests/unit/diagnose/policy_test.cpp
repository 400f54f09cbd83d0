#include "diagnose/policy.h"

#include <csignal>

#include "diagnose/diagnose.h"
#include "observation.h"
#include "testing.h"

namespace nccl_diag::model {
namespace {

/// Four ranks, of which rank 2 does not make call `at`. Call 0 is init.
struct Halted {
    Job job = data_parallel_job(4, 8);
    Policy policy;
    Thresholds thresholds{.grace = 60, .timeout = 1800, .may_end = true};
    void (*alter)(Process&, Moment now) = [](Process&, Moment) {};
    std::optional<int> aborted_rank;

    explicit Halted(std::size_t at) { job.ranks[2].host_stops_at = at; }

    Evidence after(Seconds age) {
        Evidence evidence = observe(job, age);
        evidence.thresholds = thresholds;
        alter(process_of(evidence, job, 2), evidence.now);
        if (aborted_rank)
            process_of(evidence, job, *aborted_rank).communicators.front().state = CommunicatorState::aborted;
        return evidence;
    }
    Decision decide(const Evidence& evidence) { return policy.decide(evidence, diagnose(evidence)); }

    /// The ages at which it is first spoken of and at which it is ended; -1 for never.
    std::pair<int, int> told_and_ended() {
        std::pair found(-1, -1);
        for (int age = 1; age <= 4000 && found.second < 0; age += age < 130 ? 1 : 10) {
            const Decision decision = decide(after(age));
            if ((decision.report || !decision.notes.empty()) && found.first < 0) found.first = age;
            if (decision.end) found.second = age;
        }
        return found;
    }
};

void kill_it(Process& process, Moment /*now*/) {
    end_with(process, {.at = stopped_at, .signal = SIGKILL});
}

void keep_it_busy(Process& process, Moment now) {
    process.activity->files_at = now;
}

TEST_CASE("a rank that can never arrive is told at once and ended after the grace") {
    Halted step(3);
    step.alter = kill_it;
    CHECK(step.told_and_ended() == std::pair(2, 60));
}

TEST_CASE("a death is told soon, but ended only at the timeout, while a peer that has aborted may recover") {
    Halted step(3);
    step.alter = kill_it;
    step.aborted_rank = 1;
    CHECK(step.told_and_ended() == std::pair(3, 1800));
}

TEST_CASE("watch never ends a step") {
    Halted step(3);
    step.alter = kill_it;
    step.thresholds.may_end = false;
    CHECK(step.told_and_ended() == std::pair(2, -1));
}

TEST_CASE("a rank idle during init is ended at the timeout") {
    CHECK(Halted(0).told_and_ended() == std::pair(10, 1800));
}

TEST_CASE("a rank idle after init is ended only by a timeout that was asked for") {
    CHECK(Halted(3).told_and_ended() == std::pair(10, -1));
    Halted step(3);
    step.thresholds.idle_timeout = 90;
    CHECK(step.told_and_ended() == std::pair(10, 90));
}

TEST_CASE("a working rank is a late note, and only a limit ends it") {
    Halted step(3);
    step.alter = keep_it_busy;
    step.thresholds.idle_timeout = 90;
    CHECK(step.told_and_ended() == std::pair(120, -1));
    step.policy = {};
    step.thresholds.limit = 600;
    CHECK(step.told_and_ended() == std::pair(120, 600));
}

TEST_CASE("progress withdraws a verdict, and the same pause is not told again") {
    Halted step(3);
    REQUIRE(step.decide(step.after(15)).report);
    Evidence moved = step.after(16);
    Process& late = process_of(moved, step.job, 2);
    late.advanced_at = late.communicators.front().changed_at = moved.now;
    CHECK(step.decide(moved).withdraw);
    CHECK_FALSE(step.decide(step.after(15)).report);
    CHECK(step.decide(step.after(200)).report);
}

TEST_CASE("work withdraws no verdict while no operation advances") {
    Halted step(3);
    REQUIRE(step.decide(step.after(15)).report);
    step.alter = keep_it_busy;
    for (int age = 16; age < 200; ++age) {
        const Decision decision = step.decide(step.after(age));
        REQUIRE_FALSE((decision.withdraw || decision.report));
    }
}

TEST_CASE("ranks that poll are told of a death soon, and get the timeout to recover") {
    Halted step(3);
    step.job.polls = true;
    step.alter = kill_it;
    CHECK(step.told_and_ended() == std::pair(3, 1800));
}

TEST_CASE("a verdict outlasts the signal that ends its step") {
    Halted step(3);
    REQUIRE(step.decide(step.after(15)).report);
    Evidence cancelled = step.after(20);
    cancelled.over = true;
    for (Task& task : cancelled.tasks) {
        task.terminated_at = stopped_at + 19;
        end_with(task.processes.front(), {.at = stopped_at + 19, .signal = SIGTERM});
    }
    CHECK_FALSE(step.decide(cancelled).withdraw);
    CHECK(step.policy.active_verdict()->cause == Cause::rank_behind);
}

TEST_CASE("a mismatch without a stall ends nothing") {
    Halted step(never);
    step.job.ranks[2].program[3].operation = all_reduce(1);
    Evidence evidence = step.after(4000);
    evidence.over = false;
    const Decision first = step.decide(evidence);
    CHECK((first.save && !first.report));
    // Until `notice` has passed, the ranks' last work may hide a hang.
    evidence.now = evidence.now + (evidence.thresholds.notice + 1);
    CHECK_FALSE(step.decide(evidence).report);
    evidence.now = evidence.now + 2;
    const Decision decision = step.decide(evidence);
    CHECK(decision.report);
    CHECK_FALSE(decision.end);
}

TEST_CASE("a job is requeued only where another try may differ") {
    using Nodes = std::vector<std::string>;
    const Evidence evidence = Halted(3).after(15);
    const auto avoided = [&](Cause cause) {
        return nodes_to_avoid(evidence, {.cause = cause, .culprits = {{.rank = 2, .host = "n2"}}});
    };
    CHECK(avoided(Cause::node_lost) == Nodes{"n2"});
    CHECK(avoided(Cause::gpu_error) == Nodes{"n2"});
    CHECK(avoided(Cause::collective_stall) == Nodes{});
    for (const Cause cause :
         {Cause::collective_mismatch, Cause::deadlock, Cause::init_mismatch, Cause::bad_env}) {
        CHECK_FALSE(avoided(cause));
    }
}

}  // namespace
}  // namespace nccl_diag::model
