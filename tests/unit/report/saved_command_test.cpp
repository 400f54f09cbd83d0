#include "store/saved_command.h"

#include "compare/compare.h"
#include "diagnose/diagnose.h"
#include "evidence/run_facts.h"
#include "report/comparison_report.h"
#include "report/redact.h"
#include "sample_jobs.h"
#include "slurm/hostlist.h"
#include "store/saved.h"
#include "testing.h"

namespace nccl_diag {
namespace {

using Words = std::vector<std::string>;

/// Without a `key`, as 0.1.0 saved it.
Evidence launched_with(const Words& command, const std::optional<std::string>& key,
                       const std::string& step = "4211.0") {
    Evidence evidence = with_rank_behind(watched_job(4), 2);
    evidence.step = step;
    evidence.launch.digest_key = key;
    const DigestFunction digest = [&](const std::string& text) { return plain_digest(*key + text + *key); };
    evidence.launch.command = key ? without_values(command, step, key->empty() ? nullptr : digest) : command;
    return evidence;
}

Comparison diff_of(const Evidence& good, const Evidence& bad) {
    return compare_runs({"good", good, diagnose(good)}, {"bad", bad, diagnose(bad)}, compress_hostlist);
}

}  // namespace

TEST_CASE("a saved command has its program, script and options' names, and no value") {
    const std::pair<Words, std::string> cases[] = {
        {{"t", "--wandbKey", "X", "--creds=X", "-u", "me:X", "-pX", "X"},
         "t --wandbKey *** --creds=*** -u *** -p*** ***"},
        {{"bash", "-c", "t --lr 3 X"}, "bash -c ***"},
        {{"env", "A=X", "python", "-u", "train.py", "https://hooks/X", "train.py"},
         "env *** *** -u train.py *** ***"},
        {{"t", "--pw", "-Xy", "in", "--pw", "--x1", "in", "--pw", "--xyz", "--lr", "3"},
         "t --pw *** *** --pw *** *** --pw *** --lr ***"},
        {{"t", "--fast", "--batch-size", "3", "--fast", "--lr=3", "--", "--X", "-X"},
         "t --fast --batch-size *** --fast --lr=*** -- *** ***"},
        {{"t", "--X Y", "--a/X=1", "--=X", ""}, "t *** *** *** ***"},
        {{"0 t --pw X\n1 t"}, "***"},
    };
    for (const auto& [command, expected] : cases) {
        CHECK(command_text(without_values(command, "1.0", {},
                                          [](auto& word) { return word == "train.py"; })) == expected);
    }
    const Words same_value = launched_with({"t", "--user", "bob", "--pw", "bob"}, "k").launch.command;
    CHECK(same_value[2] != same_value[4]);
}

TEST_CASE("diff says of a command line only what it can know") {
    using enum CommandMatch;
    const Words one{"t", "--lr", "1", "-o/runs/4211"}, other{"t", "--lr", "2", "-o/runs/4212"};
    const Words later{"t", "--lr", "1", "-o/runs/4212"}, renamed{"t", "--wd", "1", "-o/runs/4212"};
    struct Case {
        std::optional<std::string> good_key, bad_key;
        Words bad;
        CommandMatch expected;
    };
    const Case cases[] = {{"a", "a", later, same},       {"a", "a", other, different},
                          {{}, {}, later, same},         {{}, {}, other, different},
                          {"a", "b", later, unknown},    {"a", "b", other, unknown},
                          {{}, "a", other, unknown},     {"", "", other, unknown},
                          {{}, "a", renamed, different}, {"a", "b", renamed, different}};
    for (const auto& [good_key, bad_key, bad, expected] : cases) {
        const Comparison comparison =
            diff_of(launched_with(one, good_key), launched_with(bad, bad_key, "4212.0"));
        INFO(text_comparison(comparison));
        CHECK(comparison.changes.size() == (expected == different ? 1 : 0));
        CHECK(std::ranges::count(comparison.unchanged, Aspect::command) == (expected == same ? 1 : 0));
        CHECK(contains(text_comparison(comparison), "may have changed") == (expected == unknown));
    }
    const Evidence guessed = launched_with({"t", "--token", "***"}, {});
    CHECK(compare_commands(guessed, guessed) == unknown);

    Evidence good = launched_with({"t"}, "a"), bad = launched_with({"t"}, "b");
    good.launch.edits = "1111";
    bad.launch.edits = "2222";
    CHECK(diff_of(good, bad).changes.empty());
    CHECK(std::ranges::count(diff_of(good, bad).unchanged, Aspect::commit) == 0);
}

TEST_CASE("redaction leaves no value of a step that was saved with them") {
    Evidence good = launched_with({"t", "--creds", "sesame", "-psesame", "--lr=1"}, {});
    Evidence bad = launched_with({"t", "--creds", "sesame2", "-psesame", "--lr=1"}, {});
    Pseudonyms names;
    Evidence alone = good;
    Diagnosis diagnosis;
    redact(alone, diagnosis, names);
    CHECK(!contains(to_saved(alone), "sesame"));

    hide_values_for_comparing(good, bad);
    Comparison comparison = diff_of(good, bad);
    redact(comparison, names);
    CHECK(!contains(json_comparison(comparison), "sesame"));
    REQUIRE(comparison.changes.size() == 1);
    CHECK(comparison.changes[0].good != comparison.changes[0].bad);
}

}  // namespace nccl_diag
