#include "simulated_agent.h"

#include <cmath>
#include <utility>

namespace nccl_diag::simulator {
namespace {

constexpr Seconds capture_time = 0.5;
constexpr double golden_ratio = 1.618033988749895;

}  // namespace

SimulatedAgent::SimulatedAgent(const Job& job, int task, const std::string& collector, const std::string& key)
    : job_(&job),
      task_(job.task(task)),
      link_(collector, key, task),
      schedule_(job.tasks()),
      heartbeat_at_(clock_now() + heartbeat_period * std::fmod(task * golden_ratio, 1)),
      stacks_(job.ranks_per_task()) {}

void SimulatedAgent::turn(const PollSet& polled, Moment now) {
    for (const Message& message : link_.exchange(polled, now)) {
        handle(message, now);
    }
    if (link_.connection_number() != connection_number_) {
        connection_number_ = link_.connection_number();
        delta_ = {};
        setup_unsent_ = urgent_ = true;
    }
    if (capture_answered_ != capture_asked_ && now >= capture_done_at_) {
        for (int rank = task_.id * job_->ranks_per_task(); std::optional<Stacks> & stacks : stacks_) {
            stacks = job_->stacks(rank++, now);
        }
        capture_answered_ = capture_asked_;
        urgent_ = true;
    }
    const bool beats = now >= heartbeat_at_;
    if (beats) heartbeat_at_ = now + heartbeat_period;
    if (link_.connected() && !link_.congested() && (urgent_ || (beats && schedule_.is_due(now))))
        publish(now);
}

void SimulatedAgent::handle(const Message& message, Moment now) {
    if (const auto* detail = std::get_if<SampleInDetail>(&message)) {
        detail_ = detail->on;
        full_state_ = false;
        task_.connect_test_port = detail_ ? 40000 : 0;
        task_.connect_tests.clear();
        urgent_ = true;
    } else if (const auto* capture = std::get_if<Capture>(&message)) {
        capture_asked_ = capture->number;
        capture_done_at_ = now + capture_time;
    } else if (const auto* reach = std::get_if<RunConnectTests>(&message)) {
        task_.connect_tests = reach->targets;
        for (ConnectTest& test : task_.connect_tests) {
            test.reached = true;
        }
        urgent_ = true;
    } else if (std::holds_alternative<SendFullState>(message)) {
        full_state_ = urgent_ = true;
    }
}

void SimulatedAgent::publish(Moment now) {
    const int ranks = job_->ranks_per_task();
    schedule_.note(ranks, {});
    Update update{.sent_at = now,
                  .task_count = job_->tasks(),
                  .task = task_,
                  .lag = schedule_.lag(),
                  .large = schedule_.is_large(),
                  .brief = schedule_.is_large() && !full_state_,
                  .captured = capture_answered_};
    update.task.heard_at = now;
    if (std::exchange(setup_unsent_, false)) update.task.setup = job_->setup(task_.id);
    if (ranks > 1) delta_.add({.pid = 999, .is_task = true, .program = "torchrun"}, std::nullopt, update);
    for (int local = 0; local < ranks; ++local) {
        const Detail detail{.detail = detail_,
                            .histories = detail_ && !update.brief,
                            .stacks_taken = stacks_[local].has_value()};
        Process process = job_->process(task_.id * ranks + local, now, detail);
        schedule_.note(ranks, process.advanced_at);
        delta_.add(std::move(process), stacks_[local], update);
    }
    update.steps = {1000 + task_.id * ranks, 1, 4, false, job_->steps_after(last_step_, now)};
    for (int local = 0; local < ranks && !update.steps.spans.empty(); ++local) {
        const StepSpan& span = update.steps.spans.back();
        last_step_ = span.last;
        // The waits differ from one update to the next, as real ones do.
        update.task.paces.push_back(
            {update.steps.pid + local, span.median, span.median / 2 + std::fmod(now.seconds, 1e-3)});
    }
    delta_.complete(update);
    link_.send(Message(std::move(update)));
    schedule_.reported(now);
    urgent_ = false;
}

}  // namespace nccl_diag::simulator
