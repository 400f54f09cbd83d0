#include "diagnose/diagnose.h"
#include "diagnose/policy.h"
#include "logs/formats/nccl_log.h"
#include "logs/reader.h"
#include "report/wording.h"
#include "testing.h"

using namespace nccl_diag;

namespace {

std::string warning_line(const std::string& message) {
    return "n1:10:11 [0] alloc.h:9 NCCL WARN " + message;
}

Evidence logged_evidence(const std::string& line) {
    const TempFolder folder;
    LogReader reader({[](const std::string&) {}, [](std::uint64_t) {}});
    reader.read(folder.write("job.log", line + '\n'));
    return reader.finish();
}

/// A step with a rank on each of n1, n2 and so on, which got that warning and exited.
Evidence live_evidence(const std::vector<std::string>& messages) {
    Evidence evidence{.now = {20}};
    evidence.over = true;
    for (const std::string& message : messages) {
        const int id = static_cast<int>(evidence.tasks.size());
        Process process{
            .pid = 10, .is_task = true, .exit = Exit{.at = {6}, .status = 1}, .nccl_loaded = true};
        const std::string text = warning_line(message);
        absorb_nccl_line(process, parse_nccl_line(text).value_or(NcclLine{}), {5});
        evidence.tasks.push_back({.id = id,
                                  .node = "n" + std::to_string(id + 1),
                                  .contact = Contact::live,
                                  .processes = {process}});
    }
    return evidence;
}

bool blames_a_node(const Evidence& evidence) {
    const Verdict verdict = diagnose(evidence).verdict;
    const bool advised =
        !text_of(verdict).next.empty() && (contains(text_of(verdict).next.back(), "--exclude") ||
                                           contains(text_of(verdict).next.back(), "without that node"));
    CHECK(advised == contains(text_of(verdict).summary, "a GPU failed"));
    return advised || !nodes_to_avoid(evidence, verdict).value_or(std::vector<std::string>()).empty();
}

}  // namespace

TEST_CASE("a full GPU has not failed, in any wording") {
    const std::string message = GENERATE(
        "Cuda failure 2 'out of memory'", "HIP failure 'hipErrorOutOfMemory'",
        "Cuda failure 'CUDA_ERROR_OUT_OF_MEMORY'", "HIP failure: 'hipErrorMemoryAllocation'",
        "Failed to CUDA calloc 10485760 bytes", "Failed to CUDA calloc async 608 bytes",
        "Failed to bind NVLink SHARP (NVLS) Multicast memory of size 9 : CUDA error 2 'out of memory'.");
    INFO(message);
    for (const Evidence& evidence : {live_evidence({message}), logged_evidence(warning_line(message))}) {
        CHECK(contains(text_of(diagnose(evidence).verdict).summary, "no free memory"));
        CHECK_FALSE(blames_a_node(evidence));
    }
}

TEST_CASE("an error that the program can cause excludes no node") {
    const std::string error = GENERATE(
        "an illegal memory access was encountered", "unspecified launch failure", "hipErrorLaunchFailure",
        "the launch timed out and was terminated", "CUDA-capable device(s) is/are busy or unavailable",
        "Invalid access of peer GPU memory over nvlink or a hardware error", "hardware stack error");
    INFO(error);
    CHECK_FALSE(blames_a_node(live_evidence({"Cuda failure '" + error + "'"})));
    CHECK_FALSE(blames_a_node(logged_evidence(warning_line("Cuda failure '" + error + "'"))));
    CHECK_FALSE(blames_a_node(logged_evidence("n1: [rank0]: RuntimeError: HIP error: " + error)));
    CHECK_FALSE(blames_a_node(logged_evidence("n1: Memory access fault by GPU node-2 on address 0x7f00.")));
}

TEST_CASE("a GPU that has failed is excluded, and a full one beside it is not") {
    const std::string message = GENERATE("Cuda failure 'uncorrectable ECC error encountered'",
                                         "HIP failure 'hipErrorECCNotCorrectable'",
                                         "nvmlDeviceGetHandleByIndex(0) failed: GPU is lost");
    INFO(message);
    CHECK(blames_a_node(logged_evidence(warning_line(message))));
    const Evidence evidence = live_evidence({"Cuda failure 2 'out of memory'", message});
    CHECK(nodes_to_avoid(evidence, diagnose(evidence).verdict) == std::vector<std::string>{"n2"});
}
