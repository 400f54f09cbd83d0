#include <fmt/core.h>

#include <csignal>

#include "diagnose/diagnose.h"
#include "diagnose/policy.h"
#include "logs/formats/nccl_log.h"
#include "logs/reader.h"
#include "report/wording.h"
#include "testing.h"

// Gives the same lines of NCCL's to an agent's reader and to the log reader. tests/e2e/test_parity.py does
// the same for the faults that take running ranks.
namespace nccl_diag {
namespace {

constexpr int job_size = 4;
constexpr int failing_rank = 2;

/// Every rank finishes init on a node of its own, and then one gets the warning.
std::vector<std::string> lines_of_rank(int rank, const std::string& warning) {
    const std::string head = fmt::format("n{}:70:70 [0] ", rank + 1);
    const std::string init = fmt::format(
        "NCCL INFO ncclCommInitRank comm 0x55 rank {} nranks {} cudaDev 0 nvmlDev 0 busId 1b000 commId "
        "0x9ca7 - Init ",
        rank, job_size);
    std::vector lines{head + fmt::format("NCCL INFO Bootstrap: Using eth0:10.0.0.{}<0>", rank + 1),
                      head + init + "START", head + init + "COMPLETE"};
    if (rank == failing_rank) lines.push_back(head + "net.cc:9 NCCL WARN " + warning);
    return lines;
}

/// The rank that NCCL failed exits, and srun ends the others.
Evidence as_watched(const std::string& warning) {
    Evidence evidence{.now = {20}, .over = true};
    for (int rank = 0; rank < job_size; ++rank) {
        Process process{.pid = 70, .is_task = true, .nccl_loaded = true};
        Moment now{1};
        for (const std::string& line : lines_of_rank(rank, warning)) {
            absorb_nccl_line(process, parse_nccl_line(line).value_or(NcclLine{}), now = now + 1);
        }
        if (rank == failing_rank) process.communicators.at(0).error = 2;
        process.exit =
            rank == failing_rank ? Exit{.at = {6}, .status = 1} : Exit{.at = {8}, .signal = SIGTERM};
        evidence.tasks.push_back({.id = rank,
                                  .node = fmt::format("n{}", rank + 1),
                                  .contact = Contact::finished,
                                  .terminated_at = Moment{8},
                                  .processes = {process}});
    }
    return evidence;
}

Evidence as_logged(const std::string& warning) {
    std::string log;
    for (const int rank : {0, 1, 3, failing_rank}) {
        for (const std::string& line : lines_of_rank(rank, warning)) {
            log += fmt::format("{}: {}\n", rank, line);
        }
    }
    log += "srun: error: n3: task 2: Exited with exit code 1\nsrun: Terminating StepId=4211.0\n";
    const TempFolder folder;
    LogReader reader({[](const std::string&) {}, [](std::uint64_t) {}});
    reader.read(folder.write("job.log", log));
    return reader.finish();
}

/// "rdma-error 2@n3, without n3". An agent also knows which GPU is a rank's, so devices are left out.
std::string outcome(const Evidence& evidence) {
    const Verdict verdict = diagnose(evidence).verdict;
    std::string text(id_of(verdict.cause));
    for (const Culprit& culprit : verdict.culprits) {
        text += fmt::format(" {}@{}", culprit.rank ? std::to_string(*culprit.rank) : "", culprit.host);
    }
    if (const auto avoided = nodes_to_avoid(evidence, verdict))
        text += avoided->empty() ? ", again" : ", without";
    for (const std::string& node : nodes_to_avoid(evidence, verdict).value_or(std::vector<std::string>())) {
        text += ' ' + node;
    }
    return text;
}

TEST_CASE("a warning of NCCL's gives the same verdict live and from a log") {
    const std::pair<const char*, const char*> cases[] = {
        {"NET/OFI Request 0x7f1c completed with error. RC: 5. Error: 7 (Unresponsive receiver)",
         "rdma-error @n3, without n3"},
        {"NET/OFI Unable to post rx buffer. RC: -22", "rdma-error @n3, without n3"},
        {"NET/OFI Couldn't open a fabric provider. RC: -61", "rdma-error @n3, without n3"},
        {"NET/IB: Got completion from peer 10.0.0.1<4012> with status=12 opcode=0 hca mlx5_3",
         "rdma-error @n1 @n3, without n1 n3"},
        {"NET/IB: Got completion from peer 10.0.0.1<4012> with status=5 opcode=0 hca mlx5_3",
         "rdma-error @n1 @n3, without n1 n3"},
        {"NET/IB: Got completion from peer 10.0.0.1<4012> with status=4 opcode=0 hca mlx5_3",
         "rdma-error @n3, without n3"},
        {"NET/IB : mlx5_0:1 Got non-fatal async event: port error(10)", "rdma-error @n3, without n3"},
        {"NET/IB : mlx5_0:1 async fatal event: local catastrophic error", "rdma-error @n3, without n3"},
        {"Call to ibv_modify_qp failed with 110 Connection timed out, on dev mlx5_0:1",
         "rdma-error @n3, without n3"},
        {"Cuda failure 'uncorrectable ECC error encountered'", "gpu-error 2@n3, without n3"},
        {"nvmlDeviceGetHandleByIndex(0) failed: GPU is lost", "gpu-error 2@n3, without n3"},
        {"Cuda failure 'system not yet initialized'", "gpu-error 2@n3, without n3"},
        {"Cuda failure 'unspecified launch failure'", "gpu-error 2@n3"},
        {"Cuda failure 2 'out of memory'", "gpu-error 2@n3"},
        {"Cuda failure 'an illegal memory access was encountered'", "gpu-error 2@n3"},
        {"failed to open CUDA IPC handle : 217 peer access is not supported", "p2p-stall @n3, again"},
        {"Message truncated : received 1024 bytes instead of 256", "collective-mismatch"},
        {"Bootstrap Root : mismatch in rank count from procs 4 : 5", "init-mismatch"},
        {"Bootstrap Root : rank 1 of 4 ranks has already checked in", "init-mismatch"},
        {"Invalid rank requested : 4/4", "init-mismatch 2@n3"},
        {"Duplicate GPU detected : rank 2 and rank 3 both on CUDA device 1b000", "duplicate-gpu 2@n3 3@n4"},
        {"Error: failed to extend /dev/shm/nccl-x to 9637892 bytes", "shm-exhausted 2@n3, without n3"},
        {"Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory",
         "memlock-limit 2@n3, without n3"},
        {"Cuda failure 'CUDA driver version is insufficient for CUDA runtime version'",
         "version-mismatch 2@n3, without n3"},
        {"Cuda failure 'no kernel image is available for execution on the device'",
         "version-mismatch 2@n3, without n3"},
        {"Mismatched NCCL version detected", "version-mismatch"},
        {"socketFinalizeAccept: wrong type 3 != 4", "transport-mismatch"},
        {"Bootstrap : no socket interface found", "wrong-interface 2@n3, without n3"},
        {"Invalid NCCL_COMM_ID, please use format: <ipv4>:<port>", "bad-env 2@n3"},
        {"Error: network AWS Libfabric not found.", "bad-env 2@n3"},
        {"socketStartConnect: Connect to 169.254.0.1<4012> failed : No route to host", "wrong-interface"}};
    for (const auto& [warning, expected] : cases) {
        INFO(warning);
        CHECK(outcome(as_logged(warning)) == expected);
        CHECK(outcome(as_watched(warning)) == expected);
    }
}

TEST_CASE("both ends of a connection that fails are named, and live also their only ranks") {
    const std::string warning =
        "socketProgressOpt: Call to recv from 10.0.0.1<4012> failed : Connection timed out";
    CHECK(outcome(as_logged(warning)) == "network-unreachable @n1 @n3, without n1 n3");
    CHECK(outcome(as_watched(warning)) == "network-unreachable 0@n1 2@n3, without n1 n3");
}

TEST_CASE("a step that 0.1.0 saved with an EFA error as a plain warning now names its node") {
    Evidence evidence = as_watched("NET/OFI Request 0x7f1c completed with error. RC: 5");
    evidence.tasks.at(failing_rank).processes.at(0).log.events.at(0).kind = FaultKind::warning;
    CHECK(outcome(evidence) == "rdma-error @n3, without n3");
}

TEST_CASE("a warning that a rank survived does not explain its later exit") {
    const std::string warning =
        GENERATE("NET/OFI Unable to register memory", "Message truncated : received 8 bytes instead of 4",
                 "Socket recv failed while polling for opId=0x7f", "socketFinalizeAccept: wrong type 3 != 4");
    Evidence evidence = as_watched(warning);
    Process& process = evidence.tasks.at(failing_rank).processes.at(0);
    process.communicators.at(0).error = 0;
    SECTION("it finished an init afterwards") {
        process.log.events.at(0).at = {0.5};
    }
    SECTION("it issued operations for an hour afterwards") {
        process.log.stages.clear();
        process.log.events.at(0).at = {-3600};
    }
    CHECK(outcome(evidence) == "rank-died 2@n3");
}

TEST_CASE("a flushed completion alone blames no node") {
    Evidence evidence = as_watched(
        "NET/IB: Got completion from peer 10.0.0.4<4012> with status=5 opcode=0 len=0 vendor err 249");
    evidence.tasks.at(failing_rank).processes.at(0).communicators.at(0).error = 0;
    CHECK(outcome(evidence) == "rank-died 2@n3");
}

TEST_CASE("ranks are not said to be on hosts of which no rank is known") {
    const Verdict verdict{.reason = Reason::shm_full, .subject = {.who = {{1, "n2"}, {.host = "n1"}}}};
    CHECK(text_of(verdict).summary == "NCCL found no room in /dev/shm (n2 and n1)");
}

TEST_CASE("every reason and detail has a text that is whole, with or without its values") {
    const Subject full{.who = {{2, "n3"}},
                       .others = {{0, "n1"}},
                       .site = {SiteKind::collective, 7},
                       .name = "a",
                       .value = "b",
                       .count = 3,
                       .total = 4,
                       .quote = {.text = "c"},
                       .summary = Reason::all_inside};
    for (const Subject& subject : {Subject{}, full}) {
        std::vector<std::string> texts;
        for (int reason = 0; reason <= static_cast<int>(Reason::closed_cleanly); ++reason) {
            const VerdictText text = text_of({.reason = static_cast<Reason>(reason), .subject = subject});
            if (subject == full) CHECK_FALSE(text.summary.empty());
            texts.push_back(text.summary);
            texts.insert(texts.end(), text.next.begin(), text.next.end());
        }
        for (int kind = 0; kind <= Detail::try_gpu_probe; ++kind) {
            texts.push_back(text_of({.details = {{static_cast<Detail::Kind>(kind), subject}}}).details.at(0));
        }
        for (const std::string& text : texts) {
            INFO(text);
            CHECK(text.find_first_of("{}<>|") == std::string::npos);
        }
    }
}

}  // namespace
}  // namespace nccl_diag
