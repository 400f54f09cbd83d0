#include "report/commands/bench.h"

#include "testing.h"

using namespace nccl_diag;
using namespace nccl_diag::bench;

TEST_CASE("sizes and operations are read as people type them") {
    using Sizes = std::vector<std::uint64_t>;
    CHECK(parse_sizes("4096, 1m,1.5 KiB,1GB") == Sizes{4096, 1 << 20, 1536, 1 << 30});
    CHECK(parse_sizes("1K:8K") == Sizes{1024, 4096, 8192});
    for (const char* bad : {"", "0", "-4", "1T", "1M,", "nan", "1G:1M", "999G", "1e6"})
        CHECK_THROWS_AS(parse_sizes(bad), std::invalid_argument);
    CHECK(parse_collectives("All_Reduce,sendrecv") ==
          std::vector{Collective::all_reduce, Collective::send_receive});
    CHECK_THROWS_AS(parse_collectives("reduce"), std::invalid_argument);
}

TEST_CASE("bus bandwidth has the factors of nccl-tests") {
    std::vector<double> factors;
    for (const Collective collective : parse_collectives("all"))
        factors.push_back(bus_factor(collective, 8));
    CHECK(factors == std::vector{1.75, 0.875, 0.875, 1.0, 0.875, 1.0});
}

TEST_CASE("a run is held against its preset, its links and its baseline") {
    Measurement measured{.ranks = 2,
                         .rows = {{.bytes = 1'000'000'000, .mean = 0.04}},
                         .transports = {"NET/Socket", "P2P"},
                         .link_gigabits = 400};
    const auto causes = [&](const std::string& net, const std::optional<Baseline>& baseline) {
        std::string text;
        for (const Finding& finding : judge(measured, net, baseline, 80))
            text += finding.cause;
        return text;
    };
    CHECK(contains(summary_text(measured, {}), "50% of the links' 400 Gb/s"));
    CHECK(causes("socket", {}).empty());
    CHECK(causes("ib", {}) == "transport-mismatch");
    CHECK(causes("shm", {}) == "transport-mismatch");
    const TempFolder folder;
    const Baseline baseline = read_baseline(folder.write("base.json", result_json(measured, {})));
    measured.rows[0].mean = 0.045;
    CHECK(causes("", baseline).empty());
    measured.rows[0].mean = 0.06;
    CHECK(causes("", baseline) == "below-baseline");
    measured.ranks = 4;
    CHECK(causes("", baseline) == "unknown");
}
