#include <fmt/core.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <random>
#include <sstream>

#include "cases.h"
#include "diagnose/diagnose.h"
#include "logs/reader.h"
#include "report/wording.h"
#include "testing.h"
#include "util/strings.h"

using namespace log_cases;
using namespace nccl_diag;
using namespace std::string_literals;

namespace {

struct Outcome {
    Evidence evidence;
    Diagnosis diagnosis;
    std::string problems;

    /// "rank-died | 2@n3", as in cases.txt.
    std::string text() const {
        std::string culprits;
        for (const Culprit& culprit : diagnosis.verdict.culprits) {
            culprits += (culprits.empty() ? "" : " ") + (culprit.rank ? std::to_string(*culprit.rank) : "");
            if (!culprit.host.empty()) culprits += '@' + culprit.host;
        }
        return fmt::format("{} | {}", id_of(diagnosis.verdict.cause), culprits);
    }
};

Outcome outcome_of_paths(const std::vector<std::string>& paths) {
    Outcome outcome;
    LogReader reader(
        {[&](const std::string& line) { outcome.problems += line + '\n'; }, [](std::uint64_t) {}});
    for (const std::string& path : paths) {
        reader.read(path);
    }
    outcome.evidence = reader.finish();
    outcome.diagnosis = diagnose(outcome.evidence);
    return outcome;
}

Outcome outcome_of(const Files& files) {
    const TempFolder folder;
    std::vector<std::string> paths;
    for (const auto& [name, content] : files) {
        paths.push_back(folder.write(name, content));
    }
    return outcome_of_paths(paths);
}

std::string around_lines(const std::string& text, const std::string& before, const std::string& after) {
    std::string changed;
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) {
        changed.append(before).append(line).append(after) += '\n';
    }
    return changed;
}

std::string gzipped(const std::string& text) {
    const TempFolder folder;
    const std::string path = folder.path() + "/packed";
    gzFile file = gzopen(path.c_str(), "w");
    gzwrite(file, text.data(), text.size());
    gzclose(file);
    return content_of(path);
}

std::string zstd_packed(const std::string& text) {
    std::string packed(ZSTD_compressBound(text.size()), '\0');
    packed.resize(ZSTD_compress(packed.data(), packed.size(), text.data(), text.size(), 1));
    return packed;
}

const std::string death = "srun: error: n3: task 2: Killed\nsrun: error: n1: task 0: Terminated\n";

}  // namespace

TEST_CASE("each log gets its cause and its culprits, with a line quoted") {
    const std::vector<Case> cases = all_cases();
    REQUIRE(cases.size() > 50);
    for (const Case& one : cases) {
        const Outcome outcome = outcome_of(one.files);
        const Verdict& verdict = outcome.diagnosis.verdict;
        INFO(one.name << ": " << text_of(verdict).summary);
        CHECK(outcome.text() == one.expected);
        const auto quotes = [](const std::string& line) { return contains(line, ".log:"); };
        const VerdictText text = text_of(verdict);
        CHECK(std::ranges::any_of(text.details, quotes));
        const std::string all = text.summary + '\n' + join(text.details, "\n") + '\n' + join(text.next, "\n");
        INFO(all);
        for (const std::string& words : one.said)
            CHECK(contains(all, words));
        for (const std::string& words : one.unsaid)
            CHECK_FALSE(contains(all, words));
    }
}

TEST_CASE("how a log was saved does not change its verdict") {
    using Form = std::string (*)(const std::string&);
    const std::vector<std::pair<const char*, Form>> forms{
        {"gzip", gzipped},
        {"zstd", zstd_packed},
        {"a byte order mark", [](const std::string& text) { return "\xef\xbb\xbf" + text; }},
        {"CRLF", [](const std::string& text) { return around_lines(text, "", "\r"); }},
        {"CR",
         [](const std::string& text) {
             std::string returns = text;
             std::ranges::replace(returns, '\n', '\r');
             return returns;
         }},
        {"colours", [](const std::string& text) { return around_lines(text, "\x1b[1;31m", "\x1b[0m"); }},
        {"progress bars",
         [](const std::string& text) { return around_lines(text, "\r 10%|#   | 1/10\r", ""); }},
        {"stray bytes",
         [](const std::string& text) { return around_lines(text, "\xc3\xff\x01\n\0\0"s, ""); }},
        {"no-break spaces",
         [](const std::string& text) {
             std::string copied;
             for (const char letter : text) {
                 copied += letter == ' ' ? "\xc2\xa0" : std::string(1, letter);
             }
             return copied;
         }},
        {"no last line end", [](const std::string& text) { return text.substr(0, text.size() - 1); }},
        {"kubectl",
         [](const std::string& text) { return around_lines(text, "2025-11-18T20:32:23.123456789Z ", ""); }},
    };
    for (const Case& one : all_cases()) {
        for (const auto& [name, form] : forms) {
            Files files = one.files;
            files.front().second = form(files.front().second);
            INFO(one.name << ", with " << name);
            CHECK(outcome_of(files).text() == one.expected);
        }
    }
}

TEST_CASE("what real NCCL and PyTorch wrote gets its cause") {
    const auto recorded = [](const std::string& stem, const std::string& ending) {
        std::vector<std::string> paths(4);
        for (int rank = 0; rank < 4; ++rank) {
            paths[rank] = fmt::format("{}recordings/{}{}{}", here, stem, rank, ending);
        }
        return outcome_of_paths(paths).text();
    };
    CHECK(recorded("flight-recorder/flight-recorder_", "") == "rank-behind | 2");
    CHECK(recorded("stacks/native-stack.", ".txt") == "rank-behind | 2");
    CHECK(outcome_of_paths({here + "recordings/never-calls-init.log"}).text() == "rank-missing | 2@n3");
    CHECK(outcome_of_paths({here + "recordings/ras-behind.txt"}).text() == "rank-behind | 2");
    CHECK(outcome_of_paths({here + "recordings/ras-killed.txt"}).text() == "rank-died | 2");
}

TEST_CASE("a test that passed before the program began is no finding") {
    const std::vector<Case> cases = all_cases();
    const auto one =
        std::ranges::find(cases, "a test, and then a program with another release of NCCL", &Case::name);
    CHECK(outcome_of(one->files).diagnosis.findings.empty());
}

TEST_CASE("dumps in JSON are read too") {
    const auto record = [](const char* name) {
        return fmt::format(
            R"({{"entries": [{{"process_group": ["0", "default_pg"], "collective_seq_id": 4, "profiling_name": "nccl:{}",
            "input_sizes": [[8]], "state": "scheduled"}}], "pg_config": {{"0": {{"ranks": "[0, 1, 2]"}}}}}})",
            name);
    };
    CHECK(outcome_of({{"trace_0", record("all_reduce")},
                      {"trace_1", record("broadcast")},
                      {"trace_2", record("all_reduce")}})
              .text() == "collective-mismatch | 1");
    CHECK(outcome_of({{"rank0_step9", record("all_reduce")},
                      {"rank1_step9", record("broadcast")},
                      {"rank_2_step9", record("all_reduce")}})
              .text() == "collective-mismatch | 1");
    CHECK(outcome_of({{"ras", R"($ ncclras -f json
{"communicators": [{"size": 2.0, "ranks": [{"rank": 0.0, "collective_counts": {"AllReduce": 9.0}},
        {"rank": 1.0, "collective_counts": {"AllReduce": 8.0}}]}], "communicators_count": 1.0})"}})
              .text() == "rank-behind | 1");
    CHECK(outcome_of({{"ras", R"(OK
        {"communicators_count": 1, "communicators": [{"hash": "0x1", "size": 3, "ranks": [
        {"rank": 0, "pid": 5, "collective_counts": {"AllReduce": 9}}, {"rank": 1, "pid": 6, "collective_counts": {"AllReduce": 8}},
        {"rank": 2, "pid": 7, "collective_counts": {"AllReduce": 9}}]}]})"}})
              .text() == "rank-behind | 1");
}

TEST_CASE("the dumps of nccl2 are read, alone and beside its timeouts") {
    const auto record = [](const char* name, int count = 8, const char* outputs = "[[8]]") {
        return fmt::format(
            R"({{"entries": [{{"process_group": ["0", "default_pg"], "collective_seq_id": 4, "profiling_name": "nccl2:{}",
            "input_sizes": [[{}]], "output_sizes": {}, "state": "scheduled"}}], "pg_config": {{"0": {{"ranks": "[0, 1, 2, 3]"}}}}}})",
            name, count, outputs);
    };
    const std::string usual = record("all_reduce");
    Files files{{"trace_0", usual}, {"trace_1", usual}, {"trace_3", usual}, {"trace_2", record("broadcast")}};
    CHECK(outcome_of(files).text() == "collective-mismatch | 2");

    // Only ranks that time out write a dump.
    files.back() = {"job.log", "[TC][rank=0][name=0] Operation timed out after 600012 ms\n"};
    CHECK(text_of(outcome_of(files).diagnosis.verdict).summary ==
          "rank 2 never entered collective 4 of process group 0");

    const char* uneven = "[[8], [8], [5], [8]]";
    for (int rank = 0; rank < 4; ++rank)
        files[rank] = {fmt::format("trace_{}", rank), record("all_gather", rank == 2 ? 5 : 8, uneven)};
    CHECK(outcome_of(files).text() == "collective-stall | ");
    files[2].second = record("all_gather", 5, "[[5], [5], [5], [5]]");
    for (const int rank : {0, 1, 3})
        files[rank].second = record("all_gather", 8, "[[8], [8], [8], [8]]");
    CHECK(outcome_of(files).text() == "collective-mismatch | 2");
}

TEST_CASE("dumps name a rank that misses its GPU's progress, or that left none") {
    const auto dump = [](std::initializer_list<const char*> states) {
        std::vector<std::string> entries;
        for (const char* state : states) {
            entries.push_back(fmt::format(
                R"({{"process_group": ["3", "TENSOR_GROUP"], "collective_seq_id": {}, "profiling_name": "nccl:all_reduce",
                "input_sizes": [[8]], "state": "{}", "frames": [{{"name": "forward", "filename": "/src/model.py", "line": 31}}]}})",
                entries.size() + 1, state));
        }
        return fmt::format(
            R"({{"entries": [{}], "pg_config": {{"3": {{"desc": "TENSOR_GROUP", "ranks": "[0, 1, 2, 3]"}}}}}})",
            join(entries, ","));
    };
    const std::string waiting = dump({"completed", "completed", "scheduled"});
    Files files{{"trace_0", waiting}, {"trace_1", waiting}, {"trace_3", waiting}};
    const Outcome without = outcome_of(files);
    CHECK(without.text() == "rank-behind | 2");
    const VerdictText text = text_of(without.diagnosis.verdict);
    CHECK(contains(text.summary, "TENSOR_GROUP"));
    CHECK(contains(join(text.details, "\n"), "model.py:31"));

    files.emplace_back("trace_2", dump({"scheduled", "scheduled"}));
    CHECK(outcome_of(files).text() == "rank-frozen | 2");
    files.back().second = waiting;
    CHECK(outcome_of(files).text() == "collective-stall | ");
}

TEST_CASE("a log of NCCL 2.30 that shows no end says how to get one") {
    const std::string log = "a:10:11 [0] NCCL INFO NCCL version 2.30.7+cuda13.3\na:10:11 [0] NCCL INFO " +
                            long_form("complete 0 1") + '\n';
    const Verdict verdict = outcome_of({{"job.log", log}}).diagnosis.verdict;
    CHECK(verdict.cause == Cause::unknown);
    CHECK(contains(text_of(verdict).next.at(0), "DESTROY"));
}

TEST_CASE("a topology dump shows the GPU that is worse connected") {
    std::string xml = "<system version=\"1\">\n";
    for (const int links : {12, 12, 10}) {
        xml += fmt::format(
            R"(<pci busid="0000:{0}:00.0" link_width="16"><gpu sm="80"><nvlink count="{0}"/></gpu></pci>)",
            links);
    }
    const Diagnosis diagnosis = outcome_of({{"topo.xml", xml}}).diagnosis;
    CHECK(diagnosis.verdict.cause == Cause::unknown);
    REQUIRE(diagnosis.findings.size() == 1);
    CHECK(diagnosis.findings.front().culprits.front().device == "0000:10:00.0");
}

TEST_CASE("an input past a limit is named, and the others are still read") {
    const std::string zeros = zstd_packed(std::string(8 << 20, '\0'));
    std::string bomb;
    for (int frame = 0; frame < 64; ++frame) {
        bomb += zeros;
    }
    const std::string archive = gzipped(around_lines(death, "x", ""));
    const Files bad{
        {"longer than 1 MiB", std::string(3 << 20, 'x') + '\n'},
        {"expands more than 500 times", bomb},
        {"cut short", archive.substr(0, archive.size() - 12)},
        {"nothing in it was run", "\x80\x02}X\x07\0\0\0entriescos\nsystem\n."s},
        {"damaged", content_of(here + "recordings/flight-recorder/flight-recorder_0").substr(0, 900)},
        {"the limit for a dump", "{\"entries\": " + std::string(3'100'000, '[')},
        {"as evidence.json", R"({"format": 1, "step": "7.0", "now": 60})"},
        {"unpack it", "PK\x03\x04 and so on"},
    };
    for (const auto& [words, content] : bad) {
        const Outcome outcome = outcome_of({{"bad", content}, {"job.log", death}});
        INFO(words << ": " << outcome.problems);
        CHECK((contains(outcome.problems, "/bad:") && contains(outcome.problems, words)));
        CHECK(outcome.text() == "rank-died | 2@n3");
    }
}

TEST_CASE("lines that differ only in their numbers are kept once") {
    std::string log;
    for (int port = 0; port < 5000; ++port) {
        log += fmt::format(
            "a:10:11 [0] x.cc:1 NCCL WARN socketProgress: Connection closed by remote peer b<{}>\n", port);
    }
    CHECK(outcome_of({{"job.log", log}}).evidence.log_evidence->events.size() == 1);
}

TEST_CASE("a large job's later init is followed too") {
    constexpr int ranks = 1100;
    std::string log;
    const auto everyone = [&](const auto& message_of) {
        for (int rank = 0; rank < ranks; ++rank) {
            log += fmt::format("n{}:10:11 [0] NCCL INFO {}\n", rank, message_of(rank));
        }
    };
    everyone([&](int rank) { return long_form(fmt::format("complete {} {}", rank, ranks)); });
    everyone([](int) { return "Using network IB"; });
    everyone([](int rank) { return rank == 7 ? "Bootstrap timings total 0.1" : "Trees [0] -1/-1/-1->1->0"; });
    const Outcome outcome = outcome_of({{"job.log", log}});
    CHECK(outcome.text() == "init-stall | ");
    CHECK(text_of(outcome.diagnosis.verdict).details.front() ==
          "rank 7 on n7 got as far as finding the topology");
}

TEST_CASE("logs that are cut, mixed and damaged at random still get a verdict in words") {
    std::vector<std::string> texts;
    for (const Case& one : all_cases()) {
        texts.push_back(one.files.front().second);
    }
    texts.push_back(content_of(here + "recordings/ras-behind.txt"));
    texts.push_back(content_of(here + "recordings/flight-recorder/flight-recorder_0"));
    std::mt19937 random(1);
    for (int turn = 0; turn < 1500; ++turn) {
        std::string text = texts[random() % texts.size()];
        text.insert(random() % text.size(), texts[random() % texts.size()]);
        for (int change = 0; change < turn % 6; ++change) {
            text.replace(random() % text.size(), random() % 3, change % 2 == 0 ? "2147483647" : "-");
        }
        INFO(text);
        CHECK_FALSE(text_of(outcome_of({{"log_1", text}}).diagnosis.verdict).summary.empty());
    }
}
