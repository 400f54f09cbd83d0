#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>

#include "compare/compare.h"
#include "diagnose/diagnose.h"
#include "report/comparison_report.h"
#include "report/redact.h"
#include "sample_jobs.h"
#include "slurm/hostlist.h"
#include "testing.h"

namespace nccl_diag {
namespace {

Comparison compared(const Evidence& good, const Evidence& bad) {
    return compare_runs({"good", good, diagnose(good)}, {"bad", bad, diagnose(bad)}, compress_hostlist);
}

nlohmann::json json_of(const Comparison& comparison) {
    return nlohmann::json::parse(json_comparison(comparison));
}

Evidence hung_job() {
    Evidence evidence = with_rank_behind(watched_job(4), 2);
    evidence.step = "4212.0";
    return evidence;
}

std::function<void(Evidence&)> on_all(const std::function<void(Process&)>& change) {
    return [=](Evidence& evidence) {
        for (Task& task : evidence.tasks) {
            change(task.processes.front());
        }
    };
}

}  // namespace

TEST_CASE("a lone change is blamed") {
    struct Case {
        std::function<void(Evidence&)> change;
        struct {
            Aspect aspect;
            std::string name, good, bad;
            Suspect suspect;
        } expected;
    };
    using enum Aspect;
    const Case cases[] = {
        {[](Evidence& bad) { bad.tasks[2].node = "n9"; },
         {nodes, "nodes", "n[1-4] (only here: n3)", "n[1-2,4,9] (new: n9)", Suspect::nodes}},
        {on_all([](Process& rank) { rank.environment["NCCL_ALGO"] = "Tree"; }),
         {settings, "NCCL_ALGO", "(unset)", "Tree", Suspect::settings}},
        {[](Evidence& bad) { rank_of(bad, 1).log.version = "2.21.5"; },
         {versions, "NCCL", "2.28.9", "2.21.5 on n2 and 2.28.9 on n[1,3-4]", Suspect::versions}},
        {on_all([](Process& rank) { rank.log.network = "Socket"; }),
         {transports, "network", "IB", "Socket", Suspect::nodes}},
        {[](Evidence& bad) { bad.launch.command.emplace_back("a b"); },
         {command, "command line", "python train.py", "python train.py 'a b'", Suspect::code}},
        {[](Evidence& bad) { bad.launch.edits = "77aa01c3ff"; },
         {commit, "git commit", "aaaaaaaaaaaa", "aaaaaaaaaaaa with uncommitted edits 77aa01c3",
          Suspect::code}},
    };
    for (const auto& [change, expected] : cases) {
        Evidence bad = hung_job();
        change(bad);
        const Comparison comparison = compared(watched_job(4), bad);
        INFO(text_comparison(comparison));
        REQUIRE(comparison.changes.size() == 1);
        const Change& found = comparison.changes[0];
        CHECK((found.aspect == expected.aspect && found.name == expected.name));
        CHECK(json_of(comparison)["changes"][0]["good"] == expected.good);
        CHECK(json_of(comparison)["changes"][0]["bad"] == expected.bad);
        CHECK(comparison.suspects == std::vector{expected.suspect});
    }
}

TEST_CASE("when code and nodes both changed, neither is blamed") {
    Evidence bad = hung_job();
    bad.tasks[2].node = "n9";
    bad.launch.commit = std::string(40, 'b');
    const Comparison comparison = compared(watched_job(4), bad);
    CHECK(json_of(comparison)["conclusion"] ==
          "Both the code and the nodes changed, so neither can be blamed yet.");
    CHECK(json_of(comparison)["next"].at(0).get<std::string>().starts_with(
        "Run GOOD's code (git commit aaaaaaaaaaaa) on BAD's nodes (--nodelist=n[1-2,4,9])."));
    CHECK(contains(json_comparison(comparison), R"("blamed": null)"));
}

TEST_CASE("a driver that comes with new nodes is no second suspect") {
    Evidence good = watched_job(4);
    Evidence bad = hung_job();
    bad.tasks[2].node = "n9";
    for (int task = 0; task < 4; ++task) {
        good.tasks[task].versions["GPU driver"] = "550";
        bad.tasks[task].versions["GPU driver"] = task == 2 ? "535" : "550";
    }
    const Comparison comparison = compared(good, bad);
    CHECK(comparison.changes.size() == 2);
    CHECK(comparison.suspects == std::vector{Suspect::nodes});
}

TEST_CASE("the job's own number and its logging are not suspected, even when redacted") {
    Evidence good = watched_job(4);
    Evidence bad = hung_job();
    good.launch.command.emplace_back("/runs/4211/out");
    bad.launch.command.emplace_back("/runs/4212/out");
    on_all([](Process& rank) { rank.environment["NCCL_DEBUG"] = "INFO"; })(bad);
    Comparison comparison = compared(good, bad);
    CHECK(comparison.changes.size() == 1);
    CHECK(comparison.suspects.empty());

    Pseudonyms names;
    learn_names(bad, {}, names);
    redact(comparison, names);
    CHECK(comparison.bad.verdict.culprits == std::vector<Culprit>{{2, "HOST3"}});
    CHECK(!contains(text_comparison(comparison), "n3"));
}

TEST_CASE("redaction hides the hosts that have another version, and leaves the version") {
    Evidence bad = hung_job();
    rank_of(bad, 1).log.version = "2.21.5";
    Comparison comparison = compared(watched_job(4), bad);
    Pseudonyms names;
    learn_names(bad, {}, names);
    redact(comparison, names);
    CHECK(comparison.changes.at(0).bad.at(0) == ValueOnHosts{"2.21.5", "HOST2"});
}

TEST_CASE("what one run does not record is not called unchanged") {
    Evidence bad = hung_job();
    bad.launch = {};
    bad.tasks[2].node = "n9";
    const Comparison comparison = compared(watched_job(4), bad);
    CHECK(json_of(comparison)["not_compared"] == std::vector<std::string>{"topology", "command", "commit"});
    CHECK(contains(text_comparison(comparison), "Whether the code did is not recorded."));
    CHECK(json_of(compared(watched_job(4), {}))["conclusion"] == "The files show too little to compare.");
}

TEST_CASE("a node under its host name is no other node") {
    Evidence good = watched_job(4);
    Evidence bad = hung_job();
    for (Task& task : good.tasks) {
        task.node = task.hostname = "gpu-" + task.node;
    }
    good.log_evidence = LogEvidence{.world_size = 4};
    CHECK(json_of(compared(good, bad))["not_compared"].at(0) == "nodes");
    for (Task& task : bad.tasks) {
        task.hostname = "gpu-" + task.node + ".cluster";
    }
    CHECK(compared(good, bad).unchanged.at(0) == Aspect::nodes);
    Evidence silent = bad;
    silent.tasks[2].hostname.clear();
    CHECK(compared(good, silent).suspects.empty());
    silent.tasks[2].node = "gpu-n9";
    CHECK(compared(good, silent).suspects == std::vector{Suspect::nodes});
    good.tasks[0].node = good.tasks[0].hostname = "gpu-n9";
    CHECK(compared(good, bad).suspects == std::vector{Suspect::nodes});
}

TEST_CASE("the stage at which two runs diverge") {
    const Evidence good = watched_job(4);
    CHECK(json_of(compared(good, hung_job()))["parting"] == "after init, at collective 4");
    CHECK(json_of(compared(good, with_rank_missing(good, 2)))["stage"] == "rendezvous");
    CHECK(json_of(compared(good, good))["stage"] == "none");
    CHECK(json_of(compared(hung_job(), good))["conclusion"] == "It is the first run that failed.");
    CHECK(contains(text_comparison(compared(hung_job(), hung_job())), "GOOD failed too"));
}

TEST_CASE("long and many changes are shown where they differ, as text") {
    Evidence good = watched_job(4);
    Evidence bad = hung_job();
    good.launch.command = {std::string(900, 'x'), "--lr=1"};
    bad.launch.command = {std::string(900, 'x'), "--lr=2\x1b"};
    for (int index = 0; index < 100; ++index) {
        on_all([&](Process& rank) { rank.environment["NCCL_X" + std::to_string(index)] = "1"; })(bad);
    }
    const std::string text = text_comparison(compared(good, bad));
    INFO(text);
    CHECK(std::ranges::count(text, '\n') < 30);
    CHECK((contains(text, "xxx --lr=1") && contains(text, "xxx --lr=2?\n")));
    CHECK(text.size() < 2000);
    CHECK(contains(text, "and 88 more settings"));
}

}  // namespace nccl_diag
