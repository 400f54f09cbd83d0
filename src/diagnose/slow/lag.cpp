#include "diagnose/slow/lag.h"

#include <cmath>
#include <map>

#include "diagnose/policy.h"
#include "diagnose/slow/rank_times.h"
#include "util/statistics.h"

namespace nccl_diag {
namespace {

constexpr Seconds profile_holds_for = 60;
constexpr std::size_t max_lag_columns = 96;
constexpr int max_lag_rows = 128;

bool profile_holds(const Evidence& evidence, const Training& training) {
    if (training.slowdown && training.slowdown->profile == training.profile && training.profile != 0)
        return !training.slowdown->ended;
    return training.profile_was_asked_for && evidence.now - training.profiled_at < profile_holds_for;
}

/// Turns `lags`, which hold each rank's wait, into lags.
void compare_waits(Lags& lags) {
    const Seconds usual = median(lags.ranks, &RankLag::lag);
    lags.waiting += mean(lags.ranks, &RankLag::lag) - quantile(lags.ranks, 0, &RankLag::lag);
    for (RankLag& rank : lags.ranks) {
        rank.lag = std::max(usual - rank.lag, 0.0);
    }
}

}  // namespace

Lags lags_of(const Evidence& evidence) {
    Lags lags;
    if (!evidence.training) return lags;
    if (profile_holds(evidence, *evidence.training)) {
        const JobView job(evidence);
        const JobTimes times = job_times(job);
        for (const RankTime& rank : times.ranks()) {
            lags.ranks.push_back({job.at(rank.proc).rank, &job.at(rank.proc).host(), rank.inside});
        }
        lags.waiting = mean(times.stages, &Stage::uneven);
    }
    const bool profiled = !lags.ranks.empty();
    for (const RankProcess& proc : profiled ? std::vector<RankProcess>{} : roster_of(evidence)) {
        const auto pace = std::ranges::find(proc.task->paces, proc.process->pid, &Pace::pid);
        if (proc.role != Role::rank || pace == proc.task->paces.end() || pace->step <= 0) continue;
        // A rank may count micro-batches as its steps, so the share is what can be compared.
        lags.ranks.push_back(
            {proc.rank, &proc.host(), std::min(pace->waited / pace->step, 1.0) * evidence.training->latest});
    }
    compare_waits(lags);
    return lags;
}

bool record_lags(const Lags& lags, Seconds elapsed, Training& training) {
    if (lags.ranks.empty() || training.latest <= 0) return false;
    training.waiting += elapsed * std::min(lags.waiting / training.latest, 1.0);
    const int ranks = 1 + std::ranges::max(lags.ranks, {}, &RankLag::rank).rank.value_or(0);
    if (const int needed = (ranks - 1) / max_lag_rows + 1; needed > training.ranks_per_row) {
        training.ranks_per_row = needed;
        training.lags.clear();
    }
    LagColumn& column = training.lags.emplace_back(
        training.count, std::vector<int>((ranks - 1) / training.ranks_per_row + 1));
    for (const RankLag& one : lags.ranks) {
        if (one.rank.value_or(-1) < 0) continue;
        int& cell = column.permille[one.rank.value_or(0) / training.ranks_per_row];
        cell = std::max(cell, static_cast<int>(1000 * std::min(one.lag / training.latest, 1.0)));
    }
    if (training.lags.size() < max_lag_columns) return false;
    for (std::size_t index = 0; index < max_lag_columns / 2; ++index) {
        training.lags[index] = std::move(training.lags[2 * index + 1]);
    }
    training.lags.resize(max_lag_columns / 2);
    return true;
}

TimeSplit time_split(const Evidence& evidence, const Training& training) {
    if (training.spans.empty()) return {};
    const Seconds total = mean(training.spans, &StepSpan::total) * static_cast<double>(training.spans.size());
    const Seconds stalled = std::min(training.stalled, total);
    const Seconds waiting = std::min(training.waiting, total - stalled);
    // What a job does after its last step is no stall, unless it is still at it or was ended there.
    const bool ended_well = evidence.over && !is_terminated(evidence);
    const Seconds since_last =
        evidence.now - training.spans.back().ended_at - 3 * training.latest - evidence.lag;
    return {total - stalled - waiting, waiting,
            stalled + (!ended_well && since_last > 2 * min_wait ? since_last : 0)};
}

std::vector<NodeLag> lags_by_node(const Lags& lags) {
    std::map<std::string_view, Seconds> largest;
    for (const RankLag& rank : lags.ranks) {
        Seconds& lag = largest[*rank.host];
        lag = std::max(lag, rank.lag);
    }
    std::vector<NodeLag> nodes;
    nodes.reserve(largest.size());
    for (const auto& [node, lag] : largest) {
        nodes.push_back({std::string(node), lag});
    }
    std::ranges::stable_sort(nodes, std::greater(), &NodeLag::lag);
    return nodes;
}

}  // namespace nccl_diag
