#include "health/locate.h"

#include <algorithm>
#include <bit>
#include <map>
#include <set>

namespace nccl_diag::health {
namespace {

constexpr int proving_rounds = 2, grouping_rounds = 3, link_rounds = 3, review_rounds = 4;

int suspect_rounds(int nodes) {
    return static_cast<int>(std::bit_width(static_cast<unsigned>(nodes))) + 4;
}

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

class Locator {
  public:
    Locator(const Search& search, const RoundRunner& runner)
        : search_(search), runner_(runner), standing_(search.nodes), latest_(search.nodes) {}

    Located locate() {
        screen();
        question_suspects();
        find_groups();
        confirm_links();
        review_doubtful_nodes();
        found_.good = nodes_that_are(Standing::good);
        found_.bad = nodes_that_are(Standing::bad);
        found_.undecided = nodes_that_are(Standing::suspect);
        return std::move(found_);
    }

  private:
    enum class Standing { suspect, good, bad, grouped };

    struct Record {
        int passes = 0, failures = 0;
        int good_passes = 0, good_failures = 0;  ///< With partners that are known to be good.
    };

    std::vector<int> nodes_that_are(Standing standing) const {
        std::vector<int> nodes;
        for (int node = 0; node < search_.nodes; ++node) {
            if (standing_[node] == standing) nodes.push_back(node);
        }
        return nodes;
    }

    bool passed(std::size_t trial) const { return found_.trials[trial].outcome == Outcome::passed; }
    bool tried(int one, int other) const { return one == other || latest_[one].contains(other); }

    Record record_of(int node) const {
        Record record;
        for (const auto& [partner, trial] : latest_[node]) {
            ++(passed(trial) ? record.passes : record.failures);
            if (standing_[partner] == Standing::good)
                ++(passed(trial) ? record.good_passes : record.good_failures);
        }
        return record;
    }

    void mark_if_slow(Trial& trial) const {
        if (trial.outcome == Outcome::passed && trial.rate < search_.slow_share * found_.usual_rate)
            trial.outcome = Outcome::slow;
    }

    std::vector<Trial> run(std::vector<Trial> round) {
        if (round.empty()) return round;
        ++found_.rounds;
        for (Trial& trial : round)
            trial.round = found_.rounds;
        runner_(round);
        for (Trial& trial : round) {
            mark_if_slow(trial);
            latest_[trial.one][trial.other] = latest_[trial.other][trial.one] = found_.trials.size();
            found_.trials.push_back(trial);
        }
        return round;
    }

    std::vector<Trial> far_pairs() const {
        std::vector<Trial> far;
        for (int node = 0, other = (search_.nodes + 1) / 2; other < search_.nodes; ++node, ++other) {
            if (tried(node, other)) far.push_back(found_.trials[latest_[node].at(other)]);
        }
        return far;
    }

    /// Halfway, so that the limit for slow does not cut through the rates of ordinary pairs.
    double well_above_slow(double usual_rate) const { return usual_rate * (1 + search_.slow_share) / 2; }

    /// The best pairs are about to make most others slow, so they must do it twice.
    void repeat_outstanding(const std::vector<Trial>& pairs) {
        const double bar = well_above_slow(percentile(pairs, 90));
        if (percentile(pairs, 50) >= bar) return;
        std::vector<Trial> round;
        for (const Trial& trial : pairs) {
            if (trial.outcome == Outcome::passed && trial.rate >= bar)
                round.push_back({trial.one, trial.other});
        }
        run(round);
    }

    /// Whether over half of the nodes that work can go so fast. Some may have met only slow ones so far.
    bool most_nodes_reach(double rate) {
        const auto reaches = [&](const Trial& trial) {
            return trial.outcome == Outcome::passed && trial.rate >= well_above_slow(rate);
        };
        std::set<int> able, others;
        for (int node = 0; node < search_.nodes; ++node) {
            int fast = 0;
            for (const auto& [partner, trial] : latest_[node])
                fast += reaches(found_.trials[trial]) ? 1 : 0;
            const int passes = record_of(node).passes;
            if (passes > 0) (3 * fast >= passes ? able : others).insert(node);
        }
        for (int turn = 0; turn < proving_rounds && able.size() <= others.size(); ++turn) {
            const std::vector<int> nodes(others.begin(), others.end()), partners(able.begin(), able.end());
            for (const Trial& trial : run(pair_with(nodes, partners, 0))) {
                if (reaches(trial)) able.insert(others.extract(trial.one));
            }
        }
        return able.size() > others.size();
    }

    /// Near the top, since slow nodes or a slow group can slow most pairs. It is the lower of near and far,
    /// so that a fabric which is thinner between its switches blames nobody.
    void find_usual_rate() {
        std::vector<Trial> near;
        std::ranges::copy_if(found_.trials, std::back_inserter(near),
                             [](const Trial& trial) { return trial.one / 2 == trial.other / 2; });
        const double middle_rate = percentile(found_.trials, 50), upper_rate = percentile(found_.trials, 75);
        if (rates_of(far_pairs()).size() < 3) {
            found_.usual_rate = upper_rate;
            return;
        }
        repeat_outstanding(far_pairs());
        const double far_rate = percentile(far_pairs(), 90);
        const double near_rate = rates_of(near).size() < 3 ? upper_rate : percentile(near, 90);
        const double rate = std::min(near_rate, far_rate);
        found_.usual_rate = most_nodes_reach(rate) ? rate : std::min(rate, middle_rate);
        if (rate < search_.slow_share * std::max(near_rate, far_rate))
            found_.uneven_rates = {near_rate, far_rate};
    }

    void screen() {
        for (auto& round : screening_rounds(search_))
            run(std::move(round));
        find_usual_rate();
        for (Trial& trial : found_.trials)
            mark_if_slow(trial);
        for (int node = 0; node < search_.nodes; ++node) {
            const Record record = record_of(node);
            if (record.passes > 2 * record.failures && record.passes >= std::min(2, search_.nodes - 1))
                standing_[node] = Standing::good;
        }
        if (!nodes_that_are(Standing::good).empty()) return;
        const Trial* best = nullptr;
        for (const Trial& trial : found_.trials) {
            if (trial.outcome == Outcome::passed && (best == nullptr || trial.rate > best->rate))
                best = &trial;
        }
        if (best != nullptr) standing_[best->one] = standing_[best->other] = Standing::good;
    }

    /// Only failures with good nodes count against a node, and one is never enough: that may be the link.
    void judge_suspects() {
        for (const int node : nodes_that_are(Standing::suspect)) {
            const Record record = record_of(node);
            if (record.good_passes > record.good_failures && record.passes >= 2)
                standing_[node] = Standing::good;
        }
        for (const int node : nodes_that_are(Standing::suspect)) {
            const Record record = record_of(node);
            if (record.good_failures >= 2 * record.good_passes + 2) standing_[node] = Standing::bad;
        }
    }

    /// Pairs each of `nodes` with one of `partners` that it has not met, starting `turn` fifths of the way
    /// round.
    std::vector<Trial> pair_with(const std::vector<int>& nodes, const std::vector<int>& partners,
                                 int turn) const {
        std::vector<Trial> round;
        std::vector<char> busy(partners.size());
        for (const int node : nodes) {
            const std::size_t start =
                (std::ranges::lower_bound(partners, node) - partners.begin()) + partners.size() * turn / 5;
            for (std::size_t step = 0; step < partners.size() && round.size() < partners.size(); ++step) {
                const std::size_t at = (start + step) % partners.size();
                if (busy[at] != 0 || tried(node, partners[at])) continue;
                busy[at] = 1;
                round.push_back({node, partners[at]});
                break;
            }
        }
        return round;
    }

    /// Each node that is cleared becomes a partner, so even a few good ones double with each round.
    void question_suspects() {
        judge_suspects();
        for (int turn = 0; turn < suspect_rounds(search_.nodes); ++turn) {
            run(pair_with(nodes_that_are(Standing::suspect), nodes_that_are(Standing::good), 2 + turn % 2));
            judge_suspects();
        }
        for (const int node : nodes_that_are(Standing::suspect)) {
            const Record record = record_of(node);
            if (record.good_passes > 0 && record.good_passes >= record.good_failures)
                standing_[node] = Standing::good;
        }
    }

    void find_groups() {
        const std::vector<int> bad = nodes_that_are(Standing::bad);
        for (std::size_t first = 0; first < 2; ++first) {
            std::vector<Trial> round;
            for (std::size_t at = first; at + 1 < bad.size(); at += 2) {
                if (!tried(bad[at], bad[at + 1])) round.push_back({bad[at], bad[at + 1]});
            }
            run(round);
        }
        const auto mark_members = [&] {
            for (const int node : bad) {
                for (const auto& [partner, trial] : latest_[node]) {
                    if (passed(trial) && std::ranges::binary_search(bad, partner))
                        standing_[node] = Standing::grouped;
                }
            }
        };
        mark_members();
        // A member's neighbours may both be bad in themselves.
        run(pair_with(nodes_that_are(Standing::bad), nodes_that_are(Standing::grouped), 0));
        mark_members();

        std::vector<char> seen(search_.nodes);
        for (const int first : nodes_that_are(Standing::grouped)) {
            if (seen[first] != 0) continue;
            seen[first] = 1;
            std::vector<int> group{first};
            for (std::size_t at = 0; at < group.size(); ++at) {
                for (const auto& [partner, trial] : latest_[group[at]]) {
                    if (!passed(trial) || standing_[partner] != Standing::grouped || seen[partner] != 0)
                        continue;
                    seen[partner] = 1;
                    group.push_back(partner);
                }
            }
            found_.groups.push_back(group);
        }
    }

    void confirm_links() {
        std::vector<Trial> doubted;
        for (const Trial& trial : found_.trials) {
            // With no good node, as in a sweep of two, the link is all that can be named.
            const auto sound = [&](int node) {
                return standing_[node] == Standing::good || search_.nodes == 2;
            };
            if (trial.outcome != Outcome::passed && sound(trial.one) && sound(trial.other))
                doubted.push_back(trial);
        }
        const std::size_t before = found_.trials.size();
        for (int turn = 0; turn < (search_.all_pairs ? search_.nodes : link_rounds); ++turn) {
            std::vector<Trial> round;
            std::vector<char> busy(search_.nodes);
            for (const Trial& trial : doubted) {
                if (busy[trial.one] != 0 || busy[trial.other] != 0 ||
                    latest_[trial.one][trial.other] >= before)
                    continue;
                busy[trial.one] = busy[trial.other] = 1;
                round.push_back({trial.one, trial.other});
            }
            run(round);
        }
        for (const Trial& trial : doubted) {
            const std::size_t again = latest_[trial.one][trial.other];
            const Trial& second = found_.trials[again];
            (again >= before && !passed(again) ? found_.bad_links : found_.flukes)
                .push_back(second.outcome == Outcome::wrong ? second : trial);
        }
        if (search_.nodes == 2 && found_.bad_links.empty()) standing_.assign(2, Standing::good);
    }

    /// Pairs each of `nodes` with one of `free` that it has not met since trial `since`. Each turn starts
    /// elsewhere in the list, so that a node's partners do not share a switch.
    std::vector<Trial> pair_afresh(const std::set<int>& nodes, std::vector<int> free, std::size_t since,
                                   int turn) const {
        std::ranges::rotate(free, free.begin() + std::ssize(free) * turn / review_rounds);
        std::vector<Trial> round;
        for (const int node : nodes) {
            const auto partner = std::ranges::find_if(free, [&](int other) {
                return !tried(node, other) ||
                       (latest_[node].at(other) < since && passed(latest_[node].at(other)));
            });
            if (partner == free.end()) continue;
            round.push_back({node, *partner});
            free.erase(partner);
        }
        return round;
    }

    /// Passes do not outvote wrong values. The node with the most such partners explains those pairs. Two
    /// could both be bad themselves, unless one of them was chosen afresh, since trial `since`.
    void blame_corrupters(std::size_t since) {
        for (;;) {
            std::map<int, std::set<int>> partners;
            std::set<int> did_it_again;
            for (std::size_t at = 0; at < found_.trials.size(); ++at) {
                const Trial& trial = found_.trials[at];
                if (trial.outcome != Outcome::wrong) continue;
                if (at >= since && standing_[trial.other] == Standing::good) did_it_again.insert(trial.one);
                for (const auto& [node, other] :
                     {std::pair{trial.one, trial.other}, {trial.other, trial.one}}) {
                    if (standing_[other] == Standing::good &&
                        (standing_[node] == Standing::good || standing_[node] == Standing::suspect))
                        partners[node].insert(other);
                }
            }
            std::erase_if(partners, [&](const auto& each) {
                return each.second.size() < (did_it_again.contains(each.first) ? 2U : 3U);
            });
            const auto worst =
                std::ranges::max_element(partners, {}, [](auto& each) { return each.second.size(); });
            if (worst == partners.end()) return;
            const auto is_as_likely = [&](int other) { return partners.contains(other); };
            if (worst->second.size() == 2 && std::ranges::any_of(worst->second, is_as_likely)) return;
            standing_[worst->first] = Standing::bad;
        }
    }

    /// The partners may be what has gone bad, so they must first work with each other.
    void blame_if_partners_work(const std::map<int, std::vector<int>>& failed_with) {
        std::set<int> distinct, working;
        for (const auto& [node, partners] : failed_with) {
            if (partners.size() >= 2) distinct.insert(partners.begin(), partners.end());
        }
        const std::vector<int> witnesses(distinct.begin(), distinct.end());
        std::vector<Trial> round(witnesses.size() / 2);
        for (std::size_t at = 0; at < round.size(); ++at)
            round[at] = {witnesses[at], witnesses[at + round.size()]};
        for (const Trial& trial : run(round)) {
            if (trial.outcome == Outcome::passed) working.insert({trial.one, trial.other});
            if (trial.outcome != Outcome::passed) found_.flukes.push_back(trial);
        }
        for (const auto& [node, partners] : failed_with) {
            if (std::ranges::count_if(partners, [&](int one) { return working.contains(one); }) >= 2)
                standing_[node] = Standing::bad;
        }
    }

    /// A node that went bad during the sweep, or is bad only now and then, has so far passed for bad links.
    void review_doubtful_nodes() {
        const std::vector<int> suspects = nodes_that_are(Standing::suspect);
        std::set<int> doubtful(suspects.begin(), suspects.end()), saw_wrong_values, passed_again;
        for (const auto* trials : {&found_.bad_links, &found_.flukes}) {
            for (const Trial& trial : *trials) {
                if (trial.outcome == Outcome::wrong) saw_wrong_values.insert({trial.one, trial.other});
                if (trial.outcome == Outcome::wrong || trials == &found_.bad_links)
                    doubtful.insert({trial.one, trial.other});
            }
        }
        std::vector<int> partners = nodes_that_are(Standing::good);
        std::erase_if(partners, [&](int node) { return doubtful.contains(node); });
        const std::size_t before = found_.trials.size();
        std::map<int, std::vector<int>> failed_with;
        for (int turn = 0; turn < review_rounds; ++turn) {
            for (const Trial& trial : run(pair_afresh(doubtful, partners, before, turn))) {
                if (trial.outcome == Outcome::passed) {
                    passed_again.insert(trial.one);
                    if (!saw_wrong_values.contains(trial.one)) doubtful.erase(trial.one);
                } else {
                    found_.flukes.push_back(trial);
                    failed_with[trial.one].push_back(trial.other);
                }
            }
        }
        blame_corrupters(before);
        std::erase_if(failed_with, [&](const auto& each) {
            return passed_again.contains(each.first) || standing_[each.first] == Standing::bad;
        });
        blame_if_partners_work(failed_with);
        const auto is_explained = [&](const Trial& trial) {
            return standing_[trial.one] == Standing::bad || standing_[trial.other] == Standing::bad;
        };
        std::erase_if(found_.bad_links, is_explained);
        std::erase_if(found_.flukes, is_explained);
    }

    const Search& search_;
    const RoundRunner& runner_;
    std::vector<Standing> standing_;
    std::vector<std::map<int, std::size_t>> latest_;  ///< For each node, its last trial with each partner.
    Located found_;
};

}  // namespace

std::vector<std::vector<Trial>> screening_rounds(const Search& search) {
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
    // A round-robin tournament: all but the last seat stand in a circle that turns.
    const int circle = nodes + nodes % 2 - 1;
    std::vector<std::vector<Trial>> rounds(nodes < 2 ? 0 : circle);
    for (int turn = 0; turn < std::ssize(rounds); ++turn) {
        if (circle < nodes) rounds[turn].push_back({turn, circle});
        for (int step = 1; step <= circle / 2; ++step)
            rounds[turn].push_back({(turn + step) % circle, (turn + circle - step) % circle});
    }
    return rounds;
}

int most_rounds(int nodes) {
    constexpr int repeat_round = 1, witness_round = 1;
    return static_cast<int>(screening_rounds({nodes}).size()) + repeat_round + proving_rounds +
           suspect_rounds(nodes) + grouping_rounds + link_rounds + review_rounds + witness_round;
}

Located locate(const Search& search, const RoundRunner& run) {
    return Locator(search, run).locate();
}

}  // namespace nccl_diag::health
