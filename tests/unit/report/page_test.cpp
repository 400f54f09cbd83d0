#include "../protocol/random_evidence.h"
#include "diagnose/diagnose.h"
#include "report/html.h"
#include "report/line_forms.h"
#include "report/overview.h"
#include "report/redact.h"
#include "report/stack_tree.h"
#include "sample_jobs.h"
#include "testing.h"

// What a browser makes of the page is tested in tests/e2e/test_page.py.

namespace nccl_diag {
namespace {

Overview overview_for(const Evidence& evidence) {
    return overview_of(evidence, diagnose(evidence));
}

std::vector<RankState> states_in(const Overview& overview) {
    std::vector<RankState> states;
    states.reserve(overview.ranks.size());
    for (const RankRow& row : overview.ranks) {
        states.push_back(row.state);
    }
    return states;
}

}  // namespace

TEST_CASE("the overview shows who waits for a rank that is behind") {
    using enum RankState;
    const Overview overview = overview_for(with_rank_behind(watched_job(4), 2));
    CHECK(states_in(overview) == std::vector{waiting, waiting, blamed, waiting});
    REQUIRE(overview.waits.size() == 1);
    CHECK(overview.waits[0].waiters == Rows{0, 1, 3});
    CHECK(overview.waits[0].awaited == Rows{2});
    const OperationTable& table = overview.operations.at(0);
    CHECK((table.uneven && !table.mismatch && table.focus == 4));
    CHECK(table.columns.at(1).ranks == Rows{2});
    CHECK(!table.columns.at(1).cells.back().issued);
}

TEST_CASE("operations are set side by side at the first mismatch, not at the hang") {
    Evidence evidence = watched_job(4);
    for (int rank = 0; rank < 4; ++rank) {
        issue(rank_of(evidence, rank), rank == 1 ? "aaaaaaaaaabaaaaaaaa" : "aaaaaaaaaaaaaaaaaaaa");
    }
    const OperationTable table = overview_for(evidence).operations.at(0);
    CHECK((table.mismatch && table.focus == 11));
    REQUIRE(table.columns.size() == 2);
    CHECK(table.columns[1].ranks == Rows{1});
    CHECK(table.columns[0].cells.at(11 - table.first) ==
          OperationCell{"AllReduce of 8 float32", true, false});
    CHECK(table.columns[1].cells.at(11 - table.first) == OperationCell{"Broadcast of 8 float32", true, true});
}

TEST_CASE("of many groups that are uneven, the one that the culprit holds up comes first") {
    Evidence evidence = watched_job(20);
    for (int rank = 0; rank < 20; ++rank) {
        Process& process = rank_of(evidence, rank);
        process.communicators[0].id = 1 + rank / 2;
        issue(process, rank % 2 == 0 ? "aaaa" : "aaa");
    }
    const Overview overview = overview_of(evidence, {{.cause = Cause::rank_behind, .culprits = {{17}}}});
    CHECK(overview.operations.at(0).group == "communicator 9");
}

TEST_CASE("a setting that one rank lacks is a difference") {
    Evidence evidence = watched_job(4);
    rank_of(evidence, 3).environment["NCCL_ALGO"] = "Tree";
    const Overview overview = overview_for(evidence);
    const TraitRow& row = overview.traits.at(0);
    REQUIRE((row.name == "NCCL_ALGO" && row.sides.size() == 2));
    CHECK((row.sides[0].value == "(unset)" && row.sides[0].ranks == Rows{0, 1, 2}));
    CHECK((row.sides[1].value == "Tree" && row.sides[1].ranks == Rows{3}));
}

TEST_CASE("ranks that a log does not show still get a place on the map") {
    using enum RankState;
    Evidence evidence{.tasks = {{.hostname = "gpu01", .processes = {{.is_task = true, .declared_rank = 0}}}}};
    evidence.log_evidence = LogEvidence{
        .progress_reports = {{.origin = {.rank = 0}, .whole_job = true, .issued = 12, .waits_in = 12}},
        .world_size = 3};
    evidence.log_evidence->progress_reports.push_back({.origin = {.rank = 0}, .issued = 11});
    const Overview overview = overview_of(evidence, {{.cause = Cause::rank_behind, .culprits = {{2}}}});
    CHECK(states_in(overview) == std::vector{waiting, unseen, blamed});
    CHECK(overview.waits.at(0).awaited == Rows{2});
    CHECK(overview.operations.at(0).columns.size() == 1);
}

TEST_CASE("any evidence makes a page, whose views point only to ranks that it has") {
    for (unsigned seed = 0; seed < 300; ++seed) {
        INFO("seed " << seed);
        auto evidence = RandomFiller(seed).make<Evidence>();
        Diagnosis diagnosis{{.cause = Cause::rank_behind, .culprits = {{1}}}};
        Pseudonyms names;
        learn_names(evidence, diagnosis, names);
        redact(evidence, diagnosis, names);
        const Overview overview = overview_of(evidence, diagnosis);
        const auto check = [&](const Rows& rows) {
            REQUIRE((rows.empty() || rows.back() < overview.ranks.size()));
        };
        for (const WaitRow& wait : overview.waits) {
            check(wait.waiters);
            check(wait.awaited);
        }
        for (const OperationTable& table : overview.operations) {
            check(table.columns.at(0).ranks);
        }
        REQUIRE(!contains(html_report(evidence, diagnosis, overview), "\x1b"));
    }
}

TEST_CASE("stacks merge from the outermost frame") {
    StackTree tree;
    Process process;
    for (const std::size_t row : {0, 1, 2}) {
        place_at(process, {"main", row == 1 ? "load" : "step"});
        tree.add(process.stacks->threads[0], row);
    }
    const auto& nodes = tree.nodes();
    REQUIRE(nodes.size() == 4);
    CHECK((nodes[1].function == "main" && nodes[1].source == "train.py:7" && nodes[1].ending_here.empty()));
    CHECK((nodes[2].parent == 1 && nodes[2].ending_here == Rows{0, 2}));
    CHECK((nodes[3].parent == 1 && nodes[3].ending_here == Rows{1}));
}

TEST_CASE("lines that differ only in host and numbers share a form") {
    LineForms forms;
    CHECK(forms.encode("ant:71 [0] rank 0 of 4", "ant") == "0");
    CHECK(forms.encode("bee:72 [0] rank 1 of 4", "bee") == "0 bee 72  1");
    CHECK(forms.encode("bee:72 [0] failed", "bee") == "1");
    CHECK(forms.forms().at(0).fixed == std::vector<std::string>{"", ":", " [", "] rank ", " of ", ""});
}

TEST_CASE("no text from a job becomes markup, or fills a gap of the template") {
    const std::string markup = "</script><!--<img src=x>{{data}}\xff";
    Evidence evidence = with_rank_behind(watched_job(2), 1);
    evidence.step = evidence.tasks[0].node = evidence.launch.command[0] = markup;
    Process& process = rank_of(evidence, 0);
    process.environment[markup] = markup;
    process.log.tail = {markup};
    process.log.events = {{.quote = {.text = markup}}};
    place_at(process, {markup});
    const Diagnosis diagnosis{
        as_reported({.cause = Cause::rank_behind, .summary = markup, .details = {markup}})};

    const std::string page = html_report(evidence, diagnosis, overview_of(evidence, diagnosis));
    for (const char* raw : {"<img", "<!--", "\xff"}) {
        CHECK(!contains(page, raw));
    }
    CHECK(contains(page, "&lt;img src=x&gt;{{data}}"));
    CHECK(contains(page, "\\u003cimg src=x>{{data}}"));
}

}  // namespace nccl_diag
