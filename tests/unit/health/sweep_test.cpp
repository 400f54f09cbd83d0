#include <algorithm>
#include <bit>
#include <random>

#include "health/fields.h"
#include "health/sweep_findings.h"
#include "report/commands/findings.h"
#include "report/commands/output.h"
#include "testing.h"

using namespace nccl_diag;
using namespace nccl_diag::health;

namespace {

/// A cluster with 32 nodes behind each switch, and rates that vary by 5% each way.
struct Simulation {
    std::map<int, Outcome> faults;
    int slow_switch = -1;
    std::pair<int, int> cut_link{-1, -1};
    double between_switches = 1;
    unsigned flukes_per_thousand = 0;
    std::mt19937 random{1};
    int first_bad_round = 1, bad_every = 1;
    unsigned lucky_percent = 0;
    std::set<int> twice_as_fast;
    unsigned fault_percent = 100;  ///< Of a faulty node's trials.
    Outcome fluke = Outcome::timed_out;

    void try_pair(Trial& trial) {
        trial.outcome = Outcome::passed;
        trial.rate = 38 + static_cast<double>(random() % 400) / 100;
        if (trial.one / 32 != trial.other / 32)
            trial.rate *=
                trial.one / 32 == slow_switch || trial.other / 32 == slow_switch ? 0.3 : between_switches;
        if (lucky_percent > 0 && random() % 100 < lucky_percent) trial.rate *= 1.5;
        if (twice_as_fast.contains(trial.one) && twice_as_fast.contains(trial.other)) trial.rate *= 2;
        for (const int node : {trial.one, trial.other}) {
            if (!faults.contains(node) || trial.round < first_bad_round ||
                (trial.round - first_bad_round) % bad_every != 0)
                continue;
            if (fault_percent < 100 && random() % 100 >= fault_percent) continue;
            if (faults[node] == Outcome::slow) trial.rate = 10;
            if (faults[node] != Outcome::slow) trial.outcome = faults[node];
        }
        if (std::pair<int, int>(std::minmax(trial.one, trial.other)) == cut_link ||
            random() % 1000 < flukes_per_thousand)
            trial.outcome = fluke;
    }

    SearchResult search(int nodes, bool all_pairs = false) {
        return locate_faults({nodes, all_pairs}, [&](std::vector<Trial>& round) {
            std::set<int> busy;
            for (Trial& trial : round) {
                busy.insert({trial.one, trial.other});
                try_pair(trial);
            }
            REQUIRE(busy.size() == 2 * round.size());
        });
    }

    std::vector<int> plant(int nodes, std::size_t count) {
        while (faults.size() < count) {
            const int node = static_cast<int>(random() % nodes);
            faults[node] = static_cast<Outcome>(1 + random() % 4);
        }
        std::vector<int> planted;
        planted.reserve(count);
        for (const auto& [node, fault] : faults)
            planted.push_back(node);
        return planted;
    }
};

Sweep swept(SearchResult search, int nodes) {
    Sweep sweep{.search = std::move(search)};
    for (int node = 0; node < nodes; ++node) {
        sweep.nodes.push_back({{"n" + std::to_string(node), "", "leaf" + std::to_string(node / 32)}});
        sweep.paired.push_back(node);
    }
    sweep.findings = pair_findings(sweep);
    return sweep;
}

}  // namespace

TEST_CASE("of 1,024 nodes with up to 5% bad, exactly those are named") {
    for (std::size_t count = 0; count <= 51; ++count) {
        CAPTURE(count);
        Simulation cluster{.between_switches = count % 2 == 0 ? 1 : 0.5, .random = std::mt19937(count)};
        const std::vector<int> planted = cluster.plant(1024, count);
        const SearchResult found = cluster.search(1024);
        CHECK(found.bad == planted);
        CHECK(found.good.size() == 1024 - count);
        CHECK(found.bad_links.size() + found.unconfirmed.size() == 0);
        CHECK(found.rounds <= (count == 0 ? 2 : 10));
    }
}

TEST_CASE("where a tenth of all pairs fail at random, the bad nodes are found and no other is blamed") {
    for (const int nodes : {3, 4, 8, 16, 64, 256}) {
        const unsigned sweeps = 4000 / nodes;
        unsigned rounds = 0;
        for (unsigned seed = 0; seed < sweeps; ++seed) {
            CAPTURE(nodes, seed);
            Simulation cluster{.flukes_per_thousand = 100, .random = std::mt19937(seed)};
            cluster.fluke = static_cast<Outcome>(2 + seed % 3);
            const std::vector<int> planted =
                cluster.plant(nodes, nodes < 8 ? 0 : seed % 2 * (1 + nodes / 32));
            const Sweep sweep = swept(cluster.search(nodes, nodes <= 16 && seed % 5 == 0), nodes);
            REQUIRE(sweep.search.bad == planted);
            REQUIRE(excluded_nodes(sweep.findings).size() == planted.size());
            const int max_rounds = 53 + static_cast<int>(std::bit_width(static_cast<unsigned>(nodes)));
            if (nodes > 16) REQUIRE(sweep.search.rounds <= max_rounds);
            rounds += sweep.search.rounds;
        }
        CHECK(rounds / sweeps <= 20 + 2 * std::bit_width(static_cast<unsigned>(nodes)));
    }
}

TEST_CASE("the partners of nodes that corrupt at random are not blamed") {
    for (const int nodes : {8, 16, 64}) {
        std::size_t planted = 0, found = 0;
        for (unsigned seed = 0; seed < 4000U / nodes; ++seed) {
            CAPTURE(nodes, seed);
            Simulation cluster{.random = std::mt19937(seed), .fault_percent = 20 + 20 * (seed % 3)};
            while (cluster.faults.size() < 1 + seed % (nodes / 4))
                cluster.faults[static_cast<int>(cluster.random() % nodes)] = Outcome::wrong;
            const SearchResult search = cluster.search(nodes, seed % 2 == 0 && nodes <= 16);
            for (const int node : search.bad)
                REQUIRE(cluster.faults.contains(node));
            if (cluster.fault_percent < 60 || cluster.faults.size() > 2) continue;
            planted += cluster.faults.size();
            found += search.bad.size();
        }
        CHECK(2 * found > planted);
    }
}

TEST_CASE("a node whose test cannot start is untested, and its partners are good") {
    for (const int nodes : {3, 8, 33}) {
        for (int missing = 0; missing < nodes; ++missing) {
            CAPTURE(nodes, missing);
            const Sweep sweep = swept(Simulation{{{missing, Outcome::not_started}}}.search(nodes), nodes);
            CHECK(sweep.search.untested == std::vector{missing});
            CHECK(std::ssize(sweep.search.good) == nodes - 1);
            CHECK(sweep.search.rounds <= 6);
            CHECK(excluded_nodes(sweep.findings).empty());
            CHECK(node_rows(sweep)[missing].result == "untested");
        }
    }
    CHECK(Simulation{.faults = {{2, Outcome::not_started}}, .first_bad_round = 2}.search(8).bad.empty());
}

TEST_CASE("a node that ran no check is lost only if it runs nothing else") {
    std::vector<NodeResult> nodes{{{"n1"}}, {{"n2"}}};
    nodes[1].lost = true;
    const Findings findings = compare_nodes(nodes, true, "");
    CHECK(findings.at(0).cause == "untested");
    CHECK(excluded_nodes(findings) == std::set<std::string>{"n2"});
    CHECK(nodes_to_drain(findings).size() == 1);
}

TEST_CASE("one bad node is named wherever it is in a small cluster") {
    for (int nodes = 3; nodes <= 11; ++nodes) {
        for (int bad = 0; bad < 4 * nodes; ++bad) {
            CAPTURE(nodes, bad);
            const Outcome fault = bad % 2 == 0 ? Outcome::slow : Outcome::failed;
            const SearchResult found = Simulation{{{bad / 4, fault}}}.search(nodes, bad % 4 >= 2);
            CHECK(found.bad == std::vector{bad / 4});
            CHECK(std::ssize(found.good) == nodes - 1);
        }
    }
}

TEST_CASE("any three slow nodes of eight are named") {
    for (unsigned slow = 0; slow < 2 * 256; ++slow) {
        if (std::popcount(slow % 256) != 3) continue;
        CAPTURE(slow);
        Simulation cluster;
        std::vector<int> planted;
        for (int node = 0; node < 8; ++node) {
            if ((slow >> node & 1) == 0) continue;
            cluster.faults[node] = Outcome::slow;
            planted.push_back(node);
        }
        CHECK(cluster.search(8, slow >= 256).bad == planted);
    }
}

TEST_CASE("lucky pairs, and a few nodes with faster adapters, make no other node slow") {
    for (const int nodes : {8, 16, 64}) {
        for (unsigned seed = 0; seed < 60; ++seed) {
            CAPTURE(nodes, seed);
            Simulation lucky{.random = std::mt19937(seed), .lucky_percent = 12};
            CHECK(std::ssize(lucky.search(nodes, seed % 2 == 0).good) == nodes);
        }
        for (const bool all_pairs : {false, true}) {
            Simulation mixed{.faults = {{3, Outcome::slow}}, .twice_as_fast = {0, 1, nodes / 2}};
            const SearchResult found = mixed.search(nodes, all_pairs);
            CHECK(found.bad == std::vector{3});
            CHECK(std::ssize(found.good) == nodes - 1);
        }
    }
}

TEST_CASE("the ends of a cut link are not blamed for partners that go bad later") {
    for (unsigned others = 0; others < 18 * 18; ++others) {
        const int one = static_cast<int>(others / 18), other = static_cast<int>(others % 18);
        CAPTURE(one, other);
        Simulation cluster{.faults = {{one, Outcome::failed}, {other, Outcome::failed}},
                           .cut_link = {18, 19},
                           .first_bad_round = 5};
        CHECK(cluster.search(20).bad.empty());
    }
    Simulation dark{.cut_link = {18, 19}, .first_bad_round = 5};
    for (int node = 0; node < 18; ++node)
        dark.faults[node] = Outcome::failed;
    CHECK(dark.search(20).bad.empty());
}

TEST_CASE("a slow switch with over a third of the nodes is named, and one with half is a warning") {
    for (const bool all_pairs : {false, true}) {
        CHECK(Simulation{.slow_switch = 0}.search(80, all_pairs).groups.at(0).size() == 32);
        const Sweep halves = swept(Simulation{.slow_switch = 0}.search(64, all_pairs), 64);
        REQUIRE(halves.findings.size() == 1);
        CHECK((halves.findings[0].cause == "slow-path" && !halves.findings[0].is_error()));
    }
}

TEST_CASE("a node that corrupts now and then is named, and no other is excluded") {
    for (int every = 2; every <= 9; ++every) {
        for (int bad = 0; bad < 16; ++bad) {
            CAPTURE(every, bad);
            Simulation cluster{.faults = {{bad % 8, Outcome::wrong}}, .bad_every = every};
            const Sweep sweep = swept(cluster.search(8, bad >= 8), 8);
            const std::string name = "n" + std::to_string(bad % 8);
            const auto excluded = excluded_nodes(sweep.findings);
            CHECK(excluded.size() == excluded.count(name));
            CHECK((excluded.contains(name) || suspected_nodes(sweep.findings).contains(name)));
            CHECK(sweep.findings.at(0).cause == "wrong-values");
            const auto drained = nodes_to_drain(sweep.findings);
            CHECK(drained.size() == drained.count(name));
            if (every <= 3) CHECK(excluded_nodes(sweep.findings).size() == 1);
        }
    }
}

TEST_CASE("a node that goes bad during the sweep is not taken for bad links") {
    for (int round = 2; round <= 7; ++round) {
        CAPTURE(round);
        const SearchResult found =
            Simulation{.faults = {{2, Outcome::failed}}, .first_bad_round = round}.search(8, true);
        CHECK(found.bad == std::vector{2});
        CHECK(found.bad_links.size() + found.unconfirmed.size() + found.undecided.size() == 0);
    }
}

TEST_CASE("a node that is alone under its switch, or of its kind, is only suspected") {
    Sweep alone = swept(Simulation{{{32, Outcome::failed}}}.search(33), 33);
    CHECK(suspected_nodes(alone.findings) == std::set<std::string>{"n32"});
    CHECK(excluded_nodes(alone.findings).empty());
    CHECK(nodes_to_drain(alone.findings).empty());
    Sweep older = swept(Simulation{{{5, Outcome::slow}}}.search(8), 8);
    CHECK(nodes_to_drain(older.findings).size() == 1);
    older.nodes[5].check = parse_json<StepReport>(R"({"node": {"gpus": [{"model": "A100"}]}})").value();
    CHECK(nodes_to_drain(pair_findings(older)).empty());
}

TEST_CASE("a slow switch is told from the bad nodes behind it") {
    Simulation cluster{.faults = {{70, Outcome::failed}, {72, Outcome::wrong}, {500, Outcome::slow}},
                       .slow_switch = 2};
    const Sweep sweep = swept(cluster.search(1024), 1024);
    CHECK(sweep.search.bad == std::vector{70, 72, 500});
    REQUIRE(sweep.findings.size() == 4);
    CHECK(sweep.findings[3].hosts.size() == 30);
    CHECK(sweep.findings[3].next == "check the uplinks of switch leaf2");
    CHECK(nodes_to_drain(sweep.findings).size() == 3);
    CHECK(swept(Simulation{.slow_switch = 0}.search(96), 96).findings.at(0).hosts.size() == 32);
}

TEST_CASE("a reason for draining is one short line, whatever a node has printed") {
    const std::string summary = "one\ntwo\x1b" + std::string(900, 'x');
    const std::string reason =
        nodes_to_drain(
            {{.severity = Severity::error, .summary = summary, .cause = "failed", .hosts = {"n1"}}})
            .at("n1");
    CHECK((reason.starts_with("nccl-diag: failed: one?two?x") && reason.size() < 200));
}

TEST_CASE("a cut link blames neither end") {
    for (const int nodes : {3, 4, 8, 33}) {
        CAPTURE(nodes);
        const Sweep sweep = swept(Simulation{.cut_link = {0, nodes - 1}}.search(nodes, true), nodes);
        REQUIRE(sweep.findings.size() == 1);
        CHECK(sweep.findings[0].cause == "bad-link");
        CHECK(sweep.findings[0].hosts == std::vector<std::string>{"n0", "n" + std::to_string(nodes - 1)});
        CHECK(excluded_nodes(sweep.findings).empty());
        CHECK(nodes_to_leave_out(sweep.findings).size() == 1);
        CHECK(nodes_to_drain(sweep.findings).empty());
    }
}

TEST_CASE("flukes, and a fault that all share, blame no node") {
    const SearchResult flaky = Simulation{.flukes_per_thousand = 10}.search(1024);
    CHECK(flaky.good.size() == 1024);
    CHECK(!flaky.unconfirmed.empty());
    const Sweep broken = swept(Simulation{.flukes_per_thousand = 1000}.search(64), 64);
    CHECK(any_error(broken.findings));
    CHECK(excluded_nodes(broken.findings).empty());
}

TEST_CASE("a node is compared with those of its own kind") {
    std::vector<NodeResult> nodes;
    for (const char* facts :
         {R"("gpus": [{}, {}], "versions": {"kernel": "6"})",
          R"("gpus": [{}, {}], "versions": {"kernel": "5"})", R"("gpus": [{}], "versions": {"kernel": "6"})",
          R"("gpus": [{"model": "other"}])", ""}) {
        nodes.push_back({{"n" + std::to_string(nodes.size())},
                         true,
                         parse_json<StepReport>(std::string("{\"node\": {") + facts + "}}").value()});
    }
    const Findings findings = compare_nodes(nodes, true, "");
    CHECK(excluded_nodes(findings) == std::set<std::string>{"n2"});
    CHECK(contains(health_findings_text(findings), "Warning: n1: kernel 5, where n[0,2] have 6"));
    CHECK(leaves_by_node("SwitchName=a Level=0 LinkSpeed=1 Nodes=n[1-2]\nSwitchName=top Level=1 Nodes=n[1-2] "
                         "Switches=a\n") == std::map<std::string, std::string>{{"n1", "a"}, {"n2", "a"}});
}

TEST_CASE("a sweep says what has changed, and its page keeps text as text") {
    const auto last =
        parse_json<EarlierSweep>(sweep_report(swept(Simulation{{{1, Outcome::slow}}}.search(8), 8), {}).json);
    Sweep sweep = swept(Simulation{{{5, Outcome::failed}}}.search(8), 8);
    sweep.search.trials[0].note = "<script>";
    const SweepReport report = sweep_report(sweep, last);
    CHECK(contains(report.json,
                   R"("changes": ["n5 was good, is now bad-node", "n1 was slow-node, is now good"])"));
    CHECK(contains(report.page, "--exclude=n5"));
    CHECK(contains(report.page, "&#60;script"));
}
