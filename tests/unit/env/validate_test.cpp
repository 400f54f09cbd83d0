#include <algorithm>
#include <random>

#include "env/spelling.h"
#include "machines.h"

using namespace nccl_diag;
using namespace nccl_diag::env;

namespace {

struct Mistake {
    Values values;
    Strings parts;
};

Job release(int minor, int patch = 0) {
    return {.nccl = Version{2, minor, patch}, .nodes = 2};
}

}  // namespace

TEST_CASE("the catalogue is in order, and its own defaults and newer names are valid") {
    CHECK(std::ranges::is_sorted(catalogue(), {}, &Entry::name));
    for (const Entry& entry : catalogue()) {
        INFO(entry.name);
        if (!entry.instead.empty()) CHECK(find_entry(entry.instead) != nullptr);
        if (entry.default_value.empty() || !entry.instead.empty() || !entry.last.empty()) continue;
        CHECK(told({{std::string(entry.name), std::string(entry.default_value)}}, {.nccl = newest_known})
                  .empty());
    }
}

TEST_CASE("the names and values of NCCL 2.32 are valid there, and not before") {
    const std::vector<Values> settings{
        {{"NCCL_IB_PKEY_VALUE", "0x8001"}}, {{"NCCL_PROGRESS_COUNTERS", "1"}},
        {{"NCCL_DEBUG", "ATTN"}},           {{"NCCL_DEBUG_LEVELS", "attn, warn"}},
        {{"NCCL_IB_GID_INDEX", "AUTO"}},    {{"NCCL_IB_USE_INLINE", "true"}},
        {{"NCCL_DEBUG_SUBSYS", "DIAG"}}};
    for (const Values& values : settings) {
        INFO(values.begin()->first);
        CHECK(told(values, release(32, 7)) == nothing);
        CHECK(told(values, release(30, 7)) != nothing);
    }
    check_told(told({{"NCCL_DEBUG", "ATTN"}}, release(30, 7)), {"export NCCL_DEBUG=WARN"});
    check_told(told({{"NCCL_DEBUG_LEVEL", "INFO"}}, release(32, 7)), {"export NCCL_DEBUG=INFO"});
    check_told(told({{"NCCL_IB_TC", "0x6a"}}, release(32, 7)), {"uses its default", "NCCL_IB_TC=106"});
    CHECK(told({{"NCCL_IB_TC", "0x6a"}}, release(32, 3)) == nothing);
    const Values by_levels{{"NCCL_DEBUG_LEVELS", "INFO"}, {"NCCL_DEBUG_SUBSYS", "NET"}};
    CHECK(validate(environment_from(by_levels), release(32, 7), nullptr).empty());
}

TEST_CASE("a name that the library holds is in order, whatever the catalogue says") {
    const Values values{{"NCCL_IB_TIMEOUT_MS", "9"}, {"NCCL_IB_PKEY_VALUE", "1"}, {"NCCL_NVLS_DISABLE", "1"},
                        {"NCCL_TIMEOUT", "9"},       {"NCCL_DEBUG", "INFO"},      {"NCCL_INSTALL_DIR", "/"}};
    Job job = release(28, 9);
    const Strings unrecognised = unrecognised_names(environment_from(values), job);
    CHECK(unrecognised ==
          Strings{"NCCL_IB_PKEY_VALUE", "NCCL_IB_TIMEOUT_MS", "NCCL_NVLS_DISABLE", "NCCL_TIMEOUT"});
    job.library_names.emplace(unrecognised.begin(), unrecognised.end());
    CHECK(told(values, job) == nothing);

    Job newer = release(99);
    CHECK(told({{"NCCL_IB_TIMEOUT_MS", "9"}}, newer) == nothing);
    newer.library_names.emplace();
    check_told(told({{"NCCL_IB_TIMEOUT_MS", "9"}}, newer), {"the nearest is NCCL_IB_TIMEOUT"});
}

TEST_CASE("each kind of mistake is told with its effect and the line to use") {
    const std::vector<Mistake> mistakes = {
        {{{"NCCL_SHM_DISBALE", "1"}}, {"warning", "export NCCL_SHM_DISABLE=1"}},
        {{{"NCCL_DISABLE_P2P", "1"}}, {"export NCCL_P2P_DISABLE=1"}},
        {{{"nccl_debug", "INFO"}}, {"export NCCL_DEBUG=INFO"}},
        {{{"NCLL_DEBUG", "INFO"}}, {"export NCCL_DEBUG=INFO"}},
        {{{"TORCH_NCCL_DEBUG", "INFO"}}, {"export NCCL_DEBUG=INFO"}},
        {{{"NCCL_HCA", "mlx5"}}, {"export NCCL_IB_HCA=mlx5"}},
        {{{"NCCL_NVLS_DISABLE", "1"}}, {"export NCCL_NVLS_ENABLE=0"}},
        {{{"NCCL_PXN_ENABLE", "false"}}, {"export NCCL_PXN_DISABLE=1"}},
        {{{"CUDA_VISIBLE_DEVICE", "0"}}, {"export CUDA_VISIBLE_DEVICES=0"}},
        {{{"PYTORCH_NCCL_BLOCKING_WAIT", "1"}}, {"export TORCH_NCCL_BLOCKING_WAIT=1"}},
        {{{"NCCL_GO_FASTER", "1"}}, {"warning", "unset NCCL_GO_FASTER"}},
        {{{"NCCL_TOPO_PATH", "/t.xml"}}, {"warning"}},
        {{{"NCCL_SOCKET_FORCE", "1"}}, {"NCCL_NET=Socket"}},
        {{{"NCCL_TREE_THRESHOLD", "0"}}, {"2.4.8 was the last"}},
        {{{"NCCL_MULTI_RANK_GPU_ENABLE", "1"}}, {"2.30.3 was the first"}},
        {{{"NCCL_BLOCKING_WAIT", "1"}}, {"export TORCH_NCCL_BLOCKING_WAIT=1"}},
        {{{"NCCL_SHM_DISABLE", "yes"}}, {"reads it as 0", "export NCCL_SHM_DISABLE=1"}},
        {{{"NCCL_BUFFSIZE", "4M"}}, {"reads it as 4 ", "=4194304"}},
        {{{"NCCL_IB_TIMEOUT", "020"}}, {"reads it as 16", "=> export NCCL_IB_TIMEOUT=20"}},
        {{{"NCCL_IB_TC", "99999999999999999999"}}, {"default"}},
        {{{"NCCL_IB_TIMEOUT", "3600"}}, {"exponent", "=> export NCCL_IB_TIMEOUT=22"}},
        {{{"NCCL_IB_TIMEOUT", "5"}}, {"2 ms or less"}},
        {{{"NCCL_IB_HCA", "mlx5_0:1:mlx5_2"}}, {"=> export NCCL_IB_HCA=mlx5_0:1,mlx5_2"}},
        {{{"NCCL_SOCKET_IFNAME", "eth0:eth1"}}, {"=> export NCCL_SOCKET_IFNAME=eth0,eth1"}},
        {{{"NCCL_SOCKET_IFNAME", "localhost"}}, {"name of a device"}},
        {{{"NCCL_IB_SL", "16"}}, {"0 to 15"}},
        {{{"NCCL_NTHREADS", "16"}}, {"uses 512"}},
        {{{"NCCL_NTHREADS", "32"}}, {"uses 64"}},
        {{{"TORCH_NCCL_ENABLE_TIMING", "on"}}, {"PyTorch refuses", "TIMING=1"}},
        {{{"NCCL_DEBUG", "1"}}, {"logs nothing", "NCCL_DEBUG=INFO"}},
        {{{"NCCL_DEBUG_SUBSYS", "ALL,^COLL"}}, {"export NCCL_DEBUG_SUBSYS='^COLL'"}},
        {{{"NCCL_P2P_LEVEL", "nvl"}}, {"ignores it", "=NVL"}},
        {{{"NCCL_SOCKET_FAMILY", "ipv4"}}, {"=> export NCCL_SOCKET_FAMILY=AF_INET\n"}},
        {{{"NCCL_ALGO", "^CollNet"}}, {"error", "'^CollNetDirect,CollNetChain'"}},
        {{{"NCCL_ALGO", "Ring;Tree"}}, {"error", "NCCL_ALGO=Ring,Tree"}},
        {{{"NCCL_ALGO", "Tree"}}, {"warning", "Broadcast", "AllReduce:Tree"}},
        {{{"NCCL_PROTO", "^LL,LL128,Simple"}}, {"error", "leaves nothing"}},
        {{{"NCCL_SOCKET_IFNAME", ""}}, {"as unset"}},
        {{{"NCCL_SOCKET_IFNAME", "^docker,^lo"}}, {"warning", "='^docker,lo'"}},
        {{{"NCCL_SOCKET_IFNAME", "^docker0"}}, {"takes lo", "='^docker0,lo'"}},
        {{{"NCCL_SOCKET_IFNAME", "eth*"}}, {"error", "IFNAME=eth\n"}},
        {{{"NCCL_SOCKET_IFNAME", "\u201ceth0\u201d"}}, {"error", "IFNAME=eth0\n"}},
        {{{"NCCL_SOCKET_IFNAME", "eth0, eth1"}}, {"warning", "IFNAME=eth0,eth1"}},
        {{{"NCCL_SOCKET_IFNAME", "10.0.0.1"}}, {"error"}},
        {{{"NCCL_SOCKET_IFNAME", "virbr0"}}, {"error", "cannot reach"}},
        {{{"NCCL_SOCKET_IFNAME", "mlx5_3"}}, {"belongs in NCCL_IB_HCA"}},
        {{{"NCCL_IB_HCA", "eth1"}}, {"belongs in NCCL_SOCKET_IFNAME"}},
        {{{"NCCL_IB_HCA", "=^mlx5_3"}}, {"='^=mlx5_3'"}},
        {{{"NCCL_COMM_ID", "localhost:2000"}}, {"error"}},
        {{{"NCCL_COMM_ID", "[fd00::1:2000"}}, {"error"}},
        {{{"NCCL_COMM_ID", ""}}, {"error", "unset NCCL_COMM_ID"}},
        {{{"NCCL_SOCKET_IFNAME", "eth0@if12"}}, {"error", "IFNAME=eth0\n"}},
        {{{"NCCL_SOCKET_IFNAME", "<interface>"}}, {"error"}},
        {{{"NCCL_SOCKET_IFNAME", "!lo"}}, {"error", "IFNAME='^lo'"}},
        {{{"NCCL_SOCKET_IFNAME", "^=lo,docker"}}, {"names are whole", "IFNAME='^lo,docker'"}},
        {{{"NCCL_SOCKET_IFNAME", "auto"}}, {"warning", "unset NCCL_SOCKET_IFNAME"}},
        {{{"NCCL_IB_HCA", "=mlx5"}}, {"names are whole", "HCA=mlx5\n"}},
        {{{"NCCL_IB_HCA", "mlx5_1,MLX5_2"}}, {"case matters", "HCA=mlx5_1,mlx5_2"}},
        {{{"NCCL_IB_HCA", "^"}}, {"excludes everything"}},
        {{{"NCCL_IB_ADDR_RANGE", "10.0.0.0"}}, {"ADDRESS/BITS"}},
        {{{"NCCL_IB_ADDR_RANGE", "fd00::/8"}}, {"export NCCL_IB_ADDR_FAMILY=AF_INET6"}},
        {{{"NCCL_NET_MERGE_LEVEL", "port"}}, {"=> export NCCL_NET_MERGE_LEVEL=PORT"}},
        {{{"NCCL_ALGO", "NVLS"}}, {"leaves nothing"}},
        {{{"TORCH_NCCL_BLOCKING_WAIT", ""}}, {"refuses an empty"}},
        {{{"GLOO_SOCKET_IFNAME", "mlx5_0"}}, {"RDMA device"}},
        {{{"NCCL_NET", "Sokcet"}}, {"warning", "NCCL_NET=Socket"}},
        {{{"NCCL_NET", "IB,Socket"}}, {"warning", "one network"}},
        {{{"NCCL_NET", "tcp"}}, {"error", "NCCL_NET=Socket"}},
        {{{"NCCL_NET", "IB"}, {"NCCL_IB_DISABLE", "1"}}, {"error", "unset NCCL_IB_DISABLE"}},
        {{{"NCCL_MIN_NCHANNELS", "8"}, {"NCCL_MAX_NCHANNELS", "4"}}, {"export NCCL_MIN_NCHANNELS=4"}},
        {{{"NCCL_SOCKET_NTHREADS", "8"}, {"NCCL_NSOCKS_PERTHREAD", "16"}}, {"PERTHREAD=8"}},
        {{{"CUDA_LAUNCH_BLOCKING", "1"}}, {"debugging switch"}},
        {{{"CUDA_VISIBLE_DEVICES", "0,1,0"}}, {"twice"}},
        {{{"NCCL_DEBUG", "INFO"}, {"NCCL_DEBUG_FILE", "/logs/nccl"}}, {"/logs/nccl.%h.%p"}},
        {{{"GLOO_SOCKET_IFNAME", "^lo"}}, {"exact names"}}};
    for (const auto& [values, parts] : mistakes) {
        INFO(values.begin()->first);
        check_told(told(values), parts);
    }
}

TEST_CASE("right settings raise no warning") {
    CHECK(told({{"NCCL_SOCKET_IFNAME", "^=lo,docker0"},
                {"NCCL_IB_HCA", "^=mlx5_3:1"},
                {"NCCL_DEBUG", "info"},
                {"NCCL_BUFFSIZE", "0x400000"},
                {"NCCL_ALGO", "ring,tree;allreduce:^tree"},
                {"NCCL_NET_GDR_LEVEL", "5"},
                {"NCCL_VERSION", "2.28.9-1"},
                {"NCCL_INSTALL_DIR", "/opt/nccl"},
                {"OFI_NCCL_ROOT", "/opt/ofi"},
                {"NCCL_DIAG_RANK", "0"},
                {"NCCL_FASTRAK_NUM_FLOWS", "2"},
                {"TORCH_NCCL_HIGH_PRIORITY", "true"},
                {"UCX_SHM_DEVICES", "x"},
                {"NCORES", "4"},
                {"HCCL_DEBUG", "x"}}) == nothing);
    CHECK(told({{"NCCL_SOCKET_IFNAME", "lo"}, {"NCCL_P2P_DISABLE", "1"}}, one_node) == nothing);
    CHECK(told({{"NCCL_NET", "Acme"}, {"NCCL_ACME_LANES", "4"}}) == nothing);
    CHECK(told({{"NCCL_DEBUG", "INFO"}, {"NCCL_DEBUG_FILE", "/proc/self/fd/3"}}) == nothing);
    CHECK(told({{"NCCL_BRAND_NEW_THING", "4"}}, release(40)) == nothing);
}

TEST_CASE("a value is read as the release in use reads it") {
    const Values old_word{{"NCCL_ALGO", "^CollNet"}};
    CHECK(told(old_word, release(13, 4)) == nothing);
    check_told(told(old_word, release(21)), {"warning", "skips it"});
    check_told(told(old_word, {}), {"warning", "fails init from"});
    CHECK(told({{"NCCL_ALGO", "BrandNew"}}, release(40)).starts_with("warning"));
    check_told(told({{"NCCL_DEBUG_SUBSYS", "INFO"}}), {"not even warnings"});
    check_told(told({{"NCCL_DEBUG_SUBSYS", "INIT,INFO"}}, release(30, 7)),
               {"discards the whole", "SUBSYS=INIT\n"});
    check_told(told({{"NCCL_SET_THREAD_NAME", "true"}}), {"reads it as 0"});
    CHECK(told({{"NCCL_SET_THREAD_NAME", "true"}}, release(30, 7)) == nothing);
}

TEST_CASE("config files are read as NCCL reads them") {
    Environment environment =
        environment_from(Values{{"NCCL_DEBUG", "WARN"}, {"NCCL_CONF_FILE", "/my.conf"}});
    CHECK(config_paths(environment, {2, 22}, {"/home/a"}, false) ==
          Strings{"/home/a/.nccl.conf", "/etc/nccl.conf"});
    CHECK(config_paths(environment, {2, 23}, {"/home/a"}, false) == Strings{"/my.conf", "/etc/nccl.conf"});
    const auto findings =
        apply_config(environment, "c",
                     "#NCCL_NET=x\nNCCL_DEBUG=INFO\nexport "
                     "NCCL_IB_SL=1\nNCCL_IB_TC=1\nNCCL_IB_TC=2\nNCCL_SOCKET_IFNAME=eth0\r\n");
    check_told(told(findings), {"=> NCCL_IB_SL=1", "first definition, at c:4"});
    CHECK(value_of(environment, "NCCL_DEBUG") == "WARN");
    CHECK(value_of(environment, "NCCL_IB_TC") == "1");
    CHECK_FALSE(environment.contains("NCCL_IB_SL"));
    check_told(told(validate(environment, two_nodes, nullptr)),
               {"error", "eth0\\r", "=> NCCL_SOCKET_IFNAME=eth0\n"});
}

TEST_CASE("a config file that is written like a script, or saved in another way, is told") {
    const auto told_of_file = [](std::string_view text) {
        Environment environment;
        const std::string lines = told(apply_config(environment, "c", text));
        return lines + told(validate(environment, two_nodes, nullptr));
    };
    CHECK(told_of_file("NCCL_IB_TIMEOUT=22 # for a large fabric\n\nsome words\n  # NCCL_NET IB\n") ==
          nothing);
    check_told(told_of_file("NCCL_NET=IB # fast"), {"comment is part", "=> NCCL_NET=IB\n"});
    check_told(told_of_file("NCCL_DEBUG: INFO"), {"has no =", "=> NCCL_DEBUG=INFO\n"});
    check_told(told_of_file("NCCL_TOPO_FILE=$HOME/t.xml"), {"$ stays"});
    check_told(told_of_file("# ours\rNCCL_DEBUG=INFO\r"), {"carriage returns"});
    check_told(told_of_file({"N\0C\0", 4}), {"UTF-16"});
}

TEST_CASE("settings are checked against the node") {
    HostFacts host = infiniband_node();
    const auto on_host = [&](const Values& values) { return told(values, two_nodes, &host); };
    CHECK(on_host({}) == nothing);
    check_told(on_host({{"NCCL_SOCKET_IFNAME", "ens1"}}), {"error", "this node has eth0", "'=eth0'"});
    check_told(told({{"NCCL_SOCKET_IFNAME", "ens1"}}, {.elsewhere = true}, &host), {"warning"});
    check_told(on_host({{"NCCL_SOCKET_IFNAME", "eth0,lo"}}), {"error", "will take lo"});
    check_told(on_host({{"NCCL_IB_HCA", "mlx5_1"}}), {"also selects mlx5_10", "'=mlx5_1'"});
    check_told(on_host({{"NCCL_IB_HCA", "=mlx5_1,mlx5_2"}}), {"mlx5_2 is down"});
    check_told(on_host({{"NCCL_IB_HCA", "mlx4"}}), {"warning", "falls back to TCP"});
    check_told(on_host({{"NCCL_IB_HCA", "mlx4"}, {"NCCL_NET", "IB"}}), {"error"});
    check_told(on_host({{"NCCL_IB_DISABLE", "1"}}), {"over TCP"});
    check_told(on_host({{"GLOO_SOCKET_IFNAME", "eth"}}), {"no such interface"});
    check_told(told({}, {.tasks_per_node = 9}, &host), {"9 tasks", "8 GPUs"});

    SECTION("RoCE") {
        host.rdma_ports = {{roce_port()}};
        CHECK(on_host({{"NCCL_IB_GID_INDEX", "3"}}) == nothing);
        check_told(on_host({{"NCCL_IB_GID_INDEX", "7"}}), {"no GID at index 7"});
        check_told(told({}, release(18), &host), {"link-local", "NCCL_IB_GID_INDEX=3"});
    }
    SECTION("limits, modules and silent devices") {
        host.locked_memory_limit = 64 << 10;
        host.shared_memory_free = 64 << 20;
        host.gpudirect = false;
        host.unanswered = {"the GPU driver"};
        check_told(on_host({}), {"64 KiB", "64 MiB", "nvidia_peermem", "no answer came from the GPU driver"});
    }
    SECTION("another library on another network") {
        host.interfaces.push_back({"ib0", "10.1.0.5", 16});
        check_told(on_host({{"OMPI_MCA_btl_tcp_if_include", "eth0"}}),
                   {"Open MPI will use another network", "=ib0"});
    }
    SECTION("a name that is another's prefix") {
        host.interfaces.insert(host.interfaces.begin(), {"eth0.7", "10.7.0.5", 24});
        check_told(on_host({{"NCCL_SOCKET_IFNAME", "eth0"}}), {"will take eth0.7", "'=eth0'"});
    }
    SECTION("an interface with no carrier, which NCCL passes over from 2.28") {
        host.interfaces.insert(host.interfaces.begin(), {"br-1f", "172.18.0.1", 16, true, true});
        host.interfaces.push_back({"eth1", "10.2.0.5", 16, false, true});
        CHECK(told({}, release(28), &host) == nothing);
        check_told(told({}, release(27), &host), {"error", "will take br-1f"});
        check_told(told({{"NCCL_SOCKET_IFNAME", "eth1"}}, release(28), &host), {"this node has eth0 =>"});
    }
    SECTION("named files and plugins") {
        const Values values{{"NCCL_NET", "Acme"}, {"NCCL_NET_PLUGIN", "acme"}, {"NCCL_TOPO_FILE", "/t.xml"}};
        const auto questions = questions_for(environment_from(values));
        CHECK(questions.files == Strings{"/t.xml"});
        CHECK(questions.libraries == Strings{"acme", "libnccl-net-acme.so"});
        host.readable["/t.xml"] = host.libraries["libnccl-net-acme.so"] = false;
        check_told(on_host(values), {"cannot be read", "only a plugin can provide"});
        host.readable["/t.xml"] = host.libraries["libnccl-net-acme.so"] = true;
        CHECK(on_host(values) == nothing);
    }
}

TEST_CASE("any value of any variable gives findings that are safe to print") {
    const Strings pieces{"^", "=", ",",          ";",    ":",  " ",      "\x1b", "\xff", "'",  "[",
                         "-", "0", "9999999999", "Ring", "lo", "mlx5_1", "e",    "%",    "{}", "#"};
    std::mt19937 random(4);
    const HostFacts host = infiniband_node();
    std::string all;
    for (int round = 0; round < 60; ++round) {
        Values values;
        for (const Entry& entry : catalogue()) {
            for (auto count = random() % 4; count > 0; --count)
                values[std::string(entry.name)] += pieces[random() % pieces.size()];
        }
        all += told(values, release(20 + round % 12, 7), round % 2 == 0 ? &host : nullptr);
    }
    CHECK(std::ranges::all_of(
        all, [](char letter) { return letter == '\n' || (letter >= ' ' && letter <= '~'); }));
}
