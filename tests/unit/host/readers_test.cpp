#include <arpa/inet.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>

#include "host/gpus.h"
#include "host/interfaces.h"
#include "host/kernel_messages.h"
#include "host/oom.h"
#include "host/processes.h"
#include "host/rdma_ports.h"
#include "host/running_kernels.h"
#include "host/sockets.h"
#include "started.h"
#include "testing.h"
#include "util/child.h"
#include "util/command.h"
#include "util/files.h"

using namespace nccl_diag;
using namespace std::string_literals;

namespace {

/// A listener on loopback, and a connection to it.
struct Loopback {
    Descriptor listener{socket(AF_INET, SOCK_STREAM, 0)};
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    Descriptor client;

    Loopback() {
        socklen_t size = sizeof address;
        auto* generic = reinterpret_cast<sockaddr*>(&address);
        if (bind(listener.get(), generic, size) != 0 || listen(listener.get(), 8) != 0) return;
        getsockname(listener.get(), generic, &size);
        client = call();
        wait_until(client.get(), POLLOUT, monotonic_seconds() + 20);
    }

    Descriptor call() const {
        Descriptor caller(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0));
        std::ignore = connect(caller.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address);
        return caller;
    }
};

std::uint64_t inode_of(const Descriptor& socket) {
    struct stat found {};
    fstat(socket.get(), &found);
    return found.st_ino;
}

bool comes_to_be(const Descriptor& socket, ConnectionState state) {
    return eventually(
        [&] { return usleep(100'000) == 0 && tcp_sockets()[inode_of(socket)].connection.state == state; });
}

/// What `work` returns in a network namespace of its own, set up by `script`; nothing if that cannot be made.
std::optional<std::string> in_own_network(const std::string& script,
                                          const std::function<std::string()>& work) {
    Child child(60, [&] {
        if (unshare(CLONE_NEWNET) != 0 || !run_command({"sh", "-ec", script}, 20).succeeded()) _exit(1);
        return work();
    });
    child.wait();
    return child.result();
}

TEST_CASE("the names of running kernels are read from cuda-gdb's table") {
    const std::string head = "  Kernel Parent Dev Grid Status   SMs Mask GridDim  BlockDim Invocation \n";
    CHECK(parse_kernel_table(
              head + "*      0      -   0   14 Active 0x00000001 (1,1,1)   (1,1,1) spin_kernel() \n" +
              "       1      -   0   15 Active 0x00000006 (2,1,1) (640,1,1) _Z4waitPi() \n"
              "[Inferior 1 (process 77) detached]\n") == std::vector<std::string>{"spin_kernel", "wait"});
    CHECK(parse_kernel_table("No CUDA kernels.\n").empty());
}

}  // namespace

TEST_CASE("a process is read from /proc") {
    const TempFolder root;
    std::string stat = "9 (a) b (c) Z 4 0 0 0 0 4 0 0 0 0 100 50 20 5 0 0 1 0 700 4096";
    for (int field = 24; field < 52; ++field) {
        stat += " 0";
    }
    root.write("proc/9/stat", stat + " 768\n");
    root.write("proc/9/status", "Name:\tTracerPid: 5\nTracerPid:\t77\nNSpid:\t9\t2\n");
    root.write("proc/9/io", "rchar: 100\nwchar: 20\nread_bytes: 3\nwrite_bytes: 4096\n");
    root.write("proc/9/environ", "RANK=3\0odd\0A=b=c\0"s);
    root.write("proc/9/maps", "7f-8f r-xp 0 08:01 5 /opt/rocm/lib/librccl.so.1.0\n");
    root.write("proc/10/maps", "7f-8f r-xp 0 08:01 5 /opt/lib/libnccl-diag-probe.so\n");
    root.write("proc/9/task/9/children", "10 ");
    root.write("proc/9/task/12/children", "11 ");
    root.write("proc/10/task/10/children", "13 ");

    const ProcessTable table(root.path());
    const ProcessStat found = table.stat(9).value_or(ProcessStat{});
    CHECK(found.name == "a) b (c");
    CHECK((found.dead() && found.exiting));
    CHECK(found.parent == 4);
    CHECK(found.cpu == 1.5);
    CHECK(found.reaped_cpu == 0.25);
    CHECK(WEXITSTATUS(found.wait_status) == 3);
    CHECK(table.tracer(9) == 77);
    CHECK(table.inner_pid(9) == 2);
    CHECK(table.io(9).bytes() == 123);
    CHECK(table.environment(9) == Variables{{"RANK", "3"}, {"A", "b=c"}});
    CHECK(table.has_nccl(9));
    CHECK(!table.has_nccl(10));
    CHECK(table.descendants(9) == std::vector{10, 11, 13});
    CHECK(!table.stat(10));
}

TEST_CASE("a real zombie tells its signal") {
    const Started program({"sh", "-c", "kill -TERM $$"});
    const Descriptor pidfd = open_pidfd(program.pid());
    REQUIRE(wait_until(pidfd.get(), POLLIN, monotonic_seconds() + 20));
    const ProcessStat stat = ProcessTable().thread_stat(program.pid(), program.pid()).value_or(ProcessStat{});
    CHECK(stat.dead());
    CHECK(WTERMSIG(stat.wait_status) == SIGTERM);
}

TEST_CASE("OOM kills are counted as near to the process as they can be") {
    const TempFolder root;
    root.write("proc/vmstat", "pgfault 9\noom_kill 30\n");
    root.write("proc/9/cgroup", "0::/job/step/task\n");
    CHECK(OomCounter(9, root.path()).kills() == 30);
    root.write("sys/fs/cgroup/job/step/memory.events", "oom 9\noom_kill 2\noom_group_kill 8\n");
    CHECK(OomCounter(9, root.path()).kills() == 2);
    root.write("proc/9/cgroup", "4:memory:/old\n0::/\n");
    root.write("sys/fs/cgroup/memory/old/memory.oom_control", "oom_kill_disable 0\noom_kill 1\n");
    CHECK(OomCounter(9, root.path()).kills() == 1);
}

TEST_CASE("verbs ports give their state and traffic") {
    const TempFolder root;
    CHECK(verbs_ports(root.path()).empty());
    root.write("sys/class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE\n");
    root.write("sys/class/infiniband/mlx5_0/ports/1/counters/port_xmit_data", "10\n");
    root.write("sys/class/infiniband/mlx5_0/ports/1/counters/port_rcv_data", "5\n");
    root.write("sys/class/infiniband/mlx5_1/ports/1/state", "1: DOWN\n");
    const auto ports = verbs_ports(root.path());
    REQUIRE(ports.size() == 2);
    CHECK(ports[0].name == "mlx5_0:1");
    CHECK(ports[0].active());
    CHECK(traffic_bytes(ports[0]) == 60);
    CHECK(ports[1].state == "DOWN");
}

TEST_CASE("only the kernel's new messages are taken") {
    const TempFolder root;
    CHECK(KernelMessages(root.path()).take().empty());
    const std::string path = root.write("dev/kmsg", "4,1,1000000,-;old\n");
    KernelMessages messages(root.path());
    std::ofstream(path, std::ios::app) << "4,2,2000000,-;new; and more\n DEVICE=a,b,c;d\n";
    const auto taken = messages.take();
    REQUIRE(taken.size() == 1);
    CHECK(taken[0].text == "new; and more");
    CHECK(taken[0].at.seconds == 2);
}

TEST_CASE("sockets are joined to their process, with the bytes that they moved") {
    const Loopback pair;
    REQUIRE(write_all(pair.client.get(), std::string(5000, 'x')));
    CHECK(eventually([&] { return tcp_sockets()[inode_of(pair.client)].traffic.sent >= 5000; }));
    TcpSockets sockets = tcp_sockets();
    const int port = ntohs(pair.address.sin_port);
    CHECK(sockets[inode_of(pair.listener)].connection ==
          Connection{ConnectionState::listening, "127.0.0.1", port});
    CHECK(sockets[inode_of(pair.client)].connection.peer_port == port);
    CHECK(std::ranges::count(ProcessTable().socket_inodes(getpid()), inode_of(pair.client)) == 1);
}

TEST_CASE("dropped packets trouble a socket, and a full window does not") {
    const std::string hook = GENERATE("input", "output");
    const auto seen = in_own_network("ip link set lo up; nft add table ip test", [&] {
        const Loopback full;
        while (write_all(full.client.get(), std::string(1 << 20, 'x'))) {
        }
        const Loopback cut;
        const std::string rules = "table ip test { chain drops { type filter hook " + hook +
                                  " priority 0; tcp dport " + std::to_string(ntohs(cut.address.sin_port)) +
                                  " drop; }; }";
        run_command({"nft", "-f", "-"}, 20, rules + "\n");
        write_all(cut.client.get(), "x");
        std::string states = comes_to_be(cut.call(), ConnectionState::unanswered) ? "unanswered " : "";
        states += comes_to_be(cut.client, ConnectionState::unacknowledged) ? "unacknowledged " : "";
        return states + (comes_to_be(full.client, ConnectionState::established) ? "established" : "");
    });
    if (!seen) {
        WARN("skipped: needs root, ip and nft");
        return;
    }
    CHECK(*seen == "unanswered unacknowledged established");
}

TEST_CASE("a bridge with no way off the host is local to it") {
    const auto seen = in_own_network(
        "ip link add out type veth peer name port; ip link add box type bridge; ip link set port master box; "
        "ip address add 10.1.0.1/24 dev out; ip address add 172.17.0.1/16 dev box; "
        "for name in lo out box; do ip link set $name up; done",
        [] {
            std::string text;
            for (const Interface& one : network_interfaces()) {
                text += one.name + " " + one.address + "/" + std::to_string(one.prefix_length) +
                        (one.host_local ? " local\n" : "\n");
            }
            return text;
        });
    if (!seen) {
        WARN("skipped: needs root and ip");
        return;
    }
    CHECK(contains(*seen, "lo 127.0.0.1/8 local\n"));
    CHECK(contains(*seen, "out 10.1.0.1/24\n"));
    CHECK(contains(*seen, "box 172.17.0.1/16 local\n"));
}

TEST_CASE("a child gives a whole result or none") {
    Child large(20, [] { return std::string(1 << 20, 'x'); });
    large.wait();
    CHECK(large.result().value_or("").size() == 1 << 20);
    Child failing(20, []() -> std::string { throw std::runtime_error("no"); });
    failing.wait();
    CHECK(!failing.result());
}

TEST_CASE("NVML is read in a child, and may be absent or hang") {
    const auto read = [](const std::string& library, Seconds allowed) {
        const auto child = start_gpu_reading(0.25, allowed, library);
        child->wait();
        return child->result();
    };
    const std::string fake = BUILD_DIR "/tests/unit/host/libfake_nvml.so";
    CHECK(parse_gpu_reading(read("/nonexistent/libnvidia-ml.so.1", 20).value()).empty());

    const std::vector<Gpu> gpus = parse_gpu_reading(read(fake, 20).value_or(""));
    REQUIRE(gpus.size() == 2);
    CHECK(gpus[0].address == "0000:1b:00.0");
    CHECK(gpus[0].pids == std::vector{41, 42});
    CHECK(gpus[0].uncorrected_errors == 3U);
    CHECK((gpus[0].memory_busy && !gpus[0].lost));
    CHECK((gpus[1].lost && !gpus[1].memory_busy));

    CHECK((!gpus[0].idle && !gpus[1].idle));
    for (const char* status : {"0", "3"}) {
        setenv("FAKE_NVML_IDLE", status, 1);
        CHECK(parse_gpu_reading(read(fake, 20).value_or("")).at(0).idle == (status[0] == '0'));
    }
    unsetenv("FAKE_NVML_IDLE");

    setenv("FAKE_NVML_HANGS", "1", 1);
    CHECK(!read(fake, 0.2));
    unsetenv("FAKE_NVML_HANGS");
}
