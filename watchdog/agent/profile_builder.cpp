#include "agent/profile_builder.h"

#include <cmath>

#include "ledger/collective.h"

namespace nccl_diag {
namespace {

constexpr std::size_t max_steps = 32;
constexpr std::size_t max_uses = 32;
constexpr std::size_t max_untimed = 16384;

}  // namespace

ProfileBuilder::ProfileBuilder(const TakeProfile& request, std::uint64_t own_per_step)
    : number_(request.number),
      own_per_step_(own_per_step),
      keep_one_in_(static_cast<std::uint64_t>(1 + min_profile_time / std::max(request.step_seconds, 1e-6) /
                                                      max_steps)) {}

/// Of fast steps only some are kept. All ranks must choose the same, and by no period that the job could
/// share.
bool ProfileBuilder::is_kept(std::uint64_t step) const {
    return ledger::scramble(step) % keep_one_in_ == 0;
}

void ProfileBuilder::add(std::uint64_t number, const TimedCall& call, std::uint64_t own_step) {
    const std::uint64_t in_step = own_step / own_per_step_;
    // The step that was under way is not whole. The one after a kept step is needed for its start.
    if (!first_step_) first_step_ = in_step + 1;
    if (in_step < *first_step_ || (!is_kept(in_step) && !is_kept(in_step - 1))) return;
    if (steps_.size() > 2 * max_steps && !steps_.contains(in_step)) return;
    Step& step = steps_.try_emplace(in_step, Step{.began_at = call.at}).first->second;
    step.waited += call.seconds;
    if (call.kind == CallKind::wait) return;
    ++step.calls;
    if (call.kind == CallKind::graph) return;
    const UseKey key{call.serial, is_p2p(call.kind) ? std::optional(call.peer) : std::nullopt};
    if (step.uses.size() < max_uses || step.uses.contains(key))
        step.uses[key].bytes += static_cast<double>(call.bytes);
    if (untimed_.size() == max_untimed) untimed_.pop_front();
    untimed_.push_back({number, in_step, key});
}

void ProfileBuilder::add(const GpuTime& time) {
    while (!untimed_.empty() && untimed_.front().number < time.call) {
        untimed_.pop_front();
    }
    if (untimed_.empty() || untimed_.front().number != time.call) return;
    Step& step = steps_.at(untimed_.front().step);
    if (step.timed++ == 0) step.gpu_began = time.began;
    // Operations on several streams overlap, and each moment counts once.
    const Seconds from = std::max(time.began, inside_until_.value_or(time.began));
    inside_until_ = std::max(from, time.began + time.seconds);
    step.inside += *inside_until_ - from;
    const auto found = step.uses.find(untimed_.front().use);
    if (found == step.uses.end()) return;
    Use& use = found->second;
    use.total += time.seconds;
    use.shortest = use.calls++ == 0 ? time.seconds : std::min(use.shortest, time.seconds);
}

std::vector<std::uint64_t> ProfileBuilder::whole_steps(bool on_gpu) const {
    std::vector<std::uint64_t> numbers;
    for (const auto& [number, step] : steps_) {
        const auto next = steps_.find(number + 1);
        if (is_kept(number) && next != steps_.end() && numbers.size() < max_steps &&
            (!on_gpu || (step.timed == step.calls && next->second.timed != 0)))
            numbers.push_back(number);
    }
    return numbers;
}

std::size_t ProfileBuilder::steps_done() const {
    // The GPU runs behind the host, and may time nothing at all.
    constexpr std::size_t max_lead = 4;
    const std::size_t issued = whole_steps(false).size();
    return std::max(whole_steps(true).size(), issued - std::min(issued, max_lead));
}

Profile ProfileBuilder::profile() const {
    Profile profile{.number = number_, .on_gpu = 2 * whole_steps(true).size() >= whole_steps(false).size()};
    const std::vector<std::uint64_t> numbers = whole_steps(profile.on_gpu);
    std::map<UseKey, CommUse> uses;
    for (const std::uint64_t number : numbers) {
        const Step& step = steps_.at(number);
        const Step& next = steps_.at(number + 1);
        for (const auto& [key, use] : step.uses) {
            if (uses.size() == max_uses && !uses.contains(key)) continue;
            CommUse& sum =
                uses.try_emplace(key, CommUse{key.first, key.second, 0, std::vector<Seconds>(numbers.size())})
                    .first->second;
            sum.bytes += use.bytes / static_cast<double>(numbers.size());
            sum.inside[profile.steps.size()] = key.second ? use.calls * use.shortest : use.total;
        }
        profile.steps.push_back(profile.on_gpu
                                    ? ProfiledStep{number, next.gpu_began - step.gpu_began, step.inside}
                                    : ProfiledStep{number, next.began_at - step.began_at, step.waited});
    }
    for (auto& [key, use] : uses) {
        profile.comms.push_back(std::move(use));
    }
    return profile;
}

}  // namespace nccl_diag
