#include "collector/request_tracker.h"

#include <algorithm>
#include <set>

#include "debug_log/debug_log.h"

namespace nccl_diag {
namespace {

/// Detailed sampling stays on this long, or a job that pauses at every step would toggle it each time.
constexpr Seconds detail_hold_time = 3;
constexpr Seconds min_between_captures = 2;
/// For each period of detailed sampling. The full state of a task of eight ranks can be a megabyte.
constexpr std::size_t max_full_state_requests = 256;

}  // namespace

void RequestTracker::set_detail(const Evidence& evidence, bool wanted) {
    const bool was_on = detail_wanted_at_.has_value();
    if (wanted) {
        detail_wanted_at_ = evidence.now;
    } else if (detail_wanted_at_ && evidence.now - *detail_wanted_at_ >= detail_hold_time) {
        detail_wanted_at_.reset();
        connect_tests_.clear();
        full_states_.clear();
    }
    if (was_on == detail_wanted_at_.has_value()) return;
    debug_log("detailed sampling is {}", was_on ? "off" : "on");
    for (const Task& task : evidence.tasks) {
        agents_.send(task.id, SampleInDetail{.on = !was_on});
    }
}

void RequestTracker::capture(int task, Moment now) {
    captures_[task] = {.at = now, .number = ++last_capture_};
    debug_log("asked task {} for stacks", task);
    agents_.send(task, Capture{.number = last_capture_});
}

void RequestTracker::request(const Evidence& evidence, const DataRequests& requests) {
    set_detail(evidence, requests.sample_in_detail || !requests.stacks.empty() ||
                             !requests.connect_tests.empty() || !requests.full_state.empty());
    for (const int task : requests.full_state) {
        if (full_states_.size() < max_full_state_requests &&
            full_states_.emplace(task, Request{evidence.now}).second)
            agents_.send(task, SendFullState{});
    }
    for (const int task : requests.kernels) {
        const auto [last, fresh] = kernel_requests_.try_emplace(task, evidence.now);
        if (!fresh && evidence.now - last->second < request_timeout) continue;
        last->second = evidence.now;
        agents_.send(task, NameKernels{});
    }
    for (const int task : requests.stacks) {
        const auto last = captures_.find(task);
        const bool due =
            last == captures_.end() || evidence.now - last->second.at >=
                                           (last->second.answered ? min_between_captures : request_timeout);
        if (due) capture(task, evidence.now);
    }
    for (const auto& [task, targets] : requests.connect_tests) {
        const auto last = connect_tests_.find(task);
        if (last != connect_tests_.end() && evidence.now - last->second.at < request_timeout) continue;
        connect_tests_[task] = {.at = evidence.now};
        agents_.send(task, RunConnectTests{.targets = targets});
    }
}

void RequestTracker::begin_status(PeerId client, const Evidence& evidence, bool stacks, Moment now) {
    debug_log("status was asked for");
    status_queries_.push_back({client, now + (status_sampling + evidence.lag), now + status_timeout});
    set_detail(evidence, true);
    for (const Task& task : evidence.tasks) {
        if (stacks && task.contact == Contact::live) capture(task.id, evidence.now);
    }
}

void RequestTracker::answer_status(Server& server, const Evidence& evidence) {
    std::erase_if(status_queries_, [&](const StatusQuery& query) {
        if (evidence.now < query.earliest || (evidence.now < query.latest && awaits_answers(evidence)))
            return false;
        server.send(query.client, StatusReply{evidence});
        return true;
    });
}

void RequestTracker::dump_recorders(const Evidence& evidence, const Verdict& verdict) {
    if (evidence.over || verdict.stall_class <= StallClass::working || evidence.tasks.empty()) return;
    // A RAS query visits every rank, so only two tasks make one: two, since one may be the culprit.
    for (const int task : std::set{evidence.tasks.front().id, evidence.tasks.back().id}) {
        agents_.send(task, DumpRecorders{});
    }
}

void RequestTracker::on_connect(int task) {
    captures_.erase(task);
    connect_tests_.erase(task);
    full_states_.erase(task);
    if (detail_wanted_at_) agents_.send(task, SampleInDetail{.on = true});
}

void RequestTracker::on_update(const Update& update) {
    if (const auto pending = captures_.find(update.task.id); pending != captures_.end())
        pending->second.answered = update.captured >= pending->second.number;
    if (const auto pending = connect_tests_.find(update.task.id); pending != connect_tests_.end())
        pending->second.answered = !update.task.connect_tests.empty();
    if (const auto pending = full_states_.find(update.task.id); pending != full_states_.end())
        pending->second.answered = !update.brief;
}

bool RequestTracker::is_owed(const Evidence& evidence, int task, const Request& request) {
    return !request.answered && evidence.now - request.at < request_timeout &&
           evidence.tasks[task].contact == Contact::live;
}

bool RequestTracker::awaits_answers(const Evidence& evidence) const {
    const auto owed = [&](const auto& entry) { return is_owed(evidence, entry.first, entry.second); };
    return std::ranges::any_of(captures_, owed) || std::ranges::any_of(connect_tests_, owed) ||
           std::ranges::any_of(full_states_, owed);
}

/// A verdict that is printed before its culprit's stack has come is printed again with the line. So on a
/// loaded node that stack is awaited for as long as the agent may take over it.
Seconds RequestTracker::hold_timeout(const Evidence& evidence, const Verdict& verdict) const {
    if (verdict.stall_class == StallClass::forever) return answer_wait_when_proved;
    const auto is_culprits_stack = [&](const auto& entry) {
        const auto& [task, request] = entry;
        return is_owed(evidence, task, request) &&
               std::ranges::count(verdict.culprits, evidence.tasks[task].node, &Culprit::host) != 0;
    };
    const bool lacks_line = verdict.place.empty() && verdict.cause != Cause::rank_died;
    return lacks_line && std::ranges::any_of(captures_, is_culprits_stack) ? answer_wait_for_line
                                                                           : answer_wait;
}

bool RequestTracker::holds_back(const Evidence& evidence, const Verdict& verdict,
                                const std::function<bool()>& would_print) {
    const Moment since = holding_since_.value_or(evidence.now);
    // The stacks of a large step take seconds to come, and a mismatch is proved without them.
    const bool is_urgent = evidence.large && verdict.cause == Cause::collective_mismatch;
    const bool holds = !is_urgent && awaits_answers(evidence) &&
                       evidence.now - since < hold_timeout(evidence, verdict) && would_print();
    holding_since_ = holds ? std::optional(since) : std::nullopt;
    return holds;
}

}  // namespace nccl_diag
