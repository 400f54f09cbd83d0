#include "diagnose/live/observations.h"

#include <fmt/core.h>
#include <algorithm>
#include <array>
#include <map>

#include "env/spelling.h"
#include "util/format.h"

namespace nccl_diag {
namespace {

constexpr Seconds min_slow_init = 10;
/// As for a rank that is late because it works.
constexpr int notices_for_late_ranks = 12;

struct InitPart {
    std::string_view timing;  ///< As in NCCL's "Init timings".
    InitStage stage;          ///< For a release without that line: the stage whose time goes to this part.
    std::string_view text;
    std::string_view advice;
    bool waits = false;  ///< For other ranks, whose slowness shows here too.
};

constexpr std::array init_parts{
    InitPart{"bootstrap", InitStage::rendezvous, "the rendezvous",
             "look at the network of NCCL_SOCKET_IFNAME, and at the load on rank 0's node", true},
    InitPart{"allgathers", InitStage::none, "the exchange between ranks",
             "look at the network of NCCL_SOCKET_IFNAME", true},
    InitPart{"connections", InitStage::connecting, "connecting",
             "look at the adapters, and for retries in NCCL's log", true},
    InitPart{"kernels", InitStage::none, "loading NCCL's kernels",
             "use a build of NCCL for this GPU, on a fast file system, and leave CUDA_MODULE_LOADING lazy"},
    InitPart{"alloc", InitStage::none, "allocating and opening the network",
             "look at the adapters and the network plugin"},
    InitPart{"topo", InitStage::topology, "finding the topology",
             "turn on the GPUs' persistence mode, and see if nvidia-smi is slow"},
    InitPart{"graphs", InitStage::channels, "choosing channels", "check NCCL_TOPO_FILE and NCCL_GRAPH_FILE"},
    InitPart{"rest", InitStage::none, "the remaining work", "read NCCL's log with NCCL_DEBUG=INFO"},
};

using Timings = std::map<std::string, Seconds>;

/// Empty until an init is complete.
Timings timings_of(const LogFacts& log) {
    if (log.init_seconds.contains("total")) return log.init_seconds;
    Timings timings;
    for (std::size_t at = 0; log.stage == InitStage::complete && at + 1 < log.stages.size(); ++at) {
        // Up to 2.22 the rendezvous has no line of its own.
        const InitStage reached = log.stages[at].stage;
        const InitStage stage = reached == InitStage::network_chosen ? InitStage::rendezvous : reached;
        const auto* part = std::ranges::find(init_parts, stage, &InitPart::stage);
        if (part == init_parts.end()) continue;
        const Seconds spent = log.stages[at + 1].at - log.stages[at].at;
        timings[std::string(part->timing)] += spent;
        timings["total"] += spent;
    }
    return timings;
}

struct TimeSpent {
    Seconds seconds = 0;
    const InitPart* part = init_parts.data();
    ProcRef proc{};
};

void keep_longest(TimeSpent& longest, const Timings& timings, ProcRef proc, bool with_waits) {
    for (const InitPart& part : init_parts) {
        const auto found = timings.find(std::string(part.timing));
        if (found != timings.end() && found->second > longest.seconds && (with_waits || !part.waits))
            longest = {found->second, &part, proc};
    }
}

std::string rank_name(const RankProcess& proc) {
    return fmt::format("{} {} on {}", proc.rank ? "rank" : "process", proc.rank.value_or(proc.process->pid),
                       proc.host());
}

}  // namespace

std::optional<Finding> slow_init(const JobView& job) {
    std::map<ProcRef, Timings> ranks;
    for (const ProcRef id : job.ranks()) {
        const LogFacts& log = job.process(id).log;
        if (log.stage == InitStage::none) continue;
        ranks[id] = timings_of(log);
        if (ranks[id].empty()) return std::nullopt;
    }
    // NCCL's clock runs on while a job is suspended.
    if (ranks.empty() || job.evidence().resumed_at.seconds > 0) return std::nullopt;
    // The rank that came last waited for nobody, so its time is init's own.
    const auto [last, first] =
        std::ranges::minmax_element(ranks, {}, [](auto& rank) { return rank.second.at("total"); });
    const Seconds own = last->second.at("total");
    const Seconds whole = first->second.at("total");
    const Seconds slow = std::max(job.notice(), min_slow_init);
    const auto finding = [&](const std::string& how, std::string_view advice) {
        return Finding{.summary = env::shown(fmt::format("NCCL's init took {}; its slowest stage was {}",
                                                         duration_text(whole), how)),
                       .next = std::string(advice),
                       .cause = row_of(Cause::init_stall).id};
    };
    if (own < slow && whole < std::max(slow, notices_for_late_ranks * job.notice())) return std::nullopt;
    if (own < whole / 2 && whole - own >= slow)
        return finding(fmt::format("the rendezvous, to which {} came {} after the first",
                                   rank_name(job.at(last->first)), duration_text(whole - own)),
                       "look at what that rank does before it starts NCCL");
    TimeSpent longest;
    for (const auto& [id, timings] : ranks) {
        keep_longest(longest, timings, id, false);
    }
    if (longest.seconds < own / 2) keep_longest(longest, last->second, last->first, true);
    return finding(fmt::format("{}, {}{}", longest.part->text, duration_text(longest.seconds),
                               longest.part->waits ? "" : " for " + rank_name(job.at(longest.proc))),
                   longest.part->advice);
}

}  // namespace nccl_diag
