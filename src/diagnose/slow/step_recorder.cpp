#include "diagnose/slow/step_recorder.h"

#include <cmath>
#include <ranges>
#include <utility>

#include "util/statistics.h"

namespace nccl_diag {
namespace {

constexpr std::size_t max_history = 512;
constexpr std::size_t max_recent = 144;
constexpr std::size_t max_baseline = 128;
constexpr std::size_t min_baseline = 10;
constexpr std::uint64_t warm_up_spans = 3;
/// A slowdown shows in each third of this many steps. A noisy job may need two, four or eight times as many.
constexpr std::size_t shortest_window = 18;
/// Below a tenth, so that noise does not hide a rise of a tenth.
constexpr double min_rise = 1.08;
constexpr double min_rise_in_each_third = 1.05;
constexpr double back_to_normal = 1.03;
constexpr double min_significance = 4;  ///< In standard errors.

auto last_of(const std::deque<StepSpan>& spans, std::size_t count) {
    return spans | std::views::drop(spans.size() - std::min(spans.size(), count));
}

Seconds median_of(const auto& spans) {
    return median(spans, &StepSpan::median);
}

}  // namespace

void StepRecorder::Baseline::add(const StepSpan& span) {
    if (offered++ % stride == 0) spans.push_back(span);
    if (spans.size() < max_baseline) return;
    for (std::size_t index = 0; index < max_baseline / 2; ++index) {
        spans[index] = spans[2 * index];
    }
    spans.resize(max_baseline / 2);
    stride *= 2;
}

void StepRecorder::take(const StepSource& source, const std::vector<StepSpan>& spans, bool followed_is_gone,
                        std::optional<Training>& training) {
    Training& known = training ? *training : without_rhythm_;
    if (spans.empty() || !follow(source, spans.front(), followed_is_gone, known)) return;
    for (StepSpan span : spans) {
        span.last += earlier_steps_;
        if (span.last < known.count || span.count == 0 || span.median <= 0) continue;
        add_to_history(span, known);
        rhythm_ = std::clamp(rhythm_ + (has_rhythm() ? 1 : -1), -1000, 1000);
        if (known.slowdown && !known.slowdown->ended) follow_slowdown(*known.slowdown, known);
        if (!source.tentative) look_for_slowdown(known);
    }
    const bool shown = rhythm_ > 0 && !known.spans.empty();
    if (shown && !training) training = std::exchange(without_rhythm_, {});
    if (!shown && training) without_rhythm_ = std::exchange(training, {}).value_or(Training{});
}

/// Whether these steps are the job's. They either go on from the last ones, begin a new run or phase, or show
/// that the last ones were only parts of steps.
bool StepRecorder::follow(const StepSource& source, const StepSpan& first, bool followed_is_gone,
                          Training& training) {
    const StepSource old = followed_.value_or(StepSource{});
    const bool same_rank = source.task == old.task && source.pid == old.pid;
    if (!same_rank && source.grade <= old.grade && (source.grade < old.grade || !followed_is_gone))
        return false;
    followed_ = source;
    training.task = source.task;
    const Moment last_at = recent_.empty() ? Moment{} : recent_.back().ended_at;
    const bool restarted = !same_rank && source.started_at > last_at;
    if (!restarted && (same_rank ? source.anchor == old.anchor : source.grade == old.grade)) return true;
    if (restarted || (source.grade == old.grade && first.ended_at + -first.total > last_at))
        earlier_steps_ = training.count;
    std::erase_if(training.spans, [&](const StepSpan& span) { return span.last > earlier_steps_; });
    std::erase_if(training.lags, [&](const LagColumn& column) { return column.step > earlier_steps_; });
    training.count = earlier_steps_;
    if (earlier_steps_ == 0) {
        training = {.task = source.task, .profile = training.profile};
        width_ = 1;
        rhythm_ = 0;
    }
    if (training.slowdown) training.slowdown->ended = true;
    recent_.clear();
    spans_in_run_ = in_last_ = 0;
    baseline_ = before_slowdown_ = {};
    return true;
}

void StepRecorder::add_to_history(const StepSpan& span, Training& training) {
    // The anchor's first occurrence ends no step, though it lies in one.
    training.count = span.last + 1;
    const Seconds usual = training.latest * static_cast<double>(span.count);
    if (usual > 0 && span.total > 2 * usual) training.stalled += span.total - usual;
    if (recent_.size() == max_recent) recent_.pop_front();
    recent_.push_back(span);
    ++spans_in_run_;
    training.latest = quantile(last_of(recent_, 9), 0.49, &StepSpan::median);

    const auto joined = [](const StepSpan& first, StepSpan second) {
        second.count += first.count;
        second.total += first.total;
        return second;
    };
    std::vector<StepSpan>& history = training.spans;
    if (in_last_ == 0) history.emplace_back();
    history.back() = joined(history.back(), span);
    history.back().median = quantile(last_of(recent_, ++in_last_), 0.49, &StepSpan::median);
    if (in_last_ < width_) return;
    in_last_ = 0;
    if (history.size() < max_history) return;
    // A pair keeps its second half's median. Their mean would turn one checkpoint into a slow stretch.
    for (std::size_t index = 0; index < max_history / 2; ++index) {
        history[index] = joined(history[2 * index], history[2 * index + 1]);
    }
    history.resize(max_history / 2);
    width_ *= 2;
}

/// A server's calls come when its requests do, and their intervals differ about as much as they are long.
bool StepRecorder::has_rhythm() const {
    const auto spans = last_of(recent_, 48);
    // Every second, third or fourth step may be a longer one.
    Seconds change = INFINITY;
    for (std::ptrdiff_t period = 1; period == 1 || (period <= 4 && 3 * period < std::ssize(spans));
         ++period) {
        const auto difference = [&](std::ptrdiff_t index) {
            return std::abs(spans[index].median - spans[index - period].median);
        };
        change = std::min(change, median(std::views::iota(period, std::ssize(spans)), difference));
    }
    const double skew = median(spans, [](const StepSpan& span) {
        return span.total / static_cast<double>(span.count) / span.median;
    });
    return change <= 0.4 * median_of(spans) && skew < 1.3;
}

void StepRecorder::look_for_slowdown(Training& training) {
    if (recent_.size() <= shortest_window || spans_in_run_ <= shortest_window + warm_up_spans) return;
    const StepSpan& leaving = recent_.end()[-1 - static_cast<std::ptrdiff_t>(shortest_window)];
    const bool is_open = training.slowdown && !training.slowdown->ended;
    if (!is_open || leaving.last >= training.slowdown.value_or(Slowdown{}).first_step) baseline_.add(leaving);
    if (baseline_.spans.size() < min_baseline) return;
    // A step with more micro-batches does more work, as when the batch size is ramped up.
    const double calls = median(baseline_.spans, &StepSpan::calls);
    if (std::abs(median(last_of(recent_, shortest_window), &StepSpan::calls) - calls) > 1 + calls / 20) {
        if (training.slowdown) training.slowdown->ended = true;
        baseline_ = {};
        spans_in_run_ = 0;
        return;
    }
    const Seconds usual = median_of(baseline_.spans);
    const Seconds noise =
        1.48 * median(baseline_.spans, [&](const StepSpan& span) { return std::abs(span.median - usual); });
    for (std::size_t size = shortest_window; size <= recent_.size(); size *= 2) {
        const auto window = last_of(recent_, size);
        const Seconds present = quantile(window, 0.49, &StepSpan::median);
        const Seconds error =
            1.25 * noise *
            std::sqrt(1 / static_cast<double>(size) + 1 / static_cast<double>(baseline_.spans.size()));
        const auto is_slow = [&](std::size_t third) {
            const auto part = window | std::views::drop(third * size / 3) | std::views::take(size / 3);
            return quantile(part, 0.49, &StepSpan::median) >= min_rise_in_each_third * usual;
        };
        if (present < min_rise * usual || present - usual < min_significance * error || !is_slow(0) ||
            !is_slow(1) || !is_slow(2))
            continue;
        // It began where the most steps from then on are nearer to the new time than to the old.
        const StepSpan* first = &recent_.back();
        int balance = 0;
        int best = 0;
        for (const StepSpan& span : std::views::reverse(last_of(recent_, size + size / 2))) {
            balance += span.median > (usual + present) / 2 ? 1 : -1;
            if (balance > best) std::tie(best, first) = std::pair(balance, &span);
        }
        const std::uint64_t first_step = first->last + 1 - first->count;
        training.slowdown = {first_step, recent_.back().last + 1 - first_step,
                             first->ended_at + -first->total, usual, present};
        before_slowdown_ = std::exchange(baseline_, {});
        return;
    }
}

void StepRecorder::follow_slowdown(Slowdown& slowdown, Training& training) {
    const auto window = last_of(recent_, shortest_window);
    if (median_of(window) >= back_to_normal * slowdown.before) {
        slowdown.steps = recent_.back().last + 1 - slowdown.first_step;
        std::vector<StepSpan> slow;
        std::ranges::copy_if(recent_, std::back_inserter(slow),
                             [&](const StepSpan& span) { return span.last >= slowdown.first_step; });
        slowdown.after = median_of(slow);
        return;
    }
    // It ended half a window ago.
    slowdown.steps =
        std::max(window[shortest_window / 2 - 1].last, slowdown.first_step) - slowdown.first_step;
    slowdown.ended = true;
    baseline_ = std::exchange(before_slowdown_, {});
    // One that ends before it has been profiled was not lasting.
    if (slowdown.profile == 0 || slowdown.profile > training.profile) training.slowdown.reset();
}

Seconds median_step(const Training& training) {
    std::vector<StepSpan> spans = training.spans;
    std::ranges::sort(spans, {}, &StepSpan::median);
    double left = mean(spans, &StepSpan::count) * static_cast<double>(spans.size()) / 2;
    for (const StepSpan& span : spans) {
        left -= static_cast<double>(span.count);
        if (left <= 0) return span.median;
    }
    return 0;
}

}  // namespace nccl_diag
