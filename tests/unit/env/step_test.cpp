#include <random>

#include "env/compare.h"
#include "env/job_script.h"
#include "env/plan.h"
#include "env/spelling.h"
#include "machines.h"

using namespace nccl_diag;
using namespace nccl_diag::env;

namespace {

Values values_in(const Environment& environment) {
    Values values;
    for (const auto& [name, variable] : environment)
        values[name] = variable.computed ? "?" : variable.value;
    return values;
}

Values planned(const Wishes& wishes, const Job& job, const HostFacts& host, const Values& user = {}) {
    return values_in(make_plan(environment_from(user), wishes, job, &host).additions);
}

JobScript script_of(std::string_view text) {
    return read_job_script(text, "job.sh", {});
}

Values launched(std::string_view text) {
    return values_in(script_of(text).launches.back().environment);
}

struct FourRanks {
    std::array<Values, 4> environments;
    std::array<LogFacts, 4> logs;
    std::array<std::vector<Interface>, 4> interfaces;

    Findings compared() const {
        std::vector<RankSetup> ranks(4);
        for (int rank = 0; rank < 4; ++rank)
            ranks[rank] = {rank, "n" + std::to_string(rank), &environments.at(rank), &logs.at(rank),
                           &interfaces.at(rank)};
        return compare_ranks(ranks);
    }
};

}  // namespace

TEST_CASE("presets pick a transport that the node has") {
    HostFacts host = infiniband_node();
    CHECK(planned({}, two_nodes, host).empty());
    CHECK(planned({"auto"}, two_nodes, host).empty());
    CHECK(planned({"ib"}, two_nodes, host) == Values{{"NCCL_NET", "IB"}});
    CHECK(planned({"socket"}, one_node, host) == Values{{"NCCL_NET", "Socket"},
                                                        {"NCCL_NVLS_ENABLE", "0"},
                                                        {"NCCL_P2P_DISABLE", "1"},
                                                        {"NCCL_SHM_DISABLE", "1"}});
    for (const char* local : {"nvlink", "pcie", "shm"})
        CHECK(make_plan({}, {local}, two_nodes, &host).refused);

    host.rdma_ports = {{roce_port()}};
    host.nvlink = false;
    CHECK(make_plan({}, {"ib"}, two_nodes, &host).refused);
    CHECK(make_plan({}, {"nvlink"}, one_node, &host).refused);
    CHECK(planned({"ethernet"}, two_nodes, host) == Values{{"NCCL_NET", "IB"}});
    CHECK(planned({"", "aggressive"}, one_node, host).empty());
}

TEST_CASE("net=auto steers NCCL from a container's bridge and from mixing link layers") {
    HostFacts host = infiniband_node();
    host.interfaces.insert(host.interfaces.begin(), {"br-1f", "172.18.0.1", 16, true});
    host.rdma_ports = {{roce_port(), {"mlx5_0", 1, true, LinkLayer::infiniband, 200}}};
    CHECK(planned({"auto"}, two_nodes, host) ==
          Values{{"NCCL_IB_HCA", "=mlx5_0:1"}, {"NCCL_SOCKET_IFNAME", "=eth0"}});
    CHECK(planned({"auto"}, one_node, host).empty());
}

TEST_CASE("no preset raises a warning of its own") {
    const HostFacts host = infiniband_node();
    const char* net = GENERATE("auto", "ib", "ethernet", "socket", "nvlink", "pcie", "shm");
    const char* tune = GENERATE("", "conservative", "balanced", "aggressive");
    const Plan plan = make_plan({}, {net, tune}, one_node, &host);
    CHECK(told(plan.findings) + told(validate(plan.additions, one_node, &host)) == nothing);
}

TEST_CASE("the user's settings are never overridden, and every other has its source") {
    const HostFacts host = infiniband_node();
    const Wishes wishes{"ib",
                        "",
                        {{"NCCL_IB_TC", {"it's $(x)", Source::site}},
                         {"NCCL_IB_SL", {"1", Source::site}},
                         {"NCCL_IB_DISABLE", {"1", Source::site}}}};
    const Plan plan = make_plan(environment_from(Values{{"NCCL_IB_SL", "2"}}), wishes, two_nodes, &host);
    CHECK(export_lines(plan) == "export NCCL_IB_TC='it'\\''s $(x)'\nexport NCCL_NET=IB\n");
    CHECK(plan.additions.at("NCCL_NET").source == Source::preset);
    CHECK(plan.additions.at("NCCL_NET").reason.starts_with("net=ib: "));

    const Plan opposed =
        make_plan(environment_from(Values{{"NCCL_IB_DISABLE", "1"}}), {"ib"}, two_nodes, &host);
    CHECK(opposed.additions.empty());
    check_told(told(opposed.findings), {"warning: net=ib is not applied"});
}

TEST_CASE("ranks are compared by what NCCL makes of their settings") {
    FourRanks job;
    job.environments[0] = {{"NCCL_PROTO", "ll,simple"}, {"NCCL_IB_DISABLE", "0"}, {"NCCL_DEBUG", "INFO"}};
    for (int rank : {1, 2, 3})
        job.environments.at(rank) = {{"NCCL_PROTO", "^LL128"}};
    CHECK(told(job.compared()) == nothing);

    SECTION("the minority is named") {
        job.environments[2]["NCCL_BUFFSIZE"] = "1048576";
        CHECK(job.compared().at(0).ranks == std::vector{2});
        check_told(told(job.compared()), {"1048576 on rank 2 (n2)", "unset NCCL_BUFFSIZE"});
    }
    SECTION("in a tie, both sides are") {
        job.environments[2]["NCCL_NET"] = job.environments[3]["NCCL_NET"] = "IB";
        CHECK(job.compared().at(0).ranks == std::vector{0, 1, 2, 3});
    }
    SECTION("a rank of which nothing is known is on no side") {
        job.logs[0].version = job.logs[1].version = "2.28.9+cuda13.0";
        job.logs[3].version = "2.27.5+cuda13.0";
        const Finding finding = job.compared().at(0);
        CHECK(finding.is(Cause::version_mismatch));
        CHECK(finding.ranks == std::vector{3});
    }
    SECTION("addresses") {
        for (int rank = 0; rank < 4; ++rank) {
            job.logs.at(rank).address = "10.0.0." + std::to_string(rank + 1);
            job.interfaces.at(rank) = {{"eth0", job.logs.at(rank).address, 24}};
        }
        job.logs[1].address = "192.168.0.9";
        job.interfaces[1].push_back({"eth1", "192.168.0.9", 24});
        check_told(told(job.compared()), {"warning", "192.168.0.0/24 on rank 1", "'=eth0'"});
        job.interfaces[1].back().host_local = true;
        check_told(told(job.compared()), {"error: rank 1 (n1) chose"});
        job.logs[0].stage = InitStage::complete;
        CHECK(told(job.compared()) == nothing);
    }
}

TEST_CASE("a slower path than the node offers is told, unless it was asked for") {
    const auto slow = [](const Strings& links, const Values& values = {}) {
        return told(find_slow_paths({.links = links}, environment_from(values), infiniband_node()));
    };
    CHECK(slow({"P2P", "NET/IB/GDRDMA"}) == nothing);
    check_told(slow({"SHM", "NET/IB"}), {"GPUDirect", "NVLink"});
    check_told(slow({"NET/Socket"}), {"over TCP", "mlx5_1:1"});
    CHECK(slow({"NET/Socket"}, {{"NCCL_NET", "Socket"}}) == nothing);
}

TEST_CASE("a job script's assignments are followed") {
    CHECK(launched("IF=eth0\nexport NCCL_SOCKET_IFNAME=\"=$IF\" \\\n NCCL_DEBUG=${LEVEL:-WARN} # "
                   "NCCL_NET=x\nsrun a") == Values{{"NCCL_SOCKET_IFNAME", "=eth0"}, {"NCCL_DEBUG", "WARN"}});
    CHECK(launched("export NCCL_IB_HCA=$(ls | awk '{print \")\"}') NCCL_NET=`x`") ==
          Values{{"NCCL_IB_HCA", "?"}, {"NCCL_NET", "?"}});
    CHECK(launched("cat <<'END' >f\nexport NCCL_NET=it's\nEND\nexport NCCL_ALGO=Ring; unset NCCL_ALGO")
              .empty());
    CHECK(launched("NCCL_IB_SL=1 srun -N 2 --export=ALL,NCCL_IB_TC=2 env NCCL_NET=IB a NCCL_ARG=1 2>&1") ==
          Values{{"NCCL_IB_SL", "1"}, {"NCCL_IB_TC", "2"}, {"NCCL_NET", "IB"}});
    CHECK(launched("mpirun -x NCCL_NET=IB a") == Values{{"NCCL_NET", "IB"}});
    CHECK(launched("srun bash -c 'export NCCL_NET=IB; ./a'") == Values{{"NCCL_NET", "IB"}});
    CHECK(launched("set -a\nNCCL_NET=IB") == Values{{"NCCL_NET", "IB"}});
    CHECK(launched("NCCL_NET=IB\nexport NCCL_NET") == Values{{"NCCL_NET", "IB"}});
    CHECK(launched("if x; then export NCCL_NET=a; else export NCCL_NET=b; fi\nsrun a") ==
          Values{{"NCCL_NET", "?"}});
}

TEST_CASE("a job script's directives and own mistakes are read") {
    Allocation asked = script_of(
                           "#!/bin/sh\n#SBATCH -N4 --gres=gpu:a100:8\n#SBATCH --partition big # "
                           "x\nsrun --nccl-diag=on a\n#SBATCH -N9")
                           .launches.back()
                           .allocation;
    asked.job.script.reset();
    CHECK(asked == Allocation{.job = {.nodes = 4, .gpus_per_node = 8},
                              .partition = "big",
                              .request = "on",
                              .layout = {.by_srun = true}});
    check_told(told(script_of("NCCL_DEBUG=INFO\nsrun a").findings),
               {"not exported", "export NCCL_DEBUG=INFO"});
    check_told(told(script_of("export NCCL_DEBUG = INFO").findings), {"no blank", "export NCCL_DEBUG=INFO"});
    check_told(told(script_of("export $NCCL_DEBUG=INFO").findings),
               {"nothing is set", "export NCCL_DEBUG=INFO"});
    check_told(told(script_of("export NCCL_NET=AWS Libfabric").findings), {"NCCL_NET='AWS Libfabric'"});
    check_told(told(script_of("export NCCL_IB_HCA=mlx5_0, mlx5_1").findings), {"HCA=mlx5_0,mlx5_1"});
    check_told(told(script_of("srun --export=ALL,NCCL_IB_HCA=mlx5_0,mlx5_1 a").findings),
               {"splits at commas"});
    CHECK(told(script_of("export NCCL_IB_SL=1 MODEL\nsrun --export=NCCL_IB_TC=1,PATH,ALL a").findings) ==
          nothing);
    CHECK(told(script_of("#SBATCH -N2\nexport NCCL_IB_SL=1\nmpirun -H a,b train").findings) == nothing);
    CHECK(launched("export APPTAINERENV_NCCL_NET=IB\nsrun apptainer exec a").at("NCCL_NET") == "IB");
    check_told(told(script_of("\nexport NCCL_NET=\u201cIB\"\nsrun a").findings), {"error", "line 2"});
    check_told(told(script_of("export NCCL_NET=IB\r\n").findings), {"error", "dos2unix"});
    CHECK(launched("export NCCL_NET=IB\r\n") == Values{{"NCCL_NET", "IB"}});
    check_told(told(script_of("export\u00a0NCCL_NET=IB").findings), {"no-break space"});
    CHECK(told(script_of("# a\u00a0comment").findings) == nothing);
    CHECK_THROWS_AS(script_of(std::string_view("e\0x\0", 4)), UnreadableScript);
}

TEST_CASE("any text can be read as a script") {
    const Strings pieces{"export ", "NCCL_A",    "=",        "$",        "{",  "}",   "(",    ")",
                         "'",       "\"",        "`",        "\\",       "\n", " ",   "<<",   ";",
                         "srun ",   "-N",        "bash -c ", "#SBATCH ", "~",  "# ",  "set ", "for ",
                         "eval ",   ">",         "|",        "cat ",     "A",  "[@]", ":=",   "shift ",
                         "sbatch ", "torchrun ", "2",        "echo "};
    std::mt19937 random(4);
    std::size_t without_launch = 0;
    for (int round = 0; round < 20000; ++round) {
        std::string text;
        for (auto count = random() % 12; count > 0; --count)
            text += pieces[random() % pieces.size()];
        without_launch += script_of(text).launches.empty() ? 1 : 0;
    }
    CHECK(without_launch == 0);
}
