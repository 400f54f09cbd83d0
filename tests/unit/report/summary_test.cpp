#include "compare/run_summary.h"

#include "diagnose/diagnose.h"
#include "report/comparison_report.h"
#include "sample_jobs.h"
#include "testing.h"

namespace nccl_diag {
namespace {

using Source = RunRecord::Source;

Finding found(const char* cause, const std::vector<std::string>& hosts = {}, double gpu_hours = 0) {
    return {.cause = cause, .hosts = hosts, .gpu_hours = gpu_hours};
}

RunRecord one_run(const std::string& step, const Finding& finding, Source source = Source::saved,
                  const std::vector<std::string>& nodes = {}) {
    return {.source = source, .step = step, .findings = {finding}, .nodes = nodes};
}

}  // namespace

TEST_CASE("a summary counts causes, GPU hours and the nodes that keep turning up") {
    CHECK(text_summary(summarise_runs({one_run("1.0", found("gpu-error", {"n3"}, 8)),
                                       one_run("2.0", found("rdma-error", {"n3", "n4"}, 2)),
                                       one_run("3.0", found("gpu-error", {"n3"}, 0.5)),
                                       one_run("4.0", found("healthy"), Source::saved, {"n3", "n4"})})) ==
          R"(nccl-diag: 4 runs, 3 with a finding; 10.50 GPU hours lost

  CAUSE                   RUNS  GPU HOURS
  gpu-error                  2       8.50
  rdma-error                 1       2.00
  healthy                    1       0.00

  Nodes that keep turning up:
  NODE  NAMED  HEALTHY  GPU HOURS  CAUSES
  n3        3        1      10.50  2 gpu-error, 1 rdma-error

  Next: have these checked, and until then run with --exclude=n3
)");
}

TEST_CASE("a node is not excluded for the faults of programs") {
    const RunSummary summary = summarise_runs(
        {one_run("1.0", found("rank-behind", {"n1"})), one_run("2.0", found("collective-mismatch", {"n1"}))});
    CHECK(summary.nodes.at(0).recurs);
    CHECK(summary.exclude.empty());
}

TEST_CASE("a node's two names count as one") {
    RunRecord knows_both = one_run("1.0", found("gpu-error", {"n3"}));
    knows_both.names.learn(Evidence{.tasks = {{.node = "n3", .hostname = "gpu03"}}});
    CHECK(summarise_runs({knows_both, one_run("2.0", found("gpu-error", {"gpu03"}))}).exclude ==
          std::vector<std::string>{"n3"});
}

TEST_CASE("a straggler is counted, and leaves its run healthy") {
    const RunSummary summary = summarise_runs({{.findings = {found("healthy"), found("straggler", {"n1"})}}});
    CHECK((summary.all_healthy && summary.failed == 1));
    CHECK(!summarise_runs({one_run("1.0", found("unknown"))}).all_healthy);
}

TEST_CASE("a run counts once, whatever tells of it") {
    const Finding lost = found("node-lost", {"n3"}, 4);
    const RunSummary summary =
        summarise_runs({one_run("7", lost, Source::log), one_run("7.0", lost, Source::syslog),
                        one_run("7.0", lost), one_run("7.0", lost), one_run("8.0", lost, Source::syslog),
                        one_run("8.0", found("straggler", {"n1"}, 1), Source::syslog)});
    CHECK((summary.runs == 2 && summary.gpu_hours == 8));
    CHECK(summary.causes.size() == 2);
    CHECK(summarise_runs({one_run("", lost, Source::log), one_run("", lost, Source::log)}).runs == 2);
}

TEST_CASE("each attempt of a requeued job counts") {
    const Finding lost = found("node-lost", {"n3"}, 4);
    std::vector records(3, one_run("7.0", lost, Source::syslog));
    records[1].restarts = 1;
    records[2].restarts = 2;
    CHECK(summarise_runs(records).runs == 3);
    records.push_back(one_run("7.0", lost));
    CHECK(summarise_runs(records).runs == 3);
}

TEST_CASE("a node that all unexplained stalls share turns up, unless all their nodes are shared") {
    const auto stall = [](const char* step, const char* other) {
        return one_run(step, found("collective-stall"), Source::saved, {"n1", other});
    };
    const RunSummary varied = summarise_runs({stall("1.0", "n2"), stall("2.0", "n3"), stall("3.0", "n4")});
    REQUIRE(varied.nodes.size() == 1);
    CHECK(contains(json_summary(varied), R"("host": "n1")"));
    CHECK(varied.exclude.empty());
    CHECK(summarise_runs({stall("1.0", "n2"), stall("2.0", "n2"), stall("3.0", "n2")}).nodes.empty());
}

TEST_CASE("a saved step's record has its culprit's node and its cost") {
    const Evidence evidence = with_rank_behind(watched_job(4), 2);
    const RunRecord record = record_of(evidence, diagnose(evidence));
    const Finding& verdict = record.findings.at(0);
    CHECK((verdict.cause == "rank-behind" && verdict.hosts == std::vector<std::string>{"n3"}));
    CHECK(verdict.gpu_hours == 4 * 58.0 / 3600);
    CHECK(record.nodes.size() == 4);
}

}  // namespace nccl_diag
