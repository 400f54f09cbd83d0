#include "agent/activity.h"
#include "stacks/places.h"

#include <algorithm>
#include <utility>

namespace nccl_diag {
namespace {

constexpr Seconds window = 2;
/// A busy thread stays busy down to this share of a core, or one near the floor would flap.
constexpr double cpu_floor_once_busy = cpu_floor / 3;
constexpr Seconds busy_memory = 10;
/// In bytes a second. It is high because a port also carries the node's other traffic.
constexpr double verbs_floor = 1e6;
/// User and system time are each rounded down to a tick.
constexpr Seconds rounding = 0.02;

Seconds cpu_between(const UsageSample& before, const UsageSample& after, int tid) {
    return gain(totals_of(before.threads, tid).cpu, totals_of(after.threads, tid).cpu);
}

Seconds cpu_of_ended_threads(const UsageSample& before, const UsageSample& after) {
    Seconds rest = after.cpu - before.cpu - rounding;
    for (const auto& [tid, thread] : after.threads) {
        if (const Seconds used = cpu_between(before, after, tid); used > 0) rest -= used + rounding;
    }
    return rest;
}

double verbs_traffic(const UsageSample& before, const UsageSample& after) {
    return before.verbs_bytes ? gain(*before.verbs_bytes, after.verbs_bytes.value_or(0)) : 0;
}

}  // namespace

bool ReadBursts::add(double bytes, Moment from, Moment to) {
    constexpr double large_burst = 64 << 10;
    constexpr Seconds max_period = 60;
    if (bytes <= 0) return to < next_due_;
    const std::optional<Moment> previous = std::exchange(last_at_, to);
    const Seconds period = previous ? to - *previous : std::max(to - from, window);
    // The first burst has no known period, so it counts only towards one that follows at once.
    const bool was_working = working_ && (period_known_ || previous == from);
    period_known_ = previous.has_value();
    // Sampling can stretch a period to twice its length, so the floor for staying at work is under half.
    working_ = bytes >= (was_working ? byte_floor / 4 : byte_floor) * period;
    const bool recurs = was_working && working_ && previous < from;
    next_due_ = recurs ? to + std::min(1.5 * period, max_period) : to;
    return (was_working && working_) || bytes >= large_burst;
}

/// Whether `amount` grew at the rate `floor` both over the window, which keeps a single tick from counting,
/// and in the last interval, which dates the work.
template <typename Amount>
bool ActivityMeter::above(double floor, Amount amount) const {
    const UsageSample& latest = window_.back();
    const UsageSample& previous = window_[window_.size() - 2];
    return amount(window_.front(), latest) >= floor * std::max(window, latest.at - window_.front().at) &&
           amount(previous, latest) >= floor * (latest.at - previous.at);
}

void ActivityMeter::add(UsageSample sample) {
    const Moment now = sample.at;
    if (window_.empty() && !std::exchange(continues_, false)) activity_.since = now;
    activity_.until = now;
    for (auto& [tid, thread] : sample.threads) {
        if (thread.role == ThreadRole::program) nccl_threads_.erase(tid);
        if (nccl_threads_.contains(tid)) thread.role = ThreadRole::nccl;
    }
    window_.push_back(std::move(sample));
    while (window_.size() > 2 && now - window_[1].at >= window) {
        window_.pop_front();
    }
    if (now - activity_.since >= window) awaits_full_window_ = false;
    if (window_.size() < 2) return;

    const Attribution attribution(window_.front(), window_.back(), held_threads());
    if (above(cpu_floor, [&](auto& before, auto& /*after*/) { return attribution.helpers_cpu(before); }))
        activity_.children_at = now;
    if (attribution.counts_ended_threads() && above(cpu_floor, cpu_of_ended_threads))
        activity_.computed_at = now;
    judge_bytes(attribution);
    judge_threads(attribution);
    judge_light_threads(attribution);
    forget_ended_threads();
}

bool ActivityMeter::spins(int tid) const {
    return nccl_threads_.contains(tid) || spinning_.contains(tid) || asleep_in_wait_.contains(tid);
}

/// The threads whose stacks showed a wait for other ranks. A stack goes stale, so it counts only while its
/// thread keeps spinning or has not woken.
std::set<int> ActivityMeter::held_threads() {
    const UsageSample& latest = window_.back();
    std::set<int> held;
    for (auto& [tid, runs] : waiting_for_peers_) {
        const Usage& thread = totals_of(latest.threads, tid);
        const bool unwoken = runs && runs == thread.runs;
        if (spinning_.contains(tid) ? thread.running : unwoken) held.insert(tid);
        if (!runs) runs = thread.runs;
    }
    return held;
}

void ActivityMeter::judge_bytes(const Attribution& attribution) {
    const Moment now = activity_.until;
    const UsageSample& previous = window_[window_.size() - 2];
    const MovedBytes in_window = attribution.moved(window_.front());
    const MovedBytes lately = window_.size() == 2 ? in_window : attribution.moved(previous);
    const auto passed = [&](double MovedBytes::*channel) {
        return above(byte_floor, [&](auto& before, auto& /*after*/) {
            return &before == &previous ? lately.*channel : in_window.*channel;
        });
    };
    const bool reading = reads_.add(attribution.program_reads(previous), previous.at, now);
    if (reading || passed(&MovedBytes::files)) activity_.files_at = now;
    if (passed(&MovedBytes::pipes)) activity_.children_at = now;
    if (passed(&MovedBytes::sockets) || above(verbs_floor, verbs_traffic)) activity_.network_at = now;
}

void ActivityMeter::judge_threads(const Attribution& attribution) {
    for (const auto& [tid, thread] : window_.back().threads) {
        if (!attribution.counts_cpu_of(tid)) continue;
        const auto used = [tid = tid](const UsageSample& before, const UsageSample& after) {
            return cpu_between(before, after, tid);
        };
        const auto busy = busy_at_.find(tid);
        const bool was_busy = thread.role == ThreadRole::program && busy != busy_at_.end() &&
                              activity_.until - busy->second < busy_memory;
        if (above(was_busy ? cpu_floor_once_busy : cpu_floor, used)) busy_at_[tid] = activity_.until;
        // A thread that slept in its wait and now computes this much has left it.
        if (above(heavy_cpu, used)) asleep_in_wait_.erase(tid);
    }
}

void ActivityMeter::judge_light_threads(const Attribution& attribution) {
    const Seconds span = std::max(window, activity_.until - window_.front().at);
    std::map<int, double> light_threads;
    for (const auto& [tid, thread] : window_.back().threads) {
        const double share = cpu_between(window_.front(), window_.back(), tid) / span;
        if (share > 0 && share < cpu_floor && !spins(tid) && attribution.counts_cpu_of(tid))
            light_threads[tid] = share;
    }
    const auto used = [&](const UsageSample& before, const UsageSample& after) {
        Seconds total = 0;
        for (const auto& member : light_threads) {
            total += cpu_between(before, after, member.first);
        }
        return total;
    };
    if (!above(cpu_floor, used)) return;
    light_threads_ = std::move(light_threads);
    light_threads_at_ = activity_.until;
}

void ActivityMeter::forget_ended_threads() {
    const auto ended = [&](int tid) { return !window_.back().threads.contains(tid); };
    for (const auto& [tid, at] : busy_at_) {
        if (ended(tid) && !spins(tid) && at > activity_.computed_at) activity_.computed_at = at;
    }
    std::erase_if(busy_at_, [&](const auto& thread) { return ended(thread.first); });
    std::erase_if(nccl_threads_, ended);
}

void ActivityMeter::learn_from(const Stacks& stacks) {
    spinning_.clear();
    asleep_in_wait_.clear();
    waiting_for_peers_.clear();
    for (const ThreadStack& thread : stacks.threads) {
        const KnownWait wait = known_wait(thread);
        if (wait == KnownWait::nccl_helper && !thread.main) {
            nccl_threads_.insert(thread.tid);
        } else if (wait != KnownWait::none && !thread.moved) {
            (thread.busy ? spinning_ : asleep_in_wait_).insert(thread.tid);
            // A GPU may itself wait for a host function, which runs on another thread.
            if (wait != KnownWait::cuda) waiting_for_peers_[thread.tid].reset();
        }
    }
}

void ActivityMeter::inherit_work(const ActivityMeter& child) {
    const Activity work = child.activity().value_or(Activity{});
    activity_.children_at =
        std::max({activity_.children_at, work.computed_at, work.children_at, work.files_at, work.network_at});
}

void ActivityMeter::await_full_window() {
    awaits_full_window_ = activity_.until - activity_.since < window;
}

void ActivityMeter::note_pause(Moment now) {
    const auto carry_over = [&](Moment& at) {
        if (activity_.until - at < window / 2) at = now;
    };
    for (auto* at :
         {&activity_.computed_at, &activity_.children_at, &activity_.files_at, &activity_.network_at}) {
        if (*at) carry_over(**at);
    }
    for (auto& [tid, at] : busy_at_) {
        carry_over(at);
    }
    carry_over(light_threads_at_);
}

void ActivityMeter::forget_samples() {
    continues_ = continues_ || !window_.empty();
    window_.clear();
}

void ActivityMeter::reset() {
    ActivityMeter fresh;
    fresh.nccl_threads_ = std::move(nccl_threads_);
    fresh.awaits_full_window_ = awaits_full_window_;
    *this = std::move(fresh);
}

std::optional<Activity> ActivityMeter::activity() const {
    if (window_.empty() && !continues_) return std::nullopt;
    Activity activity = activity_;
    if (awaits_full_window_) activity.since = activity.until;
    for (const auto& [tid, at] : busy_at_) {
        if (!spins(tid) && at > activity.computed_at) activity.computed_at = at;
    }
    double light_share = 0;
    for (const auto& [tid, share] : light_threads_) {
        if (!spins(tid)) light_share += share;
    }
    if (light_share >= cpu_floor && light_threads_at_ > activity.computed_at)
        activity.computed_at = light_threads_at_;
    return activity;
}

}  // namespace nccl_diag
