#include "agent/devices.h"

#include <sys/stat.h>

#include "agent/task_monitor.h"
#include "testing.h"

using namespace nccl_diag;

namespace {

constexpr const char* own_gpu = "0000:1b:00.0";

/// A node with a port for the job and one for storage, at the PCI addresses 0000:10:00.0 and 0000:11:00.0.
struct TwoPortNode {
    TwoPortNode() {
        for (const std::string index : {"0", "1"}) {
            set("mlx5_" + index, "state", "4: ACTIVE\n");
            root.write("sys/class/infiniband_verbs/uverbs" + index + "/ibdev", "mlx5_" + index + "\n");
            std::filesystem::create_symlink("../../0000:1" + index + ":00.0",
                                            root.path() + "/sys/class/infiniband/mlx5_" + index + "/device");
        }
    }

    std::string set(const std::string& adapter, const std::string& file, const std::string& text) const {
        return root.write("sys/class/infiniband/" + adapter + "/ports/1/" + file, text);
    }

    void log(const std::string& text) const {
        std::ofstream(kernel, std::ios::app) << "4,1,5000000,-;" << text << "\n";
    }

    void lose_gpu(const std::string& bus) const {
        log("NVRM: Xid (PCI:0000:" + bus + ":00): 79, pid=1, GPU has fallen off the bus.");
    }

    TempFolder root;
    std::string kernel = root.write("dev/kmsg", "");
};

Process rank_on(const std::string& network, std::vector<std::string> adapters) {
    return {.pid = 5, .log = {.network = network, .gpus = {own_gpu}, .adapters = std::move(adapters)}};
}

std::vector<std::string> faulty_devices(const Devices& devices) {
    std::vector<std::string> names;
    std::ranges::transform(devices.events(), std::back_inserter(names), &FaultEvent::device);
    return names;
}

}  // namespace

TEST_CASE("only faults that arose after the task began are events") {
    const TwoPortNode node;
    node.set("mlx5_1", "state", "1: DOWN\n");
    node.lose_gpu("1b");
    Devices devices(node.root.path());
    devices.note_log(rank_on("IB", {"mlx5_0:1/IB", "mlx5_1:1/IB"}));
    devices.note_gpu_context(5, "b");
    devices.take_gpu_reading(
        {{.address = own_gpu, .uncorrected_errors = 2}, {.address = "b"}, {.address = "not ours"}}, {1});
    devices.check({1});
    CHECK(devices.events().empty());

    node.set("mlx5_0", "state", "1: DOWN\n");
    node.lose_gpu("1b");
    devices.check({9});
    devices.check({10});
    devices.take_gpu_reading({{.address = own_gpu, .uncorrected_errors = 3}, {.lost = true}, {.lost = true}},
                             {11});
    const std::vector<FaultEvent>& events = devices.events();
    REQUIRE(events.size() == 4);
    CHECK((events[0].code == 79 && events[0].at == Moment{5}));
    CHECK((events[1].kind == FaultKind::port_down && events[1].device == "mlx5_0:1"));
    CHECK(contains(events[2].quote.text, "from 2 to 3"));
    CHECK((events[3].kind == FaultKind::gpu_error && events[3].device == "b"));
}

TEST_CASE("only the ports that a job uses have faults and traffic") {
    using Names = std::vector<std::string>;
    const auto [rank, file, used] = GENERATE(std::tuple(rank_on("IB", {"mlx5_0:1/IB"}), "uverbs1", true),
                                             std::tuple(rank_on("IB", {"mlx5_0_dma:1/IB"}), "", true),
                                             std::tuple(rank_on("Libfabric", {}), "uverbs0", true),
                                             std::tuple(rank_on("Socket", {"mlx5_0:1/IB"}), "uverbs0", false),
                                             std::tuple(rank_on("", {}), "", false));
    const TwoPortNode node;
    Devices devices(node.root.path());
    devices.note_open_files(rank, {{3, std::string("/dev/infiniband/") + file}});
    node.set("mlx5_1", "counters/port_rcv_data", "5000000\n");
    CHECK(devices.ports_of(5) == (used ? std::set<std::string>{"mlx5_0:1"} : std::set<std::string>{}));
    CHECK(!devices.port_bytes().contains("mlx5_1:1"));

    for (const std::string index : {"0", "1"}) {
        node.set("mlx5_" + index, "state", "1: DOWN\n");
        node.log("mlx5_core 0000:1" + index + ":00.0 eth0: Link down");
    }
    devices.check({9});
    CHECK(faulty_devices(devices) == (used ? Names{"0000:10:00.0", "mlx5_0:1"} : Names{}));
}

TEST_CASE("an Xid is an event once its GPU is known to be the job's, however many others there are") {
    const TwoPortNode node;
    Devices devices(node.root.path());
    for (int bus = 30; bus < 70; ++bus) {
        node.lose_gpu(std::to_string(bus));
    }
    node.lose_gpu("1b");
    devices.check({9});
    CHECK(devices.events().empty());
    devices.note_log(rank_on("Socket", {}));
    devices.check({10});
    CHECK(faulty_devices(devices) == std::vector<std::string>{own_gpu});
}

TEST_CASE("an Xid is known as soon as the failure that it caused") {
    const TwoPortNode node;
    Devices devices(node.root.path());
    const AgentOptions options{.task_pid = getpid(), .ledger_fd = -1};
    ProcessTree tree(options, {});
    tree.task().process.log.gpus = {own_gpu};
    node.lose_gpu("1b");
    tree.set_task_status(1 << 8, {9});
    follow_devices(tree, devices, {9});
    CHECK(faulty_devices(devices) == std::vector<std::string>{own_gpu});
}

TEST_CASE("drops are counted from the first reading, in one event") {
    const TempFolder root;
    Devices devices(root.path());
    for (const int second : {1, 10, 20}) {
        root.write("proc/net/dev",
                   "eth0: 1 1 0 " + std::to_string(100 + second) + " 0 0 0 0 1 1 0 5 0 0 0 0\n");
        devices.check({static_cast<double>(second)});
    }
    REQUIRE(devices.events().size() == 1);
    CHECK(devices.events()[0].quote.text == "the node's network counters rose: eth0 rx_dropped +19");
}

TEST_CASE("a port whose counters do not answer is asked only once") {
    const TwoPortNode node;
    const std::string counter = node.set("mlx5_0", "counters/port_rcv_data", "5\n");
    Devices devices(node.root.path());
    devices.note_log(rank_on("IB", {"mlx5_0:1/IB"}));
    CHECK(devices.port_bytes()["mlx5_0:1"] == 20);

    std::filesystem::remove(counter);
    REQUIRE(mkfifo(counter.c_str(), 0600) == 0);
    CHECK(devices.port_bytes().empty());
    std::filesystem::remove(counter);
    CHECK(devices.port_bytes().empty());
}
