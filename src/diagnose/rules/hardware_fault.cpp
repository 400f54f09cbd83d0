#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "diagnose/causes.h"
#include "diagnose/links.h"
#include "events/gpu_errors.h"
#include "util/format.h"

namespace nccl_diag {
namespace {

constexpr std::size_t max_lines_quoted = 3;

struct Sighting {
    ProcRef proc;
    const Event* event;
    bool by_rank;  ///< NCCL told this rank, rather than the node's kernel or a device telling its agent.
};

std::vector<Sighting> sightings_of(EventKind kind, const JobView& job, const ProcRefs& ranks,
                                   const ProcRefs& local, Moment since) {
    std::vector<Sighting> found;
    for (const ProcRef id : ranks) {
        for (const Event& event : job.process(id).log.events) {
            if (event.kind == kind && event.at >= since) found.push_back({id, &event, true});
        }
    }
    for (const ProcRef id : local) {
        const auto& gpus = job.process(id).log.gpus;
        for (const Event& event : job.at(id).task->events) {
            // Another job's GPU may fail on the same node. The kernel leaves out the PCI function.
            const bool foreign =
                kind == EventKind::gpu_error && !gpus.empty() && !event.device.empty() &&
                std::ranges::none_of(gpus, [&](auto& gpu) { return gpu.starts_with(event.device); });
            if (event.kind == kind && event.at >= since && !foreign) found.push_back({id, &event, false});
        }
    }
    std::ranges::stable_sort(found, {}, [](const Sighting& sighting) { return sighting.event->at; });
    return found;
}

std::string device_text(const Culprit& culprit) {
    return culprit.device.empty() ? culprit.host : culprit.device + " on " + culprit.host;
}

Verdict verdict_on(const JobView& job, Cause cause, const std::vector<Sighting>& sightings,
                   const std::set<Culprit>& culprits, std::string_view what) {
    Verdict verdict{
        .cause = cause, .certainty = Certainty::likely, .culprits = {culprits.begin(), culprits.end()}};
    std::vector<std::string> devices;
    std::ranges::transform(culprits, std::back_inserter(devices), device_text);
    verdict.summary = fmt::format("{} {}", what, list_text(devices));
    for (const auto& [proc, event, by_rank] : sightings) {
        const std::string line =
            fmt::format("{}: {}", by_rank ? job.name({proc}) : job.at(proc).host(), event->text);
        if (verdict.details.size() < max_lines_quoted && std::ranges::count(verdict.details, line) == 0)
            verdict.details.push_back(line);
    }
    return verdict;
}

std::set<Culprit> own_devices(const JobView& job, const std::vector<Sighting>& sightings, bool with_rank) {
    std::set<Culprit> culprits;
    for (const auto& [proc, event, by_rank] : sightings) {
        const auto& gpus = job.process(proc).log.gpus;
        const bool own_gpu = with_rank && gpus.size() == 1;
        culprits.insert({.rank = with_rank && (by_rank || own_gpu) ? job.at(proc).rank : std::nullopt,
                         .host = job.at(proc).host(),
                         .device = own_gpu ? gpus.front() : event->device});
    }
    return culprits;
}

/// A GPU that is only full is not named beside one that has failed.
Verdict gravest_gpu_error(const JobView& job, std::vector<Sighting> seen) {
    const auto error_of = [](const Sighting& sighting) {
        return sighting.by_rank ? gpu_error_in(sighting.event->text) : GpuError::hardware;
    };
    const GpuError error = error_of(std::ranges::max(seen, {}, error_of));
    std::erase_if(seen, [&](const Sighting& sighting) { return error_of(sighting) != error; });
    Verdict verdict =
        verdict_on(job, Cause::gpu_error, seen, own_devices(job, seen, true), gpu_error_summary(error) + ':');
    verdict.next = {gpu_error_advice(error, verdict.culprits.front().host)};
    return verdict;
}

/// Both ends of a failing link, unless one node is an end of several.
std::set<Culprit> link_ends(const JobView& job, const std::vector<Sighting>& sightings) {
    const AddressBook addresses(job);
    std::set<Culprit> culprits = own_devices(job, sightings, false);
    std::set<HostPair> pairs;
    for (const auto& [proc, event, by_rank] : sightings) {
        const std::string& host = job.at(proc).host();
        if (const std::string peer = addresses.owner(event->peer, host); !peer.empty())
            pairs.insert(pair_of(host, peer));
    }
    const std::set<std::string> ends = hosts_at_fault(pairs);
    if (ends.size() == 1)
        std::erase_if(culprits, [&](const Culprit& culprit) { return !ends.contains(culprit.host); });
    for (const std::string& host : ends) {
        const auto next = culprits.lower_bound({.host = host});
        if (next == culprits.end() || next->host != host) culprits.insert({.host = host});
    }
    return culprits;
}

}  // namespace

std::optional<Verdict> hardware_fault(const JobView& job, const ProcRefs& ranks, const ProcRefs& local,
                                      Moment since) {
    if (auto seen = sightings_of(EventKind::gpu_error, job, ranks, local, since); !seen.empty())
        return gravest_gpu_error(job, std::move(seen));
    if (const auto seen = sightings_of(EventKind::port_down, job, ranks, local, since); !seen.empty()) {
        Verdict verdict =
            verdict_on(job, Cause::rdma_error, seen, own_devices(job, seen, false), "a port went down:");
        verdict.next = {fmt::format("Check the cable and `ibstat` on {0}, and run again with --exclude={0}.",
                                    verdict.culprits.front().host)};
        return verdict;
    }
    if (const auto seen = sightings_of(EventKind::rdma_error, job, ranks, {}, since); !seen.empty()) {
        Verdict verdict = verdict_on(job, Cause::rdma_error, seen, link_ends(job, seen), "RDMA failed at");
        verdict.next = {
            "Test that link with ib_write_bw, and read the error counters of its ports and its switch."};
        return verdict;
    }
    return std::nullopt;
}

}  // namespace nccl_diag
