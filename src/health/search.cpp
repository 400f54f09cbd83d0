#include "health/search.h"

#include <algorithm>
#include <bit>
#include <set>

#include "health/search_state.h"

namespace nccl_diag::health {
namespace {

constexpr int speed_rounds = 2;

std::vector<double> rates_of(const std::vector<Trial>& trials) {
    std::vector<double> rates;
    for (const Trial& trial : trials) {
        if (trial.outcome == Outcome::passed) rates.push_back(trial.rate);
    }
    return rates;
}

double percentile(const std::vector<Trial>& trials, std::size_t percent) {
    std::vector<double> rates = rates_of(trials);
    std::ranges::sort(rates);
    return rates.empty() ? 0 : rates[(percent * rates.size() - 1) / 100];
}

class FaultSearch {
  public:
    FaultSearch(const SearchOptions& search, const RoundRunner& runner) : state_{search, runner} {}

    /// Screens all nodes in a few rounds, pairs each suspect with good nodes until it is cleared or looks
    /// bad, and then repeats what looks bad until chance is ruled out.
    SearchResult locate_faults() {
        screen();
        retest_suspects();
        prove_faults(state_);
        state_.found.good = state_.nodes_that_are(NodeStatus::good);
        state_.found.bad = state_.nodes_that_are(NodeStatus::bad);
        for (const int node : state_.nodes_that_are(NodeStatus::suspect)) {
            const bool never_started = state_.latest[node].empty() && state_.failed_starts[node] > 0;
            (never_started ? state_.found.untested : state_.found.undecided).push_back(node);
        }
        return std::move(state_.found);
    }

  private:
    std::vector<Trial> far_pairs() const {
        std::vector<Trial> far;
        for (int node = 0, other = (state_.search.nodes + 1) / 2; other < state_.search.nodes;
             ++node, ++other) {
            if (state_.tried(node, other)) far.push_back(state_.found.trials[state_.latest[node].at(other)]);
        }
        return far;
    }

    /// Halfway between slow and usual, so that the limit for slow does not cut through the ordinary pairs'
    /// rates.
    double well_above_slow(double usual_rate) const {
        return usual_rate * (1 + state_.search.slow_share) / 2;
    }

    /// If the fastest pairs would make most others count as slow, they are run again, in case it was luck.
    void repeat_fastest(const std::vector<Trial>& pairs) {
        const double bar = well_above_slow(percentile(pairs, 90));
        if (percentile(pairs, 50) >= bar) return;
        std::vector<Trial> round;
        for (const Trial& trial : pairs) {
            if (trial.outcome == Outcome::passed && trial.rate >= bar)
                round.push_back({trial.one, trial.other});
        }
        state_.run(round);
    }

    /// Whether over half of the nodes that work can go so fast. Some may have met only slow ones so far.
    bool most_nodes_reach(double rate) {
        const auto reaches = [&](const Trial& trial) {
            return trial.outcome == Outcome::passed && trial.rate >= well_above_slow(rate);
        };
        std::set<int> able, others;
        for (int node = 0; node < state_.search.nodes; ++node) {
            int fast = 0;
            for (const auto& [partner, trial] : state_.latest[node])
                fast += reaches(state_.found.trials[trial]) ? 1 : 0;
            const int passes = state_.record_of(node).passes;
            if (passes > 0) (3 * fast >= passes ? able : others).insert(node);
        }
        for (int turn = 0; turn < speed_rounds && able.size() <= others.size(); ++turn) {
            const std::vector<int> nodes(others.begin(), others.end()), partners(able.begin(), able.end());
            for (const Trial& trial : state_.run(state_.pair_with(nodes, partners, 0))) {
                if (reaches(trial)) able.insert(others.extract(trial.one));
            }
        }
        return able.size() > others.size();
    }

    /// The usual rate is a high percentile, since slow nodes or a slow group can slow most pairs. It is the
    /// lower of the near and far pairs', so that a fabric which is thinner between its switches blames
    /// nobody.
    void find_usual_rate() {
        std::vector<Trial> near;
        std::ranges::copy_if(state_.found.trials, std::back_inserter(near),
                             [](const Trial& trial) { return trial.one / 2 == trial.other / 2; });
        const double middle_rate = percentile(state_.found.trials, 50),
                     upper_rate = percentile(state_.found.trials, 75);
        if (rates_of(far_pairs()).size() < 3) {
            state_.found.usual_rate = upper_rate;
            return;
        }
        repeat_fastest(far_pairs());
        const double far_rate = percentile(far_pairs(), 90);
        const double near_rate = rates_of(near).size() < 3 ? upper_rate : percentile(near, 90);
        const double rate = std::min(near_rate, far_rate);
        state_.found.usual_rate = most_nodes_reach(rate) ? rate : std::min(rate, middle_rate);
        if (rate < state_.search.slow_share * std::max(near_rate, far_rate))
            state_.found.uneven_rates = {near_rate, far_rate};
    }

    void screen() {
        for (auto& round : screening_rounds(state_.search))
            state_.run(std::move(round));
        find_usual_rate();
        for (Trial& trial : state_.found.trials)
            state_.mark_if_slow(trial);
        for (int node = 0; node < state_.search.nodes; ++node) {
            const SearchState::Record record = state_.record_of(node);
            if (record.passes > 2 * record.failures && record.passes >= std::min(2, state_.search.nodes - 1))
                state_.status[node] = NodeStatus::good;
        }
        if (!state_.nodes_that_are(NodeStatus::good).empty()) return;
        const Trial* best = nullptr;
        for (const Trial& trial : state_.found.trials) {
            if (trial.outcome == Outcome::passed && (best == nullptr || trial.rate > best->rate))
                best = &trial;
        }
        if (best != nullptr) state_.status[best->one] = state_.status[best->other] = NodeStatus::good;
    }

    /// Only failures with good nodes count against a node, and one is never enough: that may be the link.
    void judge_suspects() {
        for (const int node : state_.nodes_that_are(NodeStatus::suspect)) {
            const SearchState::Record record = state_.record_of(node);
            if (record.good_passes > record.good_failures && record.passes >= 2)
                state_.status[node] = NodeStatus::good;
        }
        for (const int node : state_.nodes_that_are(NodeStatus::suspect)) {
            const SearchState::Record record = state_.record_of(node);
            if (record.good_failures >= 2 * record.good_passes + 2)
                state_.status[node] = NodeStatus::likely_bad;
        }
    }

    /// Each node that is cleared becomes a partner, so even a few good nodes double in number with each
    /// round.
    void retest_suspects() {
        judge_suspects();
        const int rounds = static_cast<int>(std::bit_width(static_cast<unsigned>(state_.search.nodes))) + 4;
        for (int turn = 0; turn < rounds; ++turn) {
            state_.run(state_.pair_with(state_.nodes_that_are(NodeStatus::suspect),
                                        state_.nodes_that_are(NodeStatus::good), 2 + turn % 2));
            judge_suspects();
        }
        for (const int node : state_.nodes_that_are(NodeStatus::suspect)) {
            const SearchState::Record record = state_.record_of(node);
            if (record.good_passes > 0 && record.good_passes >= record.good_failures)
                state_.status[node] = NodeStatus::good;
        }
    }

    SearchState state_;
};

}  // namespace

std::vector<std::vector<Trial>> screening_rounds(const SearchOptions& search) {
    const int nodes = search.nodes;
    if (!search.all_pairs && nodes > 5) {
        // Neighbours, which share a switch; then nodes half the list apart, which do not.
        std::vector<std::vector<Trial>> rounds(2);
        for (int pair = 0; pair < nodes / 2; ++pair) {
            rounds[0].push_back({2 * pair, 2 * pair + 1});
            rounds[1].push_back({pair, pair + (nodes + 1) / 2});
        }
        return rounds;
    }
    // A round-robin tournament: the circle method, with the last node fixed.
    const int circle = nodes + nodes % 2 - 1;
    std::vector<std::vector<Trial>> rounds(nodes < 2 ? 0 : circle);
    for (int turn = 0; turn < std::ssize(rounds); ++turn) {
        if (circle < nodes) rounds[turn].push_back({turn, circle});
        for (int step = 1; step <= circle / 2; ++step)
            rounds[turn].push_back({(turn + step) % circle, (turn + circle - step) % circle});
    }
    return rounds;
}

SearchResult locate_faults(const SearchOptions& search, const RoundRunner& run) {
    return FaultSearch(search, run).locate_faults();
}

}  // namespace nccl_diag::health
