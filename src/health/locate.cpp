#include "health/locate.h"

#include <algorithm>
#include <bit>
#include <map>
#include <set>

namespace nccl_diag::health {
namespace {

constexpr int grouping_rounds = 3, link_rounds = 3, review_rounds = 4;

int suspect_rounds(int nodes) {
    return static_cast<int>(std::bit_width(static_cast<unsigned>(nodes))) + 4;
}

/// Near the top, since slow nodes or a slow group can slow most pairs.
double percentile(std::vector<double> rates, std::size_t percent) {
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

    void run(std::vector<Trial> round) {
        if (round.empty()) return;
        ++found_.rounds;
        for (Trial& trial : round)
            trial.round = found_.rounds;
        runner_(round);
        for (Trial& trial : round) {
            mark_if_slow(trial);
            latest_[trial.one][trial.other] = latest_[trial.other][trial.one] = found_.trials.size();
            found_.trials.push_back(trial);
        }
    }

    /// The lower of two, so that neither one lucky pair nor a fabric which is thinner between its switches
    /// blames anybody.
    void find_usual_rate() {
        std::vector<double> all, near, far;
        for (const Trial& trial : found_.trials) {
            if (trial.outcome != Outcome::passed) continue;
            all.push_back(trial.rate);
            if (trial.one / 2 == trial.other / 2) near.push_back(trial.rate);
            if (std::abs(trial.one - trial.other) == (search_.nodes + 1) / 2) far.push_back(trial.rate);
        }
        found_.usual_rate = percentile(all, 75);
        if (far.size() < 3) return;
        const double far_rate = percentile(far, 90);
        const double near_rate = near.size() < 3 ? found_.usual_rate : percentile(near, 90);
        found_.usual_rate = std::min(near_rate, far_rate);
        if (found_.usual_rate < search_.slow_share * std::max(near_rate, far_rate))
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

    /// Pairs each of `nodes` with a good node outside them that it has not met since trial `since`.
    std::vector<Trial> pair_afresh(const std::set<int>& nodes, std::size_t since) const {
        std::vector<int> free = nodes_that_are(Standing::good);
        std::erase_if(free, [&](int node) { return nodes.contains(node); });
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

    /// Passes do not outvote wrong values. The node with the most such partners explains those pairs.
    void blame_corrupters() {
        for (;;) {
            std::map<int, std::set<int>> partners;
            for (const Trial& trial : found_.trials) {
                for (const auto& [node, other] :
                     {std::pair{trial.one, trial.other}, {trial.other, trial.one}}) {
                    if (trial.outcome == Outcome::wrong && standing_[other] == Standing::good &&
                        (standing_[node] == Standing::good || standing_[node] == Standing::suspect))
                        partners[node].insert(other);
                }
            }
            const auto worst =
                std::ranges::max_element(partners, {}, [](auto& each) { return each.second.size(); });
            if (worst == partners.end() || worst->second.size() < 2) return;
            standing_[worst->first] = Standing::bad;
        }
    }

    /// A node that went bad during the sweep, or is bad only now and then, has so far passed for bad links.
    void review_doubtful_nodes() {
        const std::vector<int> suspects = nodes_that_are(Standing::suspect);
        std::set<int> doubtful(suspects.begin(), suspects.end()), saw_wrong_values;
        for (const auto* trials : {&found_.bad_links, &found_.flukes}) {
            for (const Trial& trial : *trials) {
                if (trial.outcome == Outcome::wrong) saw_wrong_values.insert({trial.one, trial.other});
                if (trial.outcome == Outcome::wrong || trials == &found_.bad_links)
                    doubtful.insert({trial.one, trial.other});
            }
        }
        const std::size_t before = found_.trials.size();
        std::map<int, int> failures;
        for (int turn = 0; turn < review_rounds; ++turn) {
            const std::size_t first = found_.trials.size();
            run(pair_afresh(doubtful, before));
            for (std::size_t at = first; at < found_.trials.size(); ++at) {
                const int node = found_.trials[at].one;
                if (!passed(at)) found_.flukes.push_back(found_.trials[at]);
                if (!passed(at) && ++failures[node] == 2) standing_[node] = Standing::bad;
                if (passed(at) ? !saw_wrong_values.contains(node) : failures[node] == 2) doubtful.erase(node);
            }
        }
        blame_corrupters();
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
    return static_cast<int>(screening_rounds({nodes}).size()) + suspect_rounds(nodes) + grouping_rounds +
           link_rounds + review_rounds;
}

Located locate(const Search& search, const RoundRunner& run) {
    return Locator(search, run).locate();
}

}  // namespace nccl_diag::health
