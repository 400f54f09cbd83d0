#include "collector/inquirer.h"

#include <algorithm>
#include <set>

namespace nccl_diag {
namespace {

/// A job that pauses at every step must not switch attention on and off at every step.
constexpr Seconds attention_lingers = 3;
constexpr Seconds answer_limit = 15;
constexpr Seconds min_between_captures = 2;
/// While attention lasts. All that a task of eight ranks has can be a megabyte.
constexpr std::size_t max_elaborations = 256;

}  // namespace

void Inquirer::set_attention(const Evidence& evidence, bool wanted) {
    const bool was_on = attention_wanted_at_.has_value();
    if (wanted) {
        attention_wanted_at_ = evidence.now;
    } else if (attention_wanted_at_ && evidence.now - *attention_wanted_at_ >= attention_lingers) {
        attention_wanted_at_.reset();
        reaches_.clear();
        elaborations_.clear();
    }
    if (was_on == attention_wanted_at_.has_value()) return;
    for (const Task& task : evidence.tasks) {
        send_(task.id, Attention{.on = !was_on});
    }
}

void Inquirer::capture(int task, Moment now) {
    captures_[task] = {.at = now, .number = ++captures_asked_};
    send_(task, Capture{.number = captures_asked_});
}

void Inquirer::ask(const Evidence& evidence, const DataRequests& requests) {
    set_attention(evidence, requests.attention || !requests.stacks.empty() || !requests.reaches.empty() ||
                                !requests.full_state.empty());
    for (const int task : requests.full_state) {
        if (elaborations_.size() < max_elaborations &&
            elaborations_.emplace(task, Asked{evidence.now}).second)
            send_(task, Elaborate{});
    }
    for (const int task : requests.stacks) {
        const auto last = captures_.find(task);
        const bool due =
            last == captures_.end() ||
            evidence.now - last->second.at >= (last->second.answered ? min_between_captures : answer_limit);
        if (due) capture(task, evidence.now);
    }
    for (const auto& [task, targets] : requests.reaches) {
        const auto last = reaches_.find(task);
        if (last != reaches_.end() && evidence.now - last->second.at < answer_limit) continue;
        reaches_[task] = {.at = evidence.now};
        send_(task, Reach{.targets = targets});
    }
}

void Inquirer::ask_everyone(const Evidence& evidence, bool stacks) {
    set_attention(evidence, true);
    for (const Task& task : evidence.tasks) {
        if (stacks && task.contact == Contact::live) capture(task.id, evidence.now);
    }
}

void Inquirer::consult(const Evidence& evidence, const Verdict& verdict) {
    if (evidence.over || verdict.stall_class <= StallClass::working || evidence.tasks.empty()) return;
    // Each query visits every rank of the job, so only two tasks ask: one of them may be the culprit.
    for (const int task : std::set{evidence.tasks.front().id, evidence.tasks.back().id}) {
        send_(task, Consult{});
    }
}

void Inquirer::welcome(int task) {
    captures_.erase(task);
    reaches_.erase(task);
    elaborations_.erase(task);
    if (attention_wanted_at_) send_(task, Attention{.on = true});
}

void Inquirer::hear(const Update& update) {
    if (const auto asked = captures_.find(update.task.id); asked != captures_.end())
        asked->second.answered = update.captured >= asked->second.number;
    if (const auto asked = reaches_.find(update.task.id); asked != reaches_.end())
        asked->second.answered = !update.task.connect_tests.empty();
    if (const auto asked = elaborations_.find(update.task.id); asked != elaborations_.end())
        asked->second.answered = !update.brief;
}

bool Inquirer::awaits_answers(const Evidence& evidence) const {
    const auto owed = [&](const auto& entry) {
        const auto& [task, asked] = entry;
        return !asked.answered && evidence.now - asked.at < answer_limit &&
               evidence.tasks[task].contact == Contact::live;
    };
    return std::ranges::any_of(captures_, owed) || std::ranges::any_of(reaches_, owed) ||
           std::ranges::any_of(elaborations_, owed);
}

}  // namespace nccl_diag
