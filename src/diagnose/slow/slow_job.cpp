#include "diagnose/slow/slow_job.h"

#include <cmath>

#include "diagnose/incident.h"
#include "diagnose/slow/explanations.h"
#include "evidence/names.h"
#include "evidence/run_facts.h"
#include "util/statistics.h"
#include "util/transform.h"

namespace nccl_diag {
namespace {

/// Without a slowdown to explain, a pattern must cost this share of a step.
constexpr double min_share_of_step = 0.07;
/// A habit of being late must be this far beyond what chance gives, for any of thousands of ranks.
constexpr double min_standard_errors = 5;
constexpr double min_lasting_rise = 1.07;
/// A job that ends during its slowdown's profile must have been slow for this many steps.
constexpr std::uint64_t min_slow_steps = 20;

/// A finding, and the time in each step that it accounts for.
struct Pattern {
    Verdict verdict;
    Seconds extra = 0;
};

class SpeedJudge {
  public:
    SpeedJudge(const JobView& job, const JobTimes& times, const Slowdown* slowdown)
        : job_(job),
          times_(times),
          ranks_(times.ranks()),
          rise_(slowdown ? slowdown->after - slowdown->before : 0) {}

    /// A slowdown has no profile from before it, and a job may always have had a heavy stage or uneven data.
    /// So the patterns that the hosts' waits can show to be new come first.
    std::optional<Pattern> pattern() const {
        if (auto late = late_ranks(Compared::with_usual_rank)) return late;
        if (auto late = rise_ > 0 ? late_ranks(Compared::with_first_rank) : std::nullopt) return late;
        if (hosts_slowed_alike()) return all_alike(Certainty::likely);
        std::optional<Pattern> transfers = slow_transfers();
        if (transfers && transfers->verdict.reason != Reason::transfers_slower && rise_ > 0) return transfers;
        const std::optional<Pattern> stage = late_stage();
        const std::optional<Pattern> uneven = uneven_steps();
        if (stage || uneven) return !uneven || (stage && stage->extra > uneven->extra) ? stage : uneven;
        if (transfers || rise_ == 0) return transfers;
        return all_alike(Certainty::possible);
    }

    Details breakdown() const {
        const Seconds inside = mean(ranks_, &RankTime::inside);
        if (!times_.on_gpu) return {{Detail::host_times, {.before = times_.step, .after = inside}}};
        const Seconds waiting = std::min(
            inside, inside - quantile(ranks_, 0, &RankTime::inside) + mean(times_.stages, &Stage::uneven));
        return {{Detail::gpu_times, {.duration = waiting, .before = times_.step, .after = inside}}};
    }

  private:
    /// Where most ranks have become late, the usual one is late too. Their hosts must then show that they
    /// have.
    enum class Compared : bool { with_usual_rank, with_first_rank };

    /// By how much its program now takes longer between its waits.
    static Seconds host_growth(const RankTime& rank) {
        const Profile& profile = *rank.profile;
        const Pace before = profile.before.value_or(profile.during);
        return rank.scale * ((profile.during.step - profile.during.waited) - (before.step - before.waited));
    }

    /// The least that a pattern must account for, given the share of a slowdown that it must.
    Seconds needed(double share_of_rise) const {
        return rise_ > 0 ? std::max(share_of_rise * rise_, 0.03 * times_.step)
                         : min_share_of_step * times_.step;
    }

    static Seconds waited_before(const RankTime& rank) {
        return rank.scale * rank.profile->before.value_or(Pace{}).waited;
    }

    /// A rank's GPU may wait inside NCCL while its host prepares the next step, and that much of the wait
    /// costs nothing.
    Seconds longest_host_wait() const {
        const Seconds waited = quantile(
            ranks_, 0.75, [](const RankTime& rank) { return rank.scale * rank.profile->during.waited; });
        return waited > needed(0.5) ? waited : times_.step;
    }

    RankIds ids_of(const std::vector<RankTime>& ranks) const {
        return job_.ids_of(transformed(ranks, &RankTime::proc));
    }

    Pattern blame(Reason reason, const std::vector<RankTime>& late, Explanation why, Seconds late_by,
                  Seconds extra) const {
        Verdict verdict = verdict_on(
            reason,
            {.who = ids_of(late),
             .duration = rise_ > 0 ? std::min(late_by, rise_) : std::min(late_by, longest_host_wait())},
            {.certainty = times_.on_gpu ? Certainty::likely : Certainty::possible,
             .details = std::move(why.details),
             .place = why.place});
        verdict.next = std::move(why.next);
        return {verdict, std::min(extra, longest_host_wait())};
    }

    /// The ranks that are always later than the others of their stage.
    std::optional<Pattern> late_ranks(Compared compared) const {
        const bool with_first = compared == Compared::with_first_rank;
        const Seconds least_of_stages = quantile(times_.stages, 0, &Stage::inside);
        std::vector<std::tuple<RankTime, Seconds, const Stage*>> found;
        Seconds worst = 0;
        for (const Stage& stage : times_.stages) {
            const Seconds usual_before = median(stage.ranks, waited_before);
            const Seconds reference =
                with_first ? quantile(stage.ranks, 0.9, &RankTime::inside) : stage.inside;
            if (with_first && quantile(stage.ranks, 0.1, host_growth) > rise_ / 3) continue;
            for (const RankTime& rank : stage.ranks) {
                if (with_first && host_growth(rank) < 0.65 * rise_) continue;
                const Seconds late_by = reference - rank.inside;
                const Seconds already =
                    rank.profile->before ? std::max(usual_before - waited_before(rank), 0.0) : 0;
                const Seconds by_chance = min_standard_errors * stage.noise *
                                          std::sqrt((1 + 1.5 / static_cast<double>(stage.ranks.size())) /
                                                    static_cast<double>(rank.steps));
                // A rank that never waits for its GPU only seems late by its host's times.
                const bool is_comparable = times_.on_gpu ||
                                           rank.profile->during.waited > 0.01 * times_.step ||
                                           waited_before(rank) > 0.01 * times_.step;
                if (late_by - already < needed(0.5) || late_by < std::max(by_chance, 0.6 * stage.uneven) ||
                    (!with_first && least_of_stages - rank.inside < needed(0.5) / 2) || !is_comparable)
                    continue;
                found.emplace_back(rank, late_by, &stage);
                worst = std::max(worst, late_by);
            }
        }
        std::vector<RankTime> late;
        std::vector<RankTime> others;
        for (const auto& [rank, late_by, stage] : found) {
            if (late_by >= 0.6 * worst) late.push_back(rank);
            if (late_by == worst) others = stage->ranks;
        }
        if (late.empty()) return std::nullopt;
        const Seconds least = quantile(late, 0, &RankTime::inside);
        std::erase_if(others, [&](const RankTime& rank) { return rank.inside < least + 0.4 * worst; });
        return blame(Reason::always_late, late, explain_lateness(job_, late, others, worst, times_.step),
                     worst, time_beyond_even(least));
    }

    /// What a step takes beyond its time with the work spread evenly, given the busiest rank's time inside.
    Seconds time_beyond_even(Seconds least_inside) const {
        return mean(times_.stages, &Stage::inside) - least_inside;
    }

    std::optional<Pattern> late_stage() const {
        if (times_.stages.size() < 2) return std::nullopt;
        const auto stage = std::ranges::min_element(times_.stages, {}, &Stage::inside);
        std::vector<RankTime> others;
        for (const Stage& other : times_.stages) {
            if (&other != &*stage) others.insert(others.end(), other.ranks.begin(), other.ranks.end());
        }
        const Seconds late_by = median(others, &RankTime::inside) - stage->inside;
        const Seconds already =
            std::max(median(others, waited_before) - median(stage->ranks, waited_before), 0.0);
        if (late_by - already < needed(0.5)) return std::nullopt;
        Explanation why = explain_lateness(job_, stage->ranks, others, late_by, times_.step);
        const Seconds extra = time_beyond_even(stage->inside);
        const auto host_of = [&](const RankTime& rank) { return job_.at(rank.proc).host(); };
        const bool on_one_node = std::ranges::count(stage->ranks, host_of(stage->ranks.front()), host_of) ==
                                 std::ssize(stage->ranks);
        if (why.lies_with_the_node && on_one_node)
            return blame(Reason::always_late, stage->ranks, why, late_by, extra);
        Pattern pattern = blame(Reason::stage_late, stage->ranks, why, late_by, extra);
        Verdict& verdict = pattern.verdict;
        for (RankId& id : verdict.subject.who) {
            id.host.clear();
        }
        verdict.culprits = culprits_of(verdict.subject.who);
        verdict.subject.count = stage - times_.stages.begin() + 1;
        verdict.subject.total = std::ssize(times_.stages);
        return pattern;
    }

    std::optional<Pattern> uneven_steps() const {
        const Seconds uneven = quantile(times_.stages, 1, &Stage::uneven);
        // Some rank is always the last, and in a healthy job that costs a few percent.
        constexpr double min_uneven_share = 0.125;
        if (uneven < (rise_ > 0 ? needed(0.65) : min_uneven_share * times_.step)) return std::nullopt;
        return Pattern{verdict_on(Reason::late_by_turns, {.duration = uneven},
                                  {.details = explain_time(job_, ranks_).details}),
                       uneven};
    }

    /// Whether the program of every stage now takes longer between its waits. A host that is held up in the
    /// launch of a kernel seems to work, so this needs hosts whose waits are seen.
    bool hosts_slowed_alike() const {
        const Seconds waited =
            median(ranks_, [](const RankTime& rank) { return rank.scale * rank.profile->during.waited; });
        const Seconds inside = median(ranks_, &RankTime::inside);
        return rise_ > 0 && (waited >= inside / 2 || inside < rise_ / 2) &&
               quantile(ranks_, 0.2, host_growth) >= (times_.stages.size() > 1 ? 0.4 : 0.65) * rise_;
    }

    Pattern all_alike(Certainty certainty) const {
        Details details = explain_time(job_, ranks_).details;
        if (times_.on_gpu)
            details.insert(details.begin(),
                           {certainty == Certainty::likely ? Detail::hosts_slower : Detail::gpus_slower});
        return {verdict_on(Reason::all_slower, {}, {.certainty = certainty, .details = details}), rise_};
    }

    /// Transfers are blamed if they take long enough to hold the whole slowdown. Unless their GPUs are
    /// throttled, it is far rarer for all ranks to compute more slowly at once.
    std::optional<Pattern> slow_transfers() const {
        if (times_.transfers.empty()) return std::nullopt;
        const Transfer& longest = times_.transfers.front();
        Seconds seconds = 0;
        for (const Transfer& transfer : times_.transfers) {
            if (std::ranges::count(transfer.ranks, longest.ranks.front()) != 0) seconds += transfer.seconds;
        }
        // A slow link also holds up the ranks on either side of it by turns, most of all in a pipeline.
        const Seconds least = rise_ == 0 ? times_.step / 2 : (longest.is_p2p ? 0.4 : 0.7) * rise_;
        if (seconds < least || explain_time(job_, ranks_).lies_with_the_node) return std::nullopt;
        NetworkSigns signs = explain_transfers(job_, ranks_);
        Subject subject{.others = job_.ids_of(longest.ranks),
                        .site = {.comm = name_of(*longest.comm)},
                        .duration = longest.seconds,
                        .after = longest.bytes / longest.seconds};
        if (rise_ > 0) {
            // The earlier time is inferred. Where little of it is left, only a bound on it is known.
            const Seconds left = longest.seconds * (1 - rise_ / seconds);
            const Seconds tenth = longest.seconds / 10;
            const Seconds waited = quantile(ranks_, 0, waited_before);
            subject.before =
                longest.bytes / (left > tenth ? left : std::min(waited > 0 ? waited : tenth, tenth));
            subject.value = left > tenth ? "about" : "at least";
        }
        signs.details.insert(signs.details.begin(), {Detail::bandwidth, subject});
        subject.value.clear();
        subject.who = signs.faulty.empty() ? signs.link : signs.faulty;
        const Reason reason = !signs.faulty.empty() ? Reason::node_transfers_slower
                              : !signs.link.empty() ? Reason::link_slower
                                                    : Reason::transfers_slower;
        Verdict verdict = verdict_on(reason, subject, {.details = signs.details});
        // Either end of a slow link may be healthy, and so may both.
        verdict.culprits = culprits_of(signs.faulty);
        return Pattern{verdict, seconds};
    }

    const JobView& job_;
    const JobTimes& times_;
    std::vector<RankTime> ranks_;
    Seconds rise_;  ///< Of a step's time; 0 without a slowdown.
};

/// The slowdown that the latest profile was taken in, or one that the job's end has left without a profile.
const Slowdown* slowdown_to_judge(const Evidence& evidence, const Training& training) {
    if (!training.slowdown || training.slowdown->after < min_lasting_rise * training.slowdown->before)
        return nullptr;
    const Slowdown& slowdown = *training.slowdown;
    const bool profiled = slowdown.profile != 0 && slowdown.profile <= training.profile;
    const bool judged = profiled ? !slowdown.ended || slowdown.profile == training.profile
                                 : evidence.over && slowdown.steps >= min_slow_steps;
    return judged ? &slowdown : nullptr;
}

}  // namespace

std::optional<Verdict> judge_speed(const JobView& job) {
    const Evidence& evidence = job.evidence();
    if (!evidence.training) return std::nullopt;
    const Training& training = *evidence.training;
    const Slowdown* slowdown = slowdown_to_judge(evidence, training);
    if (slowdown == nullptr && (!training.profile_was_asked_for || training.profile == 0))
        return std::nullopt;
    JobTimes times = job_times(job);
    const std::uint64_t number =
        times.stages.empty() ? 0 : times.stages.front().ranks.front().profile->number;
    // While the next profile comes in, the latest one is no longer whole.
    if (number > training.profile && !evidence.over) return std::nullopt;
    if (slowdown != nullptr && (slowdown->profile == 0 || number < slowdown->profile)) times = {};

    std::optional<Pattern> pattern;
    if (!times.stages.empty()) {
        const SpeedJudge judge(job, times, slowdown);
        pattern = judge.pattern();
        if (pattern) std::ranges::copy(judge.breakdown(), std::back_inserter(pattern->verdict.details));
    } else if (slowdown != nullptr) {
        pattern = {verdict_on(Reason::slower_unexplained, {}, {.certainty = Certainty::possible})};
    }
    if (!pattern) return std::nullopt;

    Verdict& verdict = pattern->verdict;
    const Seconds after = slowdown ? slowdown->after : times.step;
    const Seconds before = slowdown ? slowdown->before : std::max(after - pattern->extra, after / 100);
    verdict.stalled_for = (after - before) * static_cast<double>(slowdown ? slowdown->steps : training.count);
    verdict.cost = {.first_step = slowdown ? slowdown->first_step : 0,
                    .before = before,
                    .after = after,
                    .gpu_hours = gpu_hours_lost(evidence, verdict),
                    .ended = slowdown != nullptr && slowdown->ended};
    verdict.details.insert(verdict.details.begin(),
                           {slowdown ? Detail::slower_since : Detail::slower_than_needed});
    return verdict;
}

Details profile_details(const JobView& job) {
    const JobTimes times = job_times(job);
    if (times.stages.empty()) return {};
    Details details = SpeedJudge(job, times, nullptr).breakdown();
    if (!times.transfers.empty() && times.transfers.front().seconds > 0) {
        const Transfer& longest = times.transfers.front();
        details.push_back({Detail::bandwidth,
                           {.others = job.ids_of(longest.ranks),
                            .site = {.comm = name_of(*longest.comm)},
                            .duration = longest.seconds,
                            .after = longest.bytes / longest.seconds}});
    }
    std::ranges::copy(explain_time(job, times.ranks()).details, std::back_inserter(details));
    return details;
}

}  // namespace nccl_diag
