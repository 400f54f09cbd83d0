#include "health/bisect.h"

#include <random>

#include "testing.h"

using namespace nccl_diag;
using namespace nccl_diag::health;

namespace {

std::string conclusions(const Bisection& found) {
    std::string text;
    for (const Finding& finding : found.findings)
        text += finding.cause + (finding.device.empty() ? "" : " " + finding.device) + ";";
    return text;
}

}  // namespace

TEST_CASE("bisecting names the switch that matters, or says why it cannot") {
    const auto all = switches_to_try("", "ib0", {});
    REQUIRE(all.size() == 12);
    int runs = 0;
    const auto needs_pxn = [&](const Switch* change) {
        ++runs;
        return change != nullptr && change->name == "pxn";
    };
    CHECK(conclusions(bisect(all, 40, needs_pxn)) == "switch-matters pxn;");
    CHECK(runs <= 20);
    runs = 0;
    CHECK(conclusions(bisect(all, 10, needs_pxn)) == "switch-may-matter pxn;unknown;");
    CHECK(runs == 10);
    CHECK(conclusions(bisect(all, 40, [](auto*) { return false; })) == "no-switch-matters;");
    CHECK(conclusions(bisect(all, 40, [](auto*) { return true; })) == "not-reproduced;");
    runs = 0;
    CHECK(conclusions(bisect(all, 40, [&](auto*) { return ++runs > 6; })) == "unknown;");
}

TEST_CASE("a fault that strikes half the time seldom misleads") {
    const auto all = switches_to_try("", "ib0", {});
    std::mt19937 random(1);
    int right = 0, wrong = 0;
    for (int job = 0; job < 200; ++job) {
        const auto passes = [&](const Switch* change) {
            return (change != nullptr && change->name == "ib") || random() % 2 == 0;
        };
        for (const Finding& finding : bisect(all, 80, passes).findings) {
            if (finding.cause == "switch-matters") ++(finding.device == "ib" ? right : wrong);
        }
    }
    CHECK(right >= 150);
    CHECK(wrong <= 6);
}

TEST_CASE("a switch that would change nothing is not tried") {
    const auto left = switches_to_try("IB, interface,algorithm", "",
                                      {{"NCCL_IB_DISABLE", "1"}, {"NCCL_SOCKET_IFNAME", "eth9"}});
    REQUIRE(left.size() == 2);
    CHECK(left[1].setting() == "unset NCCL_SOCKET_IFNAME");
    CHECK_THROWS_AS(switches_to_try("nvlink", "", {}), std::invalid_argument);
}
