#include <algorithm>

#include "diagnose/diagnose.h"
#include "observation.h"
#include "report/wording.h"
#include "stacks/call_paths.h"
#include "testing.h"
#include "util/strings.h"
#include "util/transform.h"

namespace nccl_diag::model {
namespace {

Frame python(const std::string& file, int line, const std::string& function) {
    return {.function = function, .file = file, .line = line, .python = true};
}

Frame torch(const std::string& file, const std::string& function) {
    return python("/venv/lib/python3.12/site-packages/torch/" + file, 1, function);
}

/// Both sides of a mismatch may well go through one helper.
Frames through_helper(int line) {
    return {python("/src/train.py", line, "<module>"), python("/src/utils.py", 7, "mean"),
            torch("distributed/c10d_logger.py", "wrapper"),
            torch("distributed/distributed_c10d.py", "all_reduce")};
}

std::vector<int> culprits_in(const Verdict& verdict) {
    return transformed(verdict.culprits, [](const Culprit& culprit) { return culprit.rank.value_or(-1); });
}

TEST_CASE("a call's path has the user's innermost lines and what they called") {
    const Frames under_a_trainer{python("/src/train.py", 40, "<module>"), torch("trainer.py", "fit"),
                                 python("/src/train.py", 21, "step"),
                                 torch("distributed/distributed_c10d.py", "barrier")};
    CHECK(call_path(frames_that_matter(under_a_trainer)) == "train.py:21 step > barrier");
    CHECK(call_path(frames_that_matter(through_helper(9))) == "train.py:9 > utils.py:7 mean > all_reduce");
    CHECK(call_path({torch("distributed/distributed_c10d.py", "barrier")}).empty());
}

TEST_CASE("of two sides that share a helper, the odd one's own line is the place") {
    const bool back_in_the_loop = GENERATE(false, true);
    Job job = data_parallel_job(4, 8);
    job.ranks[2].program[6].operation = all_reduce(1);
    Evidence evidence = observe(job, 1);
    for (int rank = 0; rank < 4; ++rank) {
        Process& process = process_of(evidence, job, rank);
        process.call_sites = {{}, through_helper(9)};
        History& history = process.communicators[0].calls.history.emplace(
            process.communicators[0].calls.history.value_or(History{}));
        history.sites.assign(history.recent.size(), 1);
        if (rank != 2) continue;
        process.call_sites.push_back(through_helper(12));
        std::fill(history.sites.begin() + 5,
                  back_in_the_loop ? history.sites.begin() + 6 : history.sites.end(), 2);
    }
    const Verdict verdict = diagnose(evidence).verdict;
    CHECK((culprits_in(verdict) == std::vector{2} && verdict.place == "train.py:12"));
    CHECK(text_of(verdict).next.at(0).starts_with(back_in_the_loop ? "train.py:12 runs only on rank 2"
                                                                   : "Only rank 2 had come to train.py:12"));
}

TEST_CASE("the libraries through which an interpreter calls C are not the user's code") {
    CHECK(call_path({{.function = "ffi_call_unix64", .module = "libffi.so.8"}}).empty());
    CHECK(call_path({{.function = "train", .module = "libmodel.so"}}) == "train");
}

TEST_CASE("the last traceback in a program's output is its exception") {
    const std::string prefix = GENERATE("", "[rank2]: ");
    const std::string line_end = GENERATE("\n", "\r\n");
    const auto error_in = [&](const Strings& lines) {
        return last_traceback(prefix + join(lines, line_end + prefix) + line_end).value_or(ProgramError{});
    };
    const std::string head = "Traceback (most recent call last):";
    const ProgramError error =
        error_in({head, "  File \"a.py\", line 1, in <module>", "KeyError: 3", "",
                  "During handling of the above exception, another exception occurred:", "", head,
                  "  File \"/src/data.py\", line 12, in load", "    check(sample)", "    ^^^^^",
                  "ValueError: corrupt sample"});
    CHECK((error.text == "ValueError: corrupt sample" && call_path(error.frames) == "data.py:12 load"));
    CHECK(error_in({"Exception ignored in: <function Loader.__del__>", head, "  File \"a.py\", line 1, in f",
                    "OSError"})
              .text.empty());
    CHECK(error_in({head, "  File \"a.py\", line 1, in f"}).text.empty());
}

/// Four ranks that have finished, after sends and receives of the given sizes.
struct Exchanges {
    Job job = data_parallel_job(4, 2);
    Evidence evidence = observe(job, 1);

    void add(int from, int to, const std::vector<std::uint64_t>& sent,
             const std::vector<std::uint64_t>& received) {
        note(traffic(from, to).sends, sent);
        note(traffic(to, from).receives, received);
    }
    Verdict verdict() const { return diagnose(evidence).verdict; }

  private:
    PeerTraffic& traffic(int rank, int peer) {
        std::vector<PeerTraffic>& peers = process_of(evidence, job, rank).communicators[0].peers;
        const auto at = std::ranges::lower_bound(peers, peer, {}, &PeerTraffic::peer);
        return at != peers.end() && at->peer == peer ? *at : *peers.insert(at, {.peer = peer});
    }
    static void note(P2pCounts& counts, const std::vector<std::uint64_t>& sizes) {
        for (const std::uint64_t bytes : sizes) {
            counts.started = counts.launched = counts.called = ++counts.sizes.count;
            counts.sizes.sum += bytes;
            counts.sizes.weighted += counts.sizes.count * bytes;
            counts.recent.push_back({bytes});
        }
    }
};

TEST_CASE_METHOD(Exchanges, "each send's size is compared with its receive's") {
    SECTION("sizes that change together are no fault") {
        add(2, 1, {8, 0, 24}, {8, 0, 24});
        CHECK(verdict().cause == Cause::healthy);
    }
    SECTION("two sizes in the wrong order are one") {
        add(2, 1, {8, 24}, {24, 8});
        CHECK((verdict().cause == Cause::collective_mismatch && culprits_in(verdict()) == std::vector{1, 2}));
    }
    SECTION("the end that leaves an agreed size is named") {
        add(2, 1, {8, 8, 8}, {8, 8, 16});
        CHECK(culprits_in(verdict()) == std::vector{1});
    }
    SECTION("the rank that is in every pair is named") {
        add(0, 3, {8}, {16});
        add(1, 3, {8}, {16});
        CHECK(culprits_in(verdict()) == std::vector{3});
        CHECK(diagnose(evidence).findings.empty());
    }
}

}  // namespace
}  // namespace nccl_diag::model
