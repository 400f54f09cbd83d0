#include "slurm/hostlist.h"

#include <random>
#include <set>

#include "testing.h"

namespace nccl_diag {
namespace {

using Hosts = std::vector<std::string>;

TEST_CASE("A host list expands as in scontrol show hostnames") {
    const std::pair<std::string, Hosts> rows[] = {
        {"n1", {"n1"}},
        {"n[3,1-2],login", {"n3", "n1", "n2", "login"}},
        {"gpu[08-10]", {"gpu08", "gpu09", "gpu10"}},
        {"n[9-10]", {"n9", "n10"}},
        {"r[1-2]n[1-2]", {"r1n1", "r1n2", "r2n1", "r2n2"}},
        {"a b,,a\r\n", {"a", "b", "a"}},
    };
    for (const auto& [text, hosts] : rows) {
        INFO(text);
        CHECK(expand_hostlist(text) == hosts);
    }
}

TEST_CASE("A malformed or enormous host list gives nothing") {
    for (const char* text : {"", "n[1", "n1]", "n[]", "n[2-1]", "n[a]", "n[1,]", "n[1-]", "ok,n[[1]]",
                             "n[0-999999999999]", "a[1-2000]b[1-2000]", "n[99999999999999999999]"}) {
        INFO(text);
        CHECK(expand_hostlist(text).empty());
    }
    CHECK(expand_hostlist(std::string(250, 'n') + "[100000]").empty());
}

TEST_CASE("Hosts compress to ranges") {
    CHECK(compress_hostlist({"n3", "n1", "n2", "n2", "n10", "login"}) == "login,n[1-3,10]");
    CHECK(compress_hostlist({"gpu09", "gpu10"}) == "gpu[09-10]");
    CHECK(compress_hostlist({"n7", "n07"}) == "n[7,07]");
    CHECK(compress_hostlist({}).empty());
}

TEST_CASE("Any hosts survive compressing") {
    std::mt19937 random(2);
    const Hosts stems{"n", "n0", "n00", "r1-n", ""};
    for (int round = 0; round < 300; ++round) {
        std::set<std::string> hosts;
        for (std::size_t count = random() % 60; count > 0; --count) {
            hosts.insert(stems[random() % stems.size()] + std::to_string(random() % 15));
        }
        const Hosts expanded = expand_hostlist(compress_hostlist({hosts.begin(), hosts.end()}));
        REQUIRE(std::multiset(expanded.begin(), expanded.end()) == std::multiset(hosts.begin(), hosts.end()));
    }
}

}  // namespace
}  // namespace nccl_diag
