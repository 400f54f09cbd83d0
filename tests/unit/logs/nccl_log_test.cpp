#include "logs/formats/nccl_log.h"

#include <random>

#include "events/kernel_log.h"
#include "testing.h"

using namespace nccl_diag;

namespace {

using Strings = std::vector<std::string>;

struct LoggedProcess : Process {
    bool read(const std::string& text) {
        const auto line = parse_nccl_line(text);
        return line && absorb_nccl_line(*this, *line, Moment{5});
    }
    bool info(const std::string& message) { return read("gpu01:10:11 [0] NCCL INFO " + message); }
    bool warn(const std::string& message) { return read("gpu01:10:11 [0] a.cc:1 NCCL WARN " + message); }
};

NcclLine parsed(std::string_view text) {
    const auto line = parse_nccl_line(text);
    REQUIRE(line);
    return line.value_or(NcclLine{});
}

FaultEvent warning(const std::string& message) {
    LoggedProcess process;
    REQUIRE(process.warn(message));
    return process.log.events.at(0);
}

const std::string world =
    "ncclCommInitRank comm 0x5a10 rank 2 nranks 4 cudaDev 0 nvmlDev 0 busId 1b000 "
    "commId 0xba1c2b0601127074 - Init ";

}  // namespace

TEST_CASE("every form of NCCL's prefix is read") {
    const std::string text =
        GENERATE("gpu-01:27:31 [3] NCCL INFO a [1] b", "gpu-01:27:31 [3] init.cc:9 NCCL WARN a [1] b\r\n",
                 "[2026-01-31 16:35:11] gpu-01:27:31 [3] misc/socket.cc:72 (socketWait) NCCL WARN a [1] b",
                 "[1769877311.000123]gpu-01:27:31 [3] NCCL INFO a [1] b",
                 "[1,2]<stdout>:gpu-01:27:31 [3] NCCL INFO a [1] b",
                 "gpu-01:27:31 [3] 1.25 init:7 NCCL TRACE a [1] b");
    const auto line = parsed(text);
    CHECK(line.host == "gpu-01");
    CHECK(line.pid == 27);
    CHECK(line.message == "a [1] b");
    CHECK((line.level == NcclLine::Level::warn) == contains(text, "WARN"));
}

TEST_CASE("lines that only mention NCCL are not NCCL's") {
    CHECK(parsed("h:1:2 NCCL CALL ncclGetUniqueId(0x1)").level == NcclLine::Level::trace);
    for (const char* text : {"", "look for NCCL WARN in the log", "internal error, NCCL version 2.14.3",
                             "NCCL version 2.28.9 compiled with CUDA 13.0", ":1:2 [0] NCCL INFO x"})
        CHECK_FALSE(parse_nccl_line(text));
}

TEST_CASE("versions and interfaces are read in each release's form") {
    LoggedProcess process;
    process.read("NCCL version 2.4.8+cuda10.1");
    CHECK(process.log.version == "2.4.8+cuda10.1");
    process.read("RCCL version : 2.21.5-HEAD:abc");
    CHECK(process.log.version == "2.21.5-HEAD:abc");
    process.info("Bootstrap : Using [0]ib1:10.2.7.1<0> [1]ib4:10.2.7.2<0>");
    CHECK(Strings{process.log.interface, process.log.address} == Strings{"ib1", "10.2.7.1"});
    process.info("Bootstrap: Using veth1:fe80::41%veth1<0>");
    CHECK(Strings{process.log.interface, process.log.address} == Strings{"veth1", "fe80::41"});
    process.info("Bootstrap: Using eth0:1:10.0.0.9<0>");
    CHECK(Strings{process.log.interface, process.log.address} == Strings{"eth0:1", "10.0.0.9"});
}

TEST_CASE("init passes through its stages, and a lazy connection does not undo it") {
    LoggedProcess process;
    process.info("NCCL version 2.28.9+cuda13.0");
    const std::pair<std::string, InitStage> steps[] = {
        {"Bootstrap: Using lo:127.0.0.1<0>", InitStage::interface_chosen},
        {"Using network AWS Libfabric", InitStage::network_chosen},
        {"[Rank 2] " + world + "START", InitStage::rendezvous},
        {"Bootstrap timings total 0.02 (create 0.01)", InitStage::topology},
        {"Channel 00/02 : 0 1 2 3", InitStage::channels},
        {"Channel 00/0 : 2[0] -> 3[1] via P2P/CUMEM/read", InitStage::connecting},
        {world + "COMPLETE", InitStage::complete},
        {"Channel 00/0 : 1[0] -> 2[0] [receive] via NET/IB/0(3)/GDRDMA", InitStage::complete},
        {"Ring 00 : 2[3d000] -> 3[3e000] via direct shared memory", InitStage::complete}};
    for (const auto& [message, stage] : steps) {
        CHECK(process.info(message));
        CHECK(process.log.stage == stage);
    }
    CHECK_FALSE(process.info("Channel 01 : 2[0] -> 3[1] via SHM/direct/direct"));
    CHECK(process.log.network == "AWS Libfabric");
    CHECK(process.log.gpus == Strings{"0000:1b:00.0"});
    CHECK(process.log.links == Strings{"P2P", "NET/IB/GDRDMA", "SHM"});
}

TEST_CASE("before 2.23, Init START means that the rendezvous is over") {
    LoggedProcess process;
    process.info("NCCL version 2.21.5+cuda12.4");
    process.info(world + "START");
    CHECK(process.log.stage == InitStage::topology);
}

TEST_CASE("communicators are followed through the log") {
    LoggedProcess process;
    const auto& all = process.communicators;
    process.info(world + "START");
    REQUIRE(all.size() == 1);
    CHECK(all[0].id == 0xba1c2b0601127074);
    CHECK(all[0].serial >= first_logged_serial);
    CHECK(std::pair(all[0].rank, all[0].size) == std::pair(2, 4));

    SECTION("splits of one color share an id, and the address tells which was destroyed") {
        process.info(world + "COMPLETE");
        LoggedProcess same = process;
        LoggedProcess other = process;
        const std::string split = " nranks 4 cudaDev 0 nvmlDev 0 busId 60 parent 0x5a10 splitCount 1 color ";
        process.info("ncclCommSplit comm 0x77 rank 2" + split + "0 key 2- Init START");
        same.info("ncclCommSplit comm 0x88 rank 1" + split + "0 key 1- Init START");
        other.info("ncclCommSplit comm 0x88 rank 1" + split + "1 key 1- Init START");
        CHECK(all.at(1).id == same.communicators.at(1).id);
        CHECK(all[1].id != other.communicators.at(1).id);
        CHECK(all[1].parent_serial == all[0].serial);
        process.info("comm 0x5a10 rank 2 nranks 4 cudaDev 0 busId 60 - Destroy COMPLETE");
        CHECK(all[0].state == CommunicatorState::destroyed);
        CHECK(all[1].state == CommunicatorState::initialising);
    }
    SECTION("an id that is used again names another communicator") {
        process.info(world + "COMPLETE");
        process.info(world + "START");
        CHECK(all.at(1).id != all[0].id);
    }
    SECTION("an error that unwinds through init fails it") {
        process.info("init.cc:1396 -> 5");
        CHECK(all[0].state == CommunicatorState::failed);
        CHECK(all[0].error == 5);
    }
    SECTION("the wrappers' account replaces the log's") {
        process.communicators.insert(all.begin(), Communicator{.serial = 1, .wrapped = true});
        process.info(world + "COMPLETE");
        CHECK(all == std::vector{Communicator{.serial = 1, .wrapped = true}});
    }
}

TEST_CASE("warnings are sorted by kind") {
    using enum FaultKind;
    const std::pair<const char*, FaultKind> cases[] = {
        {"socketStartConnect: exceeded retries (20000)", connect_failed},
        {"Net : Connect to 10.0.0.1<5> failed : No route to host", connect_failed},
        {"socketPollConnect: connect returned No route to host, exceeded error retry count (35)",
         connect_failed},
        {"[Proxy Service 9] Failed to execute operation Connect from rank 9, retcode 6", warning},
        {"socketProgressOpt: Call to send to 10.0.0.1<4> failed : Connection reset by peer", peer_closed},
        {"Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory", rdma_error},
        {"Call to ibv_open_device failed", warning},
        {"NET/IB : Got completion with error 5, opcode 1, len 0, vendor err 249", link_failed},
        {"NET/IB : mlx5_0:1 Got non-fatal async event: port error(10)", port_down},
        {"NET/IB : mlx5_0:1 Got async error event: client reregistration", warning},
        {"NET/IB : Got async event : local catastrophic error", rdma_error},
        {"Cuda failure 2 'out of memory'", gpu_full},
        {"Cuda failure 'uncorrectable ECC error encountered'", gpu_error},
        {"Cuda failure 'an illegal memory access was encountered'", cuda_failed},
        {"NET/OFI Only EFA provider is supported", warning}};
    for (const auto& [message, kind] : cases) {
        INFO(message);
        CHECK(::warning(message).kind == kind);
    }
}

TEST_CASE("a notice of NCCL 2.32 is NCCL's line, and no event") {
    const std::string text =
        "[2027-01-05 09:10:00] gpu01:10:11 [2] proxy.cc:9 (ncclProxyService) NCCL ATTN Accept failed Broken "
        "pipe";
    const NcclLine line = parsed(text);
    CHECK(line.level == NcclLine::Level::attention);
    CHECK((line.host == "gpu01" && line.message == "Accept failed Broken pipe"));
    CHECK_FALSE(LoggedProcess().read(text));
}

TEST_CASE("communicators whose ends are not logged do not crowd out later ones") {
    LoggedProcess process;
    for (int count = 0; count < 600; ++count) {
        process.info(world + "START");
        process.info(world + "COMPLETE");
    }
    process.info(world + "START");
    CHECK(process.communicators.back().state == CommunicatorState::initialising);
    CHECK(std::ranges::count(process.communicators, CommunicatorState::ready, &Communicator::state) == 0);
}

TEST_CASE("a split of NCCL 2.31 has both an id and a parent") {
    LoggedProcess process;
    process.info(world + "START");
    process.info(
        "ncclCommSplit comm 0x6b20 rank 0 nranks 2 cudaDev 0 nvmlDev 0 busId 1b000 commId 0x77 parent 0x5a10 "
        "childCount 1 color 1 key 2 - Init START");
    const Communicator& split = process.communicators.at(1);
    CHECK((split.origin == Origin::split && split.id == 0x77));
    CHECK(split.parent_serial == process.communicators.at(0).serial);
}

TEST_CASE("a failed completion gives its status, peer and adapter") {
    const std::string status = GENERATE("error 12, opcode 0", "status=12 opcode=0",
                                        "status=IBV_WC_RETRY_EXC_ERR(12) opcode=IBV_WC_SEND(0)");
    const FaultEvent event =
        warning("NET/IB: Got completion from peer 10.0.0.7<4012> with " + status + " hca mlx5_3");
    CHECK(event.kind == FaultKind::link_failed);
    CHECK(event.code == 12);
    CHECK(event.peer == "10.0.0.7");
    CHECK(event.peer_port == 4012);
    CHECK(event.device == "mlx5_3");
    CHECK(warning("NET/IB : mlx5_0:1 async fatal event: x").device == "mlx5_0:1");
}

TEST_CASE("retries are one event, which lasts only if the connection keeps failing") {
    LoggedProcess process;
    const std::string attempt = "socketPollConnect: connect to 10.0.0.7<99> returned Connection refused, ";
    CHECK(process.info(attempt + "retrying (1/34) after sleep for 100 msec"));
    CHECK_FALSE(process.info(attempt + "retrying (2/34) after sleep for 200 msec"));
    CHECK(process.log.events.at(0).kind == FaultKind::connect_retried);
    CHECK(process.log.events[0].repeats == 1);
    const bool gives_up = GENERATE(false, true);
    if (gives_up) CHECK(process.warn(attempt + "exceeded error retry count after 35 attempts"));
    process.info(world + "COMPLETE");
    CHECK(process.log.events.size() == (gives_up ? 1 : 0));
}

TEST_CASE("a flood of damaged lines leaves the evidence small") {
    const Strings lines = {world + "START", "Channel 00/0 : 1[0] -> 2[0] [send] via NET/IB/0/GDRDMA",
                           "Bootstrap: Using lo:127.0.0.1<0>",
                           "Got completion from peer a<1> with status=12"};
    std::mt19937 random(7);
    LoggedProcess process;
    for (int round = 0; round < 5000; ++round) {
        std::string text = lines[random() % lines.size()];
        text[random() % text.size()] = static_cast<char>(random());
        process.info(text.substr(0, random() % (2 * text.size())));
        process.warn(text);
    }
    CHECK(process.log.events.size() <= 32);
    CHECK(process.log.links.size() <= 64);
    CHECK(process.communicators.size() <= 512);
}

TEST_CASE("the kernel's lines count only where they point at hardware or its driver") {
    const auto event = [](std::string_view line) { return parse_kernel_line(line).value_or(FaultEvent{}); };
    const FaultEvent lost =
        event("4,9,12,-;NVRM: Xid (PCI:0000:1B:00): 79, pid=1, GPU has fallen off the bus.\n A=b");
    CHECK(lost.kind == FaultKind::gpu_error);
    CHECK(lost.code == 79);
    CHECK(lost.device == "0000:1b:00.0");
    CHECK(event("[1.5] NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.").device == "0000:3b:00.0");
    CHECK(event("amdgpu 0000:c1:00.0: amdgpu: GPU reset begin!").device == "0000:c1:00.0");
    CHECK(event("mlx5_core 0000:5e:00.1 eth3: Link down").kind == FaultKind::port_down);
    for (const char* line :
         {"NVRM: Xid (PCI:0000:1b:00): 31, pid=9, MMU Fault", "NVRM: Xid (PCI:0000:1b:00): 13, x",
          "NVRM: Xid (PCI:0000:1b:00): 145, RLW_RXPIPE Nonfatal XC0", "NVRM: loading module",
          "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 32"})
        CHECK_FALSE(parse_kernel_line(line));
}

TEST_CASE("versions, adapters and channels are kept for comparing runs") {
    LoggedProcess process;
    process.info("cudaDriverVersion 12040");
    process.info("NET/Plugin: Loaded net plugin AWS Libfabric (v6)");
    process.info(
        "NET/IB : Using [0]={[0] mlx5_2:1/RoCE, [1] mlx5_3:1/RoCE} [1]mlx5_0:1/IB [RO]; OOB e:1.2.3.4<0>");
    process.info("32 coll channels, 32 p2p channels, 2 p2p channels per peer");
    process.info("2 coll channels, 2 p2p channels, 2 p2p channels per peer");
    CHECK(process.log.versions.at("CUDA driver") == "12.4");
    CHECK(process.log.versions.at("net plugin") == "AWS Libfabric (v6)");
    CHECK(process.log.adapters == Strings{"mlx5_2:1/RoCE", "mlx5_3:1/RoCE", "mlx5_0:1/IB"});
    CHECK(process.log.channels == 32);
}

TEST_CASE("the stages of the latest init are timed") {
    Process process;
    double now = 0;
    for (const std::string& message :
         {world + "START", world + "COMPLETE", world + "START", std::string("Bootstrap timings total 0.1")}) {
        absorb_nccl_line(process, parsed("gpu01:10:11 [0] NCCL INFO " + message), Moment{++now});
    }
    CHECK(process.log.stages ==
          std::vector<StageTime>{{InitStage::rendezvous, {3}}, {InitStage::topology, {4}}});
}
