#include "agent/activity.h"

#include <algorithm>

namespace nccl_diag {
namespace {

constexpr Seconds window = 2;
constexpr double cpu_floor = 0.03;
constexpr double byte_floor = 2000;
/// A thousand peers that each ask a store for news once a second are not work.
constexpr double socket_floor = byte_floor / 4;
/// A port also carries the node's own traffic, our heartbeats included.
constexpr double verbs_floor = 1e6;
/// A thread that slept in its wait and now computes this much has left it.
constexpr double woken_floor = 0.25;
/// User and system time are each rounded down to a tick.
constexpr Seconds rounding = 0.02;

/// What a counter that may be new has gained.
template <typename Counters>
double gain(const Counters& before, const typename Counters::value_type& counter) {
    const auto earlier = before.find(counter.first);
    if (earlier == before.end()) return static_cast<double>(counter.second);
    return counter.second > earlier->second ? static_cast<double>(counter.second - earlier->second) : 0;
}

Seconds cpu_of_ended_threads(const UsageSample& before, const UsageSample& after) {
    Seconds rest = after.cpu - before.cpu - rounding;
    for (const auto& thread : after.thread_cpu) {
        if (const Seconds used = gain(before.thread_cpu, thread); used > 0) rest -= used + rounding;
    }
    return rest;
}

double socket_traffic(const UsageSample& before, const UsageSample& after) {
    double total = 0;
    for (const auto& socket : after.socket_bytes) {
        const double moved = gain(before.socket_bytes, socket);
        if (moved >= socket_floor * (after.at - before.at)) total += moved;
    }
    return total;
}

double verbs_traffic(const UsageSample& before, const UsageSample& after) {
    if (!before.verbs_bytes || after.verbs_bytes <= before.verbs_bytes) return 0;
    return static_cast<double>(after.verbs_bytes.value_or(0) - *before.verbs_bytes);
}

}  // namespace

/// The window keeps a single tick from counting, and the last interval dates the work.
template <typename Amount>
bool ActivityMeter::above(double floor, Amount amount) const {
    const UsageSample& latest = window_.back();
    const UsageSample& previous = window_[window_.size() - 2];
    return amount(window_.front(), latest) >= floor * std::max(window, latest.at - window_.front().at) &&
           amount(previous, latest) >= floor * (latest.at - previous.at);
}

void ActivityMeter::add(UsageSample sample) {
    const Moment now = sample.at;
    if (window_.empty()) activity_.since = now;
    activity_.until = now;
    helpers_.merge(sample.service_threads);
    window_.push_back(std::move(sample));
    while (window_.size() > 2 && now - window_[1].at >= window) {
        window_.pop_front();
    }
    if (window_.size() < 2) return;

    const auto rise_of = [](double UsageSample::*total) {
        return [total](const UsageSample& before, const UsageSample& after) {
            return after.*total - before.*total;
        };
    };
    if (above(cpu_floor, rise_of(&UsageSample::children_cpu))) activity_.children_at = now;
    if (above(byte_floor, rise_of(&UsageSample::file_bytes))) activity_.files_at = now;
    if (above(byte_floor, socket_traffic) || above(verbs_floor, verbs_traffic)) activity_.network_at = now;
    if (above(cpu_floor, cpu_of_ended_threads)) activity_.computed_at = now;
    judge_threads();
    judge_crowd();
    forget_ended_threads();
}

bool ActivityMeter::spins(int tid) const {
    return helpers_.contains(tid) || spinning_.contains(tid) || asleep_in_wait_.contains(tid);
}

void ActivityMeter::judge_threads() {
    for (const auto& [tid, total] : window_.back().thread_cpu) {
        const auto used = [tid = tid](const UsageSample& before, const UsageSample& after) {
            return gain(before.thread_cpu, *after.thread_cpu.find(tid));
        };
        if (above(cpu_floor, used)) busy_at_[tid] = activity_.until;
        if (above(woken_floor, used)) asleep_in_wait_.erase(tid);
    }
}

void ActivityMeter::judge_crowd() {
    const Seconds span = std::max(window, activity_.until - window_.front().at);
    std::map<int, double> crowd;
    for (const auto& thread : window_.back().thread_cpu) {
        const double share = gain(window_.front().thread_cpu, thread) / span;
        if (share > 0 && share < cpu_floor && !spins(thread.first)) crowd[thread.first] = share;
    }
    const auto used = [&](const UsageSample& before, const UsageSample& after) {
        Seconds total = 0;
        for (const auto& member : crowd) {
            total += gain(before.thread_cpu, *after.thread_cpu.find(member.first));
        }
        return total;
    };
    if (!above(cpu_floor, used)) return;
    crowd_ = std::move(crowd);
    crowd_at_ = activity_.until;
}

void ActivityMeter::forget_ended_threads() {
    const auto ended = [&](int tid) { return !window_.back().thread_cpu.contains(tid); };
    for (const auto& [tid, at] : busy_at_) {
        if (ended(tid) && !spins(tid) && at > activity_.computed_at) activity_.computed_at = at;
    }
    std::erase_if(busy_at_, [&](const auto& thread) { return ended(thread.first); });
    std::erase_if(helpers_, ended);
}

void ActivityMeter::learn_from(const Stacks& stacks) {
    spinning_.clear();
    asleep_in_wait_.clear();
    for (const ThreadStack& thread : stacks.threads) {
        const KnownWait wait = known_wait(thread);
        if (wait == KnownWait::nccl_helper && !thread.main) {
            helpers_.insert(thread.tid);
        } else if (wait != KnownWait::none && !thread.moved) {
            (thread.busy ? spinning_ : asleep_in_wait_).insert(thread.tid);
        }
    }
}

void ActivityMeter::reset() {
    ActivityMeter fresh;
    fresh.helpers_ = std::move(helpers_);
    *this = std::move(fresh);
}

std::optional<Activity> ActivityMeter::activity() const {
    if (window_.empty()) return std::nullopt;
    Activity activity = activity_;
    for (const auto& [tid, at] : busy_at_) {
        if (!spins(tid) && at > activity.computed_at) activity.computed_at = at;
    }
    double crowd_share = 0;
    for (const auto& [tid, share] : crowd_) {
        if (!spins(tid)) crowd_share += share;
    }
    if (crowd_share >= cpu_floor && crowd_at_ > activity.computed_at) activity.computed_at = crowd_at_;
    return activity;
}

}  // namespace nccl_diag
