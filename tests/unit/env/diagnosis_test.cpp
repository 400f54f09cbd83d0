#include "diagnose/setup_notices.h"
#include "events/classify.h"
#include "machines.h"
#include "report/text.h"

using namespace nccl_diag;
using env::nothing;

namespace {

using Timings = std::map<std::string, Seconds>;

/// What a step is told whose ranks, one on each node, logged these timings of their init.
std::string told_of_init(const std::vector<Timings>& ranks, bool checked = true) {
    Evidence evidence;
    for (const Timings& timings : ranks) {
        const int rank = static_cast<int>(evidence.tasks.size());
        Process process{.pid = 100 + rank, .is_task = true, .nccl_loaded = true};
        process.log.stage = InitStage::complete;
        process.log.init_seconds = timings;
        evidence.tasks.push_back({.id = rank,
                                  .node = "n" + std::to_string(rank),
                                  .contact = Contact::live,
                                  .processes = {process},
                                  .setup = Setup{.checked = checked}});
    }
    std::string text;
    for (const SetupNotice& notice : setup_notices(evidence))
        text += notice.finding.summary;
    return text;
}

}  // namespace

TEST_CASE("a slow init is put down to the rank that worked, not to those that waited for it") {
    const Timings waiting{{"total", 40}, {"allgathers", 38}, {"topo", 1}};
    const Timings working{{"total", 40}, {"allgathers", 1}, {"topo", 37}};
    CHECK(contains(told_of_init({waiting, working, waiting}), "finding the topology, 37 s for rank 1"));
    CHECK(contains(told_of_init({waiting, waiting}), "the exchange between ranks, 38 s"));
    CHECK(told_of_init({waiting, working}, false) == nothing);
}

TEST_CASE("an init is not slow for a few seconds, nor for a rank that is a little late") {
    const Timings quick{{"total", 3}, {"kernels", 2}};
    CHECK(told_of_init({quick, quick}) == nothing);
    CHECK(told_of_init({{{"total", 30}, {"bootstrap", 28}}, quick}) == nothing);
    CHECK(contains(told_of_init({{{"total", 300}, {"bootstrap", 298}}, quick}), "to which rank 1"));
}

TEST_CASE("NCCL's warnings point to their fault of the set-up") {
    const std::vector<std::pair<std::string, std::optional<Cause>>> warnings{
        {"Multiple Ranks are using the same GPU/Partition.", Cause::duplicate_gpu},
        {"Cuda failure 'CUDA driver version is insufficient for CUDA runtime version'",
         Cause::version_mismatch},
        {"NET/IB : Remote RoCE device is incompatible with the local [0]mlx5_0:1/IB.",
         Cause::transport_mismatch},
        {"Call to posix_fallocate failed : No space left on device", Cause::shm_exhausted},
        {"Call to ibv_create_cq failed with error Cannot allocate memory", Cause::memlock_limit},
        {"NET/IB : No IP interface found.", Cause::wrong_interface},
        {"Error: network Acme not found.", Cause::bad_env},
        {"Error : no algorithm/protocol available", Cause::bad_env},
        {"Call to ibv_reg_mr failed with error Bad address", std::nullopt},
        {"Error while attaching to shared memory segment /dev/shm/nccl-a (size 1)", Cause::nccl_error},
        {"socketProgress: Connection closed by remote peer gpu02<4242>", std::nullopt}};
    for (const auto& [text, cause] : warnings) {
        INFO(text);
        const std::optional<Reason> reason = classify_nccl_message(text).value_or(FaultEvent()).reason;
        CHECK((reason ? std::optional(cause_of(*reason)) : std::nullopt) == cause);
    }
}
