#include "store/saved.h"

#include <nlohmann/json.hpp>

#include "random_evidence.h"
#include "testing.h"
#include "util/files.h"

using namespace nccl_diag;

namespace {

std::string refusal_of_saved(const std::string& text) {
    try {
        from_saved(text);
    } catch (const UnreadableEvidence& error) {
        return error.what();
    }
    return "accepted";
}

}  // namespace

TEST_CASE("any evidence reads back as it was saved") {
    for (unsigned seed = 0; seed < 100; ++seed) {
        CAPTURE(seed);
        const auto evidence = RandomFiller(seed).make<Evidence>();
        REQUIRE((from_saved(to_saved(evidence)) == evidence));
    }
}

TEST_CASE("a step saved in format 1 stays readable, also with fields of a later version") {
    const Evidence evidence = from_saved(R"({"format": 1, "step": "4211.0", "now": 12.5, "colour": [{"a": 1}],
        "thresholds": {"notice": 3, "grace": 60},
        "tasks": [{"id": 93, "node": "gpu12", "contact": "live", "later": {"tasks": [{}]},
                   "processes": [{"pid": 7, "exit": {"signal": 9},
                                  "communicators": [{"id": 18446744073709551615, "state": "ready"}]}]}]})");
    CHECK(evidence.step == "4211.0");
    CHECK(evidence.thresholds.grace == 60);
    CHECK_FALSE(evidence.thresholds.timeout);
    REQUIRE(evidence.tasks.size() == 1);
    const Process& process = evidence.tasks[0].processes.at(0);
    CHECK(process.exit == Exit{.signal = 9});
    CHECK(process.communicators.at(0).id == UINT64_MAX);
    CHECK(process.communicators.at(0).rank == -1);
}

TEST_CASE("nothing of the steps kept from format 1 is lost in reading") {
    for (const std::string name : {"healthy", "mismatch", "missing"}) {
        const std::string text =
            read_file(SOURCE_DIR "/tests/saved/format-1/" + name + "/evidence.json").value_or("");
        const auto changes = nlohmann::json::diff(nlohmann::json::parse(text),
                                                  nlohmann::json::parse(to_saved(from_saved(text))));
        for (const auto& change : changes) {
            CAPTURE(name, change.dump());
            CHECK((change["op"] == "add" || change["path"] == "/format"));
        }
        CHECK(from_saved(text).tasks.size() == 4);
    }
}

TEST_CASE("frames that threads share are saved once, and are shared again when read") {
    const ThreadStack thread{.frames = {{.function = "all_reduce"}}};
    const Task task{.processes = {{.stacks = Stacks{.threads = {thread, thread}}}}};
    const std::string text = to_saved({.tasks = {task}});
    CHECK(text.find("all_reduce") == text.rfind("all_reduce"));
    auto threads = from_saved(text).tasks.at(0).processes.at(0).stacks.value_or(Stacks{}).threads;
    CHECK(threads.at(0).frames.identity() == threads.at(1).frames.identity());
    threads[0].frames.edit().clear();
    CHECK(threads[1] == thread);
}

TEST_CASE("bytes of a log that are not UTF-8 do not keep a step from being saved") {
    const Evidence evidence{.tasks = {{.events = {{.quote = {.text = "bad \xff byte"}}}}}};
    CHECK(from_saved(to_saved(evidence)).tasks.at(0).events.at(0).quote.text == "bad \uFFFD byte");
}

TEST_CASE("a saved step survives an editor's byte order mark and line ends") {
    const Evidence evidence{.step = "7.0", .tasks = {{.id = 0}, {.id = 1}}};
    std::string edited = "\xef\xbb\xbf";
    for (const char letter : to_saved(evidence)) {
        edited += letter == '\n' ? "\r\n" : std::string(1, letter);
    }
    CHECK((from_saved(edited) == evidence));
}

TEST_CASE("what is not a saved step is refused with the reason") {
    const std::pair<std::string, std::string> cases[] = {
        {"", "unexpected end"},
        {"[1, 2]", "not a saved step"},
        {R"({"schema": 1, "verdict": {}})", "not a saved step"},
        {R"({"format": 2, "tasks": []})", "upgrade nccl-diag"},
        {R"({"format": 1, "tasks": 3})", "must be an array"},
        {R"({"format": 1, "tasks": [{"id": "seven"}]})", "\"id\" must be a number"},
        {R"({"format": 1, "tasks": [{"contact": "asleep"}]})", "unknown value \"asleep\""},
        {R"({"format": 1, "tasks": [{"processes": [{"stacks": {"threads": [{"frames": 0}]}}]}]})",
         "no list of frames"},
        {std::string(100'000, '['), "nested more than"},
    };
    for (const auto& [text, reason] : cases) {
        const std::string refusal = refusal_of_saved(text);
        CAPTURE(text.substr(0, 80), refusal);
        CHECK(contains(refusal, reason));
    }
}

TEST_CASE("a saved step that was cut off anywhere is refused") {
    const std::string whole = to_saved({.step = "7.0", .tasks = {{.id = 0}, {.id = 1, .node = "n2"}}});
    for (std::size_t size = 0; size <= whole.rfind('}'); ++size) {
        REQUIRE(refusal_of_saved(whole.substr(0, size)) != "accepted");
    }
}
