#include "agent/step_finder.h"

#include <cmath>
#include <ranges>

#include "ledger/collective.h"
#include "util/statistics.h"

namespace nccl_diag {
namespace {

constexpr std::size_t max_candidates = 512;
constexpr std::size_t max_marks = 34;
constexpr std::uint64_t min_occurrences = 4;
/// A smaller reduction is of a loss, a norm or a metric, and not of gradients.
constexpr std::uint64_t min_gradient_bytes = 4096;
/// A pipeline's stage makes at most this many calls for one micro-batch.
constexpr std::uint64_t calls_per_microbatch = 4;

bool moves_gradients(const TimedCall& call) {
    return call.kind == CallKind::graph ||
           (call.kind >= CallKind::all_reduce && call.kind <= CallKind::reduce_scatter &&
            call.bytes >= min_gradient_bytes);
}

/// Programs log every 5, 10 or 100 steps, and accumulate over 2, 4 or 16 micro-batches.
bool is_logging_interval(std::size_t count) {
    return count % 5 == 0 || count > 16;
}

}  // namespace

template <class Total>
double StepFinder::Candidate::usual(Total total) const {
    return median(std::views::iota(std::size_t{1}, marks.size()),
                  [&](std::size_t index) { return marks[index].*total - marks[index - 1].*total; });
}

/// Logging adds a call to some steps, and evaluation many to a few.
bool StepFinder::Candidate::is_regular() const {
    const double gap = usual(&Mark::calls);
    std::size_t alike = 0;
    for (std::size_t index = 1; index < marks.size(); ++index) {
        alike +=
            std::abs(static_cast<double>(marks[index].calls - marks[index - 1].calls) - gap) <= 3 + gap / 50;
    }
    return alike >= 3 && 3 * alike >= 2 * (marks.size() - 1);
}

void StepFinder::add(const TimedCall& call) {
    if (call.kind == CallKind::wait) {
        now_.waited += call.seconds;
        ++now_.waits;
        return;
    }
    now_.at = call.at;
    ++now_.calls;
    if (moves_gradients(call)) last_reduction_ = now_.calls;
    const std::uint64_t kind =
        ledger::scramble(static_cast<std::uint64_t>(call.peer) << 24 | std::uint64_t{call.serial} << 8 |
                         static_cast<std::uint64_t>(call.kind));
    // The sizes of sends and of all-to-alls follow the data.
    const std::uint64_t key = kind + (call.kind < CallKind::all_to_all ? 4 * call.bytes : 0);
    const std::vector<Mark>& marks = note(key, Sign::call, call).marks;
    if (marks.size() > 2 && marks.end()[-2].waits != now_.waits &&
        marks.end()[-3].calls + 1 == marks.end()[-2].calls)
        note(key + 1, Sign::first_after_wait, call);
    if (is_p2p(call.kind)) {
        note(ledger::scramble(ledger::scramble(last_kinds_[0]) + last_kinds_[1]) + kind, Sign::turn, call);
        last_kinds_ = {last_kinds_[1], kind};
    }
    now_.waited += call.seconds;
    if (now_.calls < choose_at_) return;
    choose_at_ = now_.calls + std::min<std::uint64_t>(now_.calls / 8, 16384);
    choose_anchor();
}

const StepFinder::Candidate& StepFinder::note(std::uint64_t key, Sign sign, const TimedCall& call) {
    auto found = candidates_.find(key);
    if (found == candidates_.end()) {
        if (candidates_.size() == max_candidates) {
            // Sizes that follow the data fill the table. What is seldom seen and small goes first.
            const auto worth = [](const Entry& entry) {
                return static_cast<double>(entry.second.count * entry.second.count) *
                       std::log(2 + entry.second.call.bytes);
            };
            const double least = median(candidates_, worth);
            std::erase_if(candidates_, [&](const Entry& entry) {
                return worth(entry) <= least && entry.first != anchor_key_;
            });
        }
        found = candidates_.emplace(key, Candidate{sign, call, call.at}).first;
    }
    Candidate& candidate = found->second;
    // A stage that only sends and receives has no call of its own for a step. But its schedule turns, as from
    // forward passes to backward ones, and three calls then come in an order that has not come just before.
    const std::uint64_t absent_for = now_.calls - std::exchange(candidate.last_seen, now_.calls);
    if (sign == Sign::turn && absent_for <= calls_per_microbatch) return candidate;
    // Evaluation may reduce its loss just as a step does its norm, but it reduces no gradients.
    if (key == anchor_key_ && follows_reductions_ && last_reduction_ <= candidate.marks.back().calls)
        return candidate;
    if (key == anchor_key_) end_step(candidate.marks.back(), now_);
    if (candidate.marks.size() == max_marks) candidate.marks.erase(candidate.marks.begin());
    candidate.marks.push_back(now_);
    ++candidate.count;
    return candidate;
}

void StepFinder::end_step(const Mark& from, const Mark& to) {
    TrainingStep step{.ended_at = to.at,
                      .seconds = std::max(to.at - from.at, 1e-9),
                      .waited = to.waited - from.waited,
                      .calls = to.calls - from.calls,
                      .waited_for_gpu = to.waits != from.waits};
    if (std::exchange(has_gap_, false) && last_step_.seconds > 0) {
        step.count =
            static_cast<std::uint64_t>(std::clamp(std::round(step.seconds / last_step_.seconds), 1.0, 1e9));
        step.seconds /= static_cast<double>(step.count);
        step.waited = last_step_.waited;
        step.calls = last_step_.calls;
    }
    present_step_ += step.count;
    step.number = present_step_ - 1;
    steps_.push_back(last_step_ = step);
}

/// A call that has been absent for far longer than it had gone on belongs to an earlier phase of the program.
bool StepFinder::is_current(const Candidate& candidate) const {
    constexpr Seconds max_absence = 600;
    return candidate.count >= min_occurrences &&
           now_.at - candidate.marks.back().at <=
               std::min(10 * (candidate.marks.back().at - candidate.first_at),
                        std::max(max_absence, 4 * candidate.usual(&Mark::at)));
}

/// Whether `frequent` belongs to a layer or a micro-batch, and `rare` to the step. The other reading is that
/// `frequent` belongs to the step, and `rare` to logging, evaluation or a checkpoint.
bool StepFinder::ends_step_of(const Candidate& rare, const Candidate& frequent) const {
    // Among many sizes that follow the data, some recur a few times at equal distances by chance.
    if (candidates_.size() > max_candidates / 8 && rare.count < 2 * min_occurrences) return false;
    if (2 * frequent.count < 3 * rare.count || rare.sign == Sign::turn ||
        rare.usual(&Mark::calls) < 1.5 * frequent.usual(&Mark::calls) || !rare.is_regular())
        return false;
    // How often `frequent` came in the last period of `rare`. Beyond its marks, it is only known to be often.
    const std::uint64_t from = rare.marks.end()[-2].calls;
    const auto is_within = [&](const Mark& mark) {
        return mark.calls > from && mark.calls <= rare.marks.back().calls;
    };
    const std::size_t ratio =
        frequent.marks.front().calls > from ? max_marks : std::ranges::count_if(frequent.marks, is_within);
    const bool waits_each_time = frequent.usual(&Mark::waits) > 0;
    if (rare.sign == Sign::first_after_wait) {
        // All calls are alike, as buckets of one size are, and only the waits part them into steps.
        constexpr Seconds back_to_back = 200e-6;
        return !waits_each_time && frequent.usual(&Mark::calls) == 1 &&
               rare.call.bytes == frequent.call.bytes &&
               (!is_logging_interval(ratio) || frequent.usual(&Mark::at) < back_to_back);
    }
    if (in_optimizer_(frequent.call.site)) return false;
    if (in_optimizer_(rare.call.site)) return true;
    if (moves_gradients(rare.call) && (8 * rare.call.bytes >= frequent.call.bytes || !waits_each_time)) {
        return rare.call.serial != frequent.call.serial || rare.call.bytes > frequent.call.bytes ||
               !waits_each_time || (ratio <= 8 && !is_logging_interval(ratio));
    }
    // Sharded gradients are reduced in every micro-batch, and only a norm or a loss once in a step.
    const bool may_accumulate = frequent.call.kind != CallKind::all_reduce &&
                                frequent.call.kind != CallKind::graph && frequent.sign == Sign::call;
    const bool pauses = waits_each_time && rare.usual(&Mark::at) >
                                               (static_cast<double>(ratio) + 1.5) * frequent.usual(&Mark::at);
    return may_accumulate && rare.call.kind == CallKind::all_reduce && !is_logging_interval(ratio) && !pauses;
}

/// Starts from the call that reduces the most bytes, and moves on to rarer calls for as long as one ends a
/// step.
std::pair<const StepFinder::Entry*, StepFinder::Grade> StepFinder::best_anchor() const {
    const auto weight = [](const Entry* entry) {
        const Candidate& one = entry->second;
        const Grade grade = one.sign == Sign::turn      ? Grade::turn_of_pipeline
                            : moves_gradients(one.call) ? Grade::reduction
                                                        : Grade::repeated_call;
        const auto bytes = static_cast<double>(one.sign == Sign::turn ? 1 : one.call.bytes + 1);
        return std::tuple(grade, bytes * static_cast<double>(one.count), entry->first);
    };
    std::vector<const Entry*> current;
    const Entry* best = nullptr;
    for (const Entry& entry : candidates_) {
        if (!is_current(entry.second)) continue;
        current.push_back(&entry);
        if (entry.second.sign != Sign::first_after_wait && (!best || weight(&entry) > weight(best)))
            best = &entry;
    }
    if (!best) return {nullptr, Grade::none};
    Grade grade = std::get<Grade>(weight(best));
    std::ranges::sort(current, std::greater(), [](const Entry* entry) {
        return std::tuple(entry->second.count, entry->second.call.bytes, entry->first);
    });
    for (const Entry* rarer : current) {
        if (!ends_step_of(rarer->second, best->second)) continue;
        best = rarer;
        grade = Grade::end_of_step;
        if (!moves_gradients(rarer->second.call) || rarer->second.sign != Sign::call) break;
    }
    return {best, grade};
}

void StepFinder::choose_anchor() {
    const auto [best, grade] = best_anchor();
    if (!best || best->first == anchor_key_ || grade < grade_) return;
    const Candidate& chosen = best->second;
    if (grade_ != Grade::none) {
        // Of the calls that come once in a step, the first one chosen stays.
        const Candidate& old = candidates_.at(anchor_key_);
        const bool is_rarer = 2 * old.count >= 3 * chosen.count && grade == Grade::end_of_step;
        if (is_current(old) && !is_rarer && grade == grade_) return;
    }
    anchor_key_ = best->first;
    grade_ = grade;
    follows_reductions_ = grade == Grade::end_of_step && last_reduction_ > chosen.marks.end()[-2].calls;
    has_gap_ = false;
    steps_.clear();
    // The first of a job's runs of equal calls is not yet known as one.
    present_step_ = chosen.count - chosen.marks.size() + (chosen.sign == Sign::first_after_wait ? 2 : 1);
    for (std::size_t index = 1; index < chosen.marks.size(); ++index) {
        end_step(chosen.marks[index - 1], chosen.marks[index]);
    }
}

}  // namespace nccl_diag
