#include "diagnose/live/live_events.h"

#include <algorithm>
#include <array>

#include "diagnose/live/observations.h"
#include "events/classify.h"

namespace nccl_diag {
namespace {

/// Whether the event may explain a stall even if NCCL has not handed its rank an error.
bool counts_by_itself(const FaultEvent& event) {
    using enum FaultKind;
    constexpr std::array kinds{gpu_error,   gpu_full,     port_down,        port_up,
                               peer_closed, init_refused, operations_differ};
    return std::ranges::count(kinds, event.kind) != 0 || (event.kind == rdma_error && !event.inconclusive) ||
           (event.kind == link_failed && event.code != flushed_completion);
}

}  // namespace

bool has_survived(const Process& process, const FaultEvent& event) {
    // A host may issue operations far ahead of its GPU, and so go on for a while after a fatal error.
    constexpr Seconds max_lead_of_host = 60;
    const auto& stages = process.log.stages;
    const auto went_on = [&](const Communicator& comm) {
        return comm.state == CommunicatorState::ready && comm.error == 0 &&
               comm.changed_at - event.at > max_lead_of_host;
    };
    if (!stages.empty() && stages.back().stage == InitStage::complete && stages.back().at > event.at)
        return true;
    return event.repeats == 0 && std::ranges::any_of(process.communicators, went_on) &&
           std::ranges::none_of(process.communicators, &Communicator::error);
}

void LiveEvents::add(FaultEvent event, RankId origin) {
    event.origin = std::move(origin);
    events_.push_back(std::move(event));
}

void LiveEvents::add_setup_warnings(const ProcRefs& ids) {
    for (const ProcRef id : ids) {
        const Process& process = job_.process(id);
        if (process.log.events.empty() || !has_failed(job_, id)) continue;
        for (const FaultEvent& seen : process.log.events) {
            if (seen.at < job_.recovered_at() || has_survived(process, seen)) continue;
            if (FaultEvent event = reclassified(seen); event.reason) add(std::move(event), job_.id_of(id));
        }
    }
}

void LiveEvents::add_rank_errors(const ProcRefs& ids, Moment since) {
    for (const ProcRef id : ids) {
        const Process& process = job_.process(id);
        const bool failed = !process.log.events.empty() && has_failed(job_, id);
        for (const FaultEvent& seen : process.log.events) {
            // Every rank of a large job may hold a dozen harmless warnings, which are not worth a second
            // look.
            if (seen.at < since || (seen.kind == FaultKind::warning && !failed)) continue;
            FaultEvent event = reclassified(seen);
            // A port or a GPU that has failed stays so, whatever the process did next.
            const bool is_of_device = event.kind == FaultKind::gpu_error ||
                                      event.kind == FaultKind::port_down || event.kind == FaultKind::port_up;
            if (!is_of_device && has_survived(process, seen)) continue;
            // A refused or retried connection is judged by the ranks' sockets, which show whether anyone
            // listens.
            if (is_connect(event) && (event.kind == FaultKind::connect_retried || event.inconclusive))
                continue;
            // A warning about the set-up counts as such only for a rank that has failed, which is added
            // apart.
            if (event.kind != FaultKind::init_refused) event.reason.reset();
            if (counts_by_itself(event) || failed) add(std::move(event), job_.id_of(id));
        }
    }
}

void LiveEvents::add_node_errors(const ProcRefs& ids, Moment since, bool only_gpus) {
    for (const ProcRef id : ids) {
        const auto& gpus = job_.process(id).log.gpus;
        for (FaultEvent event : job_.at(id).task->events) {
            const bool of_gpu = event.kind == FaultKind::gpu_error;
            // Another job's GPU may fail on the same node. The kernel leaves out the PCI function.
            const bool foreign =
                of_gpu && !gpus.empty() && !event.device.empty() &&
                std::ranges::none_of(gpus, [&](auto& gpu) { return gpu.starts_with(event.device); });
            if (event.at < since || foreign ||
                !(of_gpu || (event.kind == FaultKind::port_down && !only_gpus)))
                continue;
            const bool is_its_gpu = of_gpu && gpus.size() == 1;
            if (is_its_gpu) event.device = gpus.front();
            add(std::move(event), is_its_gpu ? job_.id_of(id) : RankId{.host = job_.at(id).host()});
        }
    }
}

EventIndex LiveEvents::index() {
    // Agents read their logs at different moments, so a closed connection may be seen just before the error
    // that made the peer close it. It counts as earlier only if it clearly is.
    constexpr Seconds reading_spread = 2;
    std::ranges::stable_sort(events_, {}, [](const FaultEvent& event) {
        return event.at + (event.kind == FaultKind::peer_closed ? reading_spread : 0);
    });
    Events events;
    for (FaultEvent& event : events_) {
        event.quote.file.clear();
        event.quote.line = events.size() + 1;
        events.push_back(&event);
    }
    return EventIndex(std::move(events));
}

}  // namespace nccl_diag
