#include "report/text.h"

#include <nlohmann/json.hpp>
#include <sstream>

#include "evidence/fields.h"
#include "evidence/run_facts.h"
#include "report/json.h"
#include "report/overview.h"
#include "report/screen.h"
#include "report/stack_groups.h"
#include "report/wording.h"
#include "sample_jobs.h"
#include "testing.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

Diagnosis rank_2_missing() {
    return {as_reported({.cause = Cause::rank_missing,
                         .certainty = Certainty::likely,
                         .summary = "rank 2 on n3 never arrived",
                         .culprits = {{2, "n3"}},
                         .details = {"3 of 4 ranks have waited 58 s"},
                         .next = {"Look at data.py:40."},
                         .stall_class = StallClass::stuck,
                         .stalled_for = 58.04,
                         .place = "data.py:40"})};
}

Evidence job_with_stacks() {
    Evidence evidence = with_rank_missing(watched_job(4), 2);
    for (int rank = 0; rank < 4; ++rank) {
        place_at(rank_of(evidence, rank), {"main", rank == 2 ? "open_cache" : "connect"});
    }
    return evidence;
}

std::size_t rows_on_screen(const std::string& text) {
    std::istringstream lines(text);
    std::size_t rows = 0;
    for (std::string line; std::getline(lines, line);) {
        rows += std::max<std::size_t>(1, (line.size() + screen_columns - 1) / screen_columns);
    }
    return rows;
}

}  // namespace

TEST_CASE("the text report gives the verdict, the evidence and the next step") {
    CHECK(text_report(job_with_stacks(), rank_2_missing(), {1800, "nccl-diag/4211.0/report.html"}) ==
          R"(nccl-diag: step 4211.0 is stuck: rank 2 on n3 never arrived  [rank-missing]
  3 of 4 ranks have waited 58 s
  Init reached: [0-1,3] the rendezvous; [2] nothing logged

  3 ranks [0-1,3]  train.py:7 main > train.py:7 connect
  1 rank  [2]      train.py:7 main > train.py:7 open_cache

  Sources: wrappers, logs and stacks
  Next: Look at data.py:40.
  Ending the step in 30 min unless it moves. Report: nccl-diag/4211.0/report.html
)");
}

TEST_CASE("a healthy step's report is two lines") {
    CHECK(text_report(watched_job(4), {as_reported({.summary = "no stall"})}) ==
          "nccl-diag: step 4211.0 is healthy: no stall  [healthy]\n  Sources: wrappers and logs\n");
}

TEST_CASE("a note on a rank at work shows its stack and no cause") {
    Verdict note = rank_2_missing().verdict;
    CHECK(contains(text_note(job_with_stacks(), note), "never arrived  [rank-missing]\n"));
    note.stall_class = StallClass::working;
    const std::string text = text_note(job_with_stacks(), note);
    CHECK(!contains(text, "rank-missing"));
    CHECK(contains(text, "open_cache"));
}

TEST_CASE("the text report fits a screen and keeps the culprit's stack") {
    const int count = GENERATE(1, 3, 7, 8, 500);
    const std::string padding(GENERATE(0, 100, 5000), 'x');
    Evidence evidence = with_rank_missing(watched_job(2048, 8), 2);
    for (int rank = 0; rank < 2048; ++rank) {
        Process& process = rank_of(evidence, rank);
        place_at(process, {"main" + padding, rank == 2 ? "open_cache" : "f" + std::to_string(rank % count)});
        process.stacks->problem = padding + std::to_string(rank % count);
        process.log.stage = static_cast<InitStage>(rank % 8);
    }
    Diagnosis diagnosis = rank_2_missing();
    text_of(diagnosis.verdict).summary += padding;
    text_of(diagnosis.verdict).details.resize(count, "detail " + padding);
    text_of(diagnosis.verdict).next.resize(count, "step " + padding);
    diagnosis.findings.resize(count, as_reported({.cause = Cause::straggler, .summary = padding}));

    const std::string text = text_report(evidence, diagnosis, {60, "report.html"});
    INFO(text);
    CHECK(rows_on_screen(text) <= 40);
    for (const char* kept :
         {"[rank-missing]\n", "[straggler]\n", "open_cache\n", "waited 58 s\n", "data.py:40.\n"}) {
        CHECK(contains(text, kept));
    }
}

TEST_CASE("among many single ranks, the culprit's stack is shown") {
    Evidence evidence = watched_job(64);
    for (int rank = 0; rank < 64; ++rank) {
        place_at(rank_of(evidence, rank), {"f" + std::to_string(rank)});
    }
    const std::string text = text_stacks(evidence, 7, {{30, "n31"}});
    CHECK(contains(text, "[30]  train.py:7 f30\n"));
    CHECK(contains(text, "and 58 more places"));
}

TEST_CASE("lines are cut between characters, and those left out are counted") {
    CHECK(start_of("aaééé", 6) == "aa...");
    CHECK(end_of("éééaa", 6) == "...aa");
    CHECK(start_of("short", 5) == "short");
    CHECK(fitted({"a", "b", "c", "d"}, 3) == "  a\n  b\n  ... and 2 more in the JSON report\n");
}

TEST_CASE("a job's text cannot steer the terminal") {
    const std::pair<std::string, std::string> cases[] = {{"\x1b[2J\a\r\n\t.", "?[2J??? ."},
                                                         {"\xc2\x9b[2J", "?[2J"},
                                                         {"\x9b[2J", "?[2J"},
                                                         {"\xc0\x9b.", "?."},
                                                         {"\xed\xa0\x80.", "?."},
                                                         {std::string{'\xe2', '\x80', '\xae'}, "?"},
                                                         {"cut \xe2\x82", "cut ??"},
                                                         {"é € 節点 🙂", "é € 節点 🙂"}};
    for (const auto& [raw, safe] : cases) {
        CHECK(printable(raw) == safe);
    }

    const std::string escape = "\x1b]0;title\a";
    Evidence evidence = job_with_stacks();
    evidence.step = escape;
    place_at(rank_of(evidence, 0), {escape});
    rank_of(evidence, 0).stacks->problem = escape;
    const Verdict verdict =
        as_reported({.cause = Cause::rank_died, .summary = escape, .details = {escape}, .next = {escape}});
    const Diagnosis diagnosis{verdict, {verdict}};
    for (const std::string& text : {text_report(evidence, diagnosis, {1, escape}),
                                    text_note(evidence, verdict), json_report(evidence, diagnosis)}) {
        CHECK(text.find_first_of("\x1b\a") == std::string::npos);
    }
}

TEST_CASE("stacks are grouped by place, and stale ones are left out") {
    Evidence evidence = job_with_stacks();
    rank_of(evidence, 3).advanced_at = {55};
    rank_of(evidence, 3).stacks->problem = "stale";
    rank_of(evidence, 0).stacks->problem = rank_of(evidence, 1).stacks->problem = "no py-spy";
    const std::vector<StackGroup> groups = stack_groups(evidence);
    REQUIRE(groups.size() == 2);
    CHECK(groups[0].ranks == std::vector{0, 1});
    CHECK(groups[1].ranks == std::vector{2});
    CHECK(stack_problems(evidence) == std::vector<std::string>{"no py-spy"});
}

TEST_CASE("a log is a source even without a line of NCCL's") {
    CHECK(sources_of({}).empty());
    CHECK(sources_of({.log_evidence = LogEvidence{.files = {"job.log"}}}) ==
          std::vector<std::string>{"logs"});
}

TEST_CASE("GPU hours count every GPU that the stall holds") {
    const Verdict half_an_hour{.stalled_for = 1800};
    Evidence evidence = watched_job(4);
    CHECK(gpu_hours_lost(evidence, half_an_hour) == 2);
    rank_of(evidence, 0).log.gpus = {"0000:1b:00.0", "0000:43:00.0", "0000:52:00.0"};
    CHECK(gpu_hours_lost(evidence, half_an_hour) == 3);
    evidence.log_evidence = LogEvidence{.world_size = 64};
    CHECK(gpu_hours_lost(evidence, half_an_hour) == 32);
}

TEST_CASE("the JSON report leaves out what is not known, and survives any bytes") {
    Diagnosis diagnosis = rank_2_missing();
    diagnosis.findings = {as_reported(
        {.cause = Cause::gpu_error, .summary = "\xff", .culprits = {{{}, "n1", "0000:1b:00.0"}}})};
    CHECK(nlohmann::json::parse(json_report(job_with_stacks(), diagnosis)) == nlohmann::json::parse(R"({
        "schema": 1, "step": "4211.0",
        "verdict": {"cause": "rank-missing", "certainty": "likely", "summary": "rank 2 on n3 never arrived",
                    "culprits": [{"rank": 2, "host": "n3"}], "evidence": ["3 of 4 ranks have waited 58 s"],
                    "next": ["Look at data.py:40."], "place": "data.py:40", "stalled_seconds": 58.0},
        "findings": [{"cause": "gpu-error", "certainty": "proved", "summary": "\ufffd", "evidence": [], "next": [],
                      "culprits": [{"host": "n1", "device": "0000:1b:00.0"}]}],
        "sources": ["wrappers", "logs", "stacks"],
        "stacks": [{"ranks": [0, 1, 3], "path": "train.py:7 main > train.py:7 connect"},
                   {"ranks": [2], "path": "train.py:7 main > train.py:7 open_cache"}],
        "stack_problems": []})"));

    const auto status =
        nlohmann::json::parse(json_status({}, {}, {{.task = 3, .nccl = "in init", .doing = "is idle"}}));
    CHECK(status["ranks"] ==
          nlohmann::json::parse(R"([{"task": 3, "nccl": "in init", "doing": "is idle"}])"));
}

TEST_CASE("every cause is in the schema, and has a page in the index") {
    const auto content_of = [](const std::string& path) {
        std::ostringstream text;
        text << std::ifstream(path).rdbuf();
        return text.str();
    };
    const auto schema = nlohmann::json::parse(content_of(BUILD_DIR "/share/nccl-diag/report.schema.json"));
    std::vector<std::string> ids;
    for (const char* name : names_of(Cause{})) {
        const std::string& id = ids.emplace_back(name);
        INFO(id);
        CHECK(contains(content_of(SOURCE_DIR "/docs/causes/README.md"), "(" + id + ".md)"));
        const std::string page = content_of(SOURCE_DIR "/docs/causes/" + id + ".md");
        CHECK((contains(page, "## Confirm it") && contains(page, "## Fix it")));
    }
    CHECK(schema.at("$defs").at("finding").at("properties").at("cause").at("enum") == nlohmann::json(ids));
}

}  // namespace nccl_diag
