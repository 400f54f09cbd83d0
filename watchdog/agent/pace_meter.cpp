#include "agent/pace_meter.h"

#include <cmath>

#include "util/statistics.h"

namespace nccl_diag {
namespace {

/// Faster steps are reported several to a span, so that a slowdown must also last for some seconds.
constexpr Seconds min_span = 0.08;
constexpr std::size_t max_unsent_spans = 256;
constexpr std::size_t steps_in_pace = 15;
constexpr std::size_t max_earlier_paces = 128;
constexpr std::size_t max_held_steps = 32;
constexpr Seconds max_hold = 2;
/// By then even a job with long steps has shown the call that ends them.
constexpr Seconds time_to_settle = 120;

}  // namespace

void PaceMeter::add(std::uint64_t number, const TimedCall& call) {
    if (std::exchange(next_call_, number + 1) != number) finder_.note_gap();
    finder_.add(call);
    if (builder_) builder_->add(number, call, finder_.present_step());
}

void PaceMeter::add(const GpuTime& time) {
    if (builder_) builder_->add(time);
    if (gpu_times_.size() == max_traced_calls) gpu_times_.pop_front();
    gpu_times_.push_back(time);
}

void PaceMeter::settle(bool last) {
    if (std::exchange(anchor_, finder_.anchor()) != finder_.anchor()) {
        held_ = open_span_ = {};
        spans_.clear();
        latest_.clear();
        earlier_paces_.clear();
        anchored_at_.reset();
        steps_with_waits_ = 0;
        builder_.reset();
    }
    for (const TrainingStep& step : finder_.take_steps()) {
        held_.push_back(step);
        const Seconds held_for = step.ended_at - held_.front().ended_at + held_.front().seconds;
        if (step.waited_for_gpu || held_.size() == max_held_steps || held_for > max_hold)
            release_held_steps();
    }
    if (last) {
        release_held_steps();
        close_span();
    }
    if (latest_.empty()) return;
    pace_ = {pid_, median(latest_, &TrainingStep::seconds), median(latest_, &TrainingStep::waited)};
    const Moment at = latest_.back().ended_at;
    if (!earlier_paces_.empty() && at - earlier_paces_.back().first < 4 * pace_->step) return;
    if (earlier_paces_.size() == max_earlier_paces) earlier_paces_.pop_front();
    earlier_paces_.emplace_back(at, *pace_);
}

/// A host that waits for its GPU only now and then issues several steps at once, and is then held up for all
/// of them. Only their mean is then the time of a step.
void PaceMeter::release_held_steps() {
    const Seconds seconds = mean(held_, &TrainingStep::seconds);
    const Seconds waited = mean(held_, &TrainingStep::waited);
    const bool ran_ahead = held_.size() > 1 && held_.back().waited > seconds / 2 &&
                           quantile(held_, 0.49, &TrainingStep::seconds) < 0.9 * seconds;
    for (TrainingStep& step : held_) {
        if (ran_ahead) std::tie(step.seconds, step.waited) = std::pair(seconds, waited);
        take(step);
    }
    held_.clear();
}

void PaceMeter::take(const TrainingStep& step) {
    if (!anchored_at_) anchored_at_ = step.ended_at;
    steps_with_waits_ += step.waited_for_gpu ? step.count : 0;
    if (latest_.size() == steps_in_pace) latest_.pop_front();
    latest_.push_back(step);
    open_span_.push_back(step);
    if (step.ended_at - open_span_.front().ended_at + open_span_.front().seconds >= min_span) close_span();
}

void PaceMeter::close_span() {
    if (open_span_.empty()) return;
    StepSpan span{.last = open_span_.back().number,
                  .median = quantile(open_span_, 0.49, &TrainingStep::seconds),
                  .ended_at = open_span_.back().ended_at,
                  .calls = static_cast<std::uint64_t>(quantile(open_span_, 0.49, &TrainingStep::calls))};
    for (const TrainingStep& step : std::exchange(open_span_, {})) {
        span.count += step.count;
        span.total += step.seconds * static_cast<double>(step.count);
    }
    if (spans_.size() == max_unsent_spans) spans_.pop_front();
    spans_.push_back(span);
}

NewSteps PaceMeter::take_steps() {
    // Until a job's first steps are over, its anchor may belong to a layer, with no wait for the GPU between
    // two.
    const bool tentative =
        latest_.empty() || (grade() != StepFinder::Grade::end_of_step &&
                            steps_with_waits_ * max_held_steps < latest_.back().number &&
                            latest_.back().ended_at - anchored_at_.value_or(Moment{}) < time_to_settle);
    NewSteps steps{pid_, anchor_, static_cast<int>(grade()), tentative, {spans_.begin(), spans_.end()}};
    spans_.clear();
    return steps;
}

void PaceMeter::add_gpu_times(std::uint64_t first, std::vector<TimedCall>& calls) const {
    const auto call_of = [&](const GpuTime& time) {
        return time.call >= first && time.call - first < calls.size() ? &calls[time.call - first] : nullptr;
    };
    // The two clocks are tied by two bounds: no operation starts before its call, and most end before the
    // next wait does.
    Moment earliest;
    std::optional<Moment> latest;
    for (const GpuTime& time : gpu_times_) {
        const TimedCall* call = call_of(time);
        if (call == nullptr) continue;
        earliest = std::max(earliest, call->at + -time.began);
        if (call == &calls.back() || call[1].kind != CallKind::wait || call[1].seconds == 0) continue;
        const Moment bound = call[1].at + (call[1].seconds - time.began - time.seconds);
        latest = std::min(latest.value_or(bound), bound);
    }
    const Moment origin = std::max(earliest, latest.value_or(earliest));
    for (const GpuTime& time : gpu_times_) {
        if (TimedCall* call = call_of(time))
            std::tie(call->gpu_at, call->gpu_seconds) = std::pair(origin + time.began, time.seconds);
    }
}

void PaceMeter::begin_profile(const TakeProfile& request, Moment now) {
    gpu_times_.clear();
    pace_before_.reset();
    for (const auto& [at, pace] : earlier_paces_) {
        if (request.slow_for > 0 && now - at > request.slow_for) pace_before_ = pace;
    }
    if (!pace_) return;
    // A rank whose anchor comes once in a micro-batch counts several of its own steps as one of the job's.
    const double ratio = request.step_seconds / pace_->step;
    builder_.emplace(request,
                     ratio > 1.75 && grade() < StepFinder::Grade::turn_of_pipeline ? std::llround(ratio) : 1);
}

std::optional<Profile> PaceMeter::end_profile() {
    const std::optional<ProfileBuilder> builder = std::exchange(builder_, {});
    if (!builder || !pace_) return std::nullopt;
    Profile profile = builder->profile();
    profile.pid = pid_;
    profile.before = pace_before_;
    profile.during = *pace_;
    return profile.steps.empty() ? std::nullopt : std::optional(profile);
}

}  // namespace nccl_diag
