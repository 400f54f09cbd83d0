#include <sys/stat.h>

#include <algorithm>

#include "host/facts.h"
#include "settings/site.h"
#include "testing.h"

using namespace nccl_diag;

namespace {

using Ports = std::vector<RdmaPort>;

void write_port(const TempFolder& root, const std::string& device, const char* state, const char* layer) {
    const std::string folder = "sys/class/infiniband/" + device + "/ports/1/";
    root.write(folder + "state", state);
    root.write(folder + "link_layer", layer);
    root.write(folder + "rate", "200 Gb/sec (4X HDR)\n");
}

void write_device(const TempFolder& root, const std::string& driver, const std::string& address) {
    root.write("sys/bus/pci/drivers/" + driver + "/" + address + "/class", "");
    root.write("sys/bus/pci/drivers/" + driver + "/bind", "");
}

}  // namespace

TEST_CASE("a node's adapters and GPUs are read from a root folder") {
    const TempFolder root;
    write_port(root, "mlx5_0", "4: ACTIVE\n", "Ethernet\n");
    root.write("sys/class/infiniband/mlx5_0/ports/1/gids/0", "0000:0000:0000:0000:0000:0000:0000:0000\n");
    root.write("sys/class/infiniband/mlx5_0/ports/1/gids/3", "0000:0000:0000:0000:0000:ffff:0a00:0005\n");
    root.write("sys/class/infiniband/mlx5_0/ports/1/gid_attrs/types/3", "RoCE v2\n");
    write_port(root, "mlx5_1", "1: DOWN\n", "InfiniBand\n");
    write_port(root, "rdmap16s27", "4: ACTIVE\n", "Unknown\n");
    root.write("sys/class/infiniband/rdmap16s27/device/vendor", "0x1d0f\n");
    write_device(root, "efa", "0000:10:1b.0");
    write_device(root, "nvidia", "0000:1b:00.0");

    SECTION("from /sys alone") {
        write_device(root, "nvidia-nvswitch", "0000:05:00.0");
        root.write("sys/module/nvidia_peermem/version", "1\n");
        const HostFacts facts = read_host_facts({}, {root.path(), "", ""});
        CHECK(facts.rdma_ports == Ports{{"mlx5_0", 1, true, LinkLayer::ethernet, 200, {{3, 2, false}}},
                                        {"mlx5_1", 1, false, LinkLayer::infiniband, 200}});
        CHECK(facts.nvidia_gpus == 1);
        CHECK(facts.efa_adapters == 1);
        CHECK(facts.nvlink == true);
        CHECK(facts.gpudirect);
    }
    SECTION("through the vendors' libraries") {
        const HostFacts facts =
            read_host_facts({}, {root.path(), FAKE_VENDOR_LIBRARIES, FAKE_VENDOR_LIBRARIES});
        CHECK(facts.rdma_ports == Ports{{"mlx5_0", 1, true, LinkLayer::ethernet, 200, {{200, 2, false}}},
                                        {"mlx5_1", 1, false, LinkLayer::infiniband, 200, {}, false}});
        CHECK(facts.nvlink == true);
    }
    SECTION("where those are not installed") {
        const HostFacts facts = read_host_facts({}, {root.path(), "libabsent.so", "libabsent.so"});
        CHECK_FALSE(facts.rdma_ports.value_or(Ports{}).at(0).usable);
        CHECK_FALSE(facts.nvlink.has_value());
        CHECK(facts.unanswered.empty());
    }
    SECTION("an adapter that does not answer is given up on") {
        const std::string state = root.path() + "/sys/class/infiniband/mlx5_1/ports/1/state";
        std::filesystem::remove(state);
        REQUIRE(mkfifo(state.c_str(), 0600) == 0);
        const std::fstream silent_writer(state, std::ios::in | std::ios::out);
        const HostFacts facts = read_host_facts({}, {root.path(), "", "", 0.5});
        CHECK_FALSE(facts.rdma_ports.has_value());
        CHECK(std::ranges::count(facts.unanswered, "the RDMA adapters") == 1);
    }
}

TEST_CASE("named files and libraries are looked for") {
    const TempFolder root;
    root.write("opt/topo.xml", "");
    root.write("opt/lib/libnccl-net.so", "");
    const HostFacts facts = read_host_facts(
        {{"/opt/topo.xml", "/no.xml"}, {"/opt", "/no"}, {"libnccl-net.so", "libno.so"}, "/x:/opt/lib"},
        {root.path(), "", ""});
    using Answers = std::map<std::string, bool>;
    CHECK(facts.readable == Answers{{"/opt/topo.xml", true}, {"/no.xml", false}});
    CHECK(facts.writable == Answers{{"/opt", true}, {"/no", false}});
    CHECK(facts.libraries == Answers{{"libnccl-net.so", true}, {"libno.so", false}});
}

TEST_CASE("a site's sections apply to the steps that they fit") {
    const std::string text =
        "env.NCCL_DEBUG=WARN\r\n[partition=a,b feature=ib] # fast\nmax_mode=watch\nenv.NCCL_IB_HCA = "
        "\"=mlx5_0\"\n[account=x]\nenabled=off\n";
    const SiteForStep fitting = parse_site_for(text, {"b", "y", {"h100", "ib"}, true});
    CHECK(fitting.site.problems.empty());
    CHECK(fitting.site.max_mode == Mode::watch);
    CHECK(fitting.variables.at(1).value == "=mlx5_0");
    CHECK(fitting.variables.at(1).line == 4);
    CHECK(parse_site_for(text, {"b", "y", {}, true}).variables.size() == 1);
    CHECK(parse_site_for(text, {"b", "y", {"ib"}, false}).variables.empty());
    CHECK_FALSE(parse_site_for(text, {"c", "x"}).site.enabled);
    CHECK(parse_site_for("env=strict", {.has_gpus = true}).site.defaults.env == EnvCheck::strict);
    CHECK(parse_site_for("env=strict", {}).site.defaults.env == EnvCheck::warn);
    CHECK(parse_site_for("[partition=a]\nmode=watch", {}).may_start_watching);
    CHECK_FALSE(parse_site_for("[partition=a]\nnotice=5", {}).may_start_watching);
    CHECK_FALSE(parse_site_for("enabled=off\n[all]\nenabled=on", {}).site.enabled);
}

TEST_CASE("a site's mistakes are found in every section") {
    const SiteForStep read =
        parse_site_for("[partition=other]\ngrace=soon\n[queue=a]\nenv.A=1\nenv.B C=1\n", {.has_gpus = true});
    REQUIRE(read.site.problems.size() == 3);
    CHECK(read.site.problems[0].starts_with("line 2: "));
    CHECK(read.variables.empty());

    std::string many;
    for (int line = 0; line < 501; ++line)
        many += "env.A=1\n";
    CHECK(contains(parse_site_for(many, {}).site.problems.at(0), "line 501: a file may set 500"));
}
