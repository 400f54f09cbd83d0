#include "protocol/progress.h"

#include <algorithm>
#include <span>

#include "evidence/clocks.h"

namespace nccl_diag {
namespace {

template <class Holder>
auto* communicator_of(Holder& process, std::uint32_t serial) {
    const auto found = std::ranges::lower_bound(process.communicators, serial, {}, &Communicator::serial);
    return found != process.communicators.end() && found->serial == serial ? &*found : nullptr;
}

TrackProgress track_progress(const Track& before, const Track& after, std::vector<Digest>& added) {
    const auto fresh = std::ranges::mismatch(before.digests, after.digests).in2;
    added.insert(added.end(), fresh, after.digests.end());
    return {after.count, static_cast<std::uint32_t>(fresh - after.digests.begin()),
            static_cast<std::uint32_t>(after.digests.end() - fresh)};
}

std::span<const Digest> take_added(std::span<const Digest>& unread, const TrackProgress& progress) {
    const auto added = unread.first(std::min<std::size_t>(unread.size(), progress.digests_added));
    unread = unread.subspan(added.size());
    return added;
}

void advance(Track& track, const TrackProgress& progress, std::span<const Digest> added) {
    track.count = progress.count;
    track.digests.resize(std::min<std::size_t>(track.digests.size(), progress.digests_kept));
    track.digests.reserve(track.digests.size() + added.size());
    track.digests.insert(track.digests.end(), added.begin(), added.end());
}

/// Copies the fields that a Communicator and its CommunicatorProgress hold in the same form.
void copy_counters(const auto& from, auto& to) {
    to.changed_at = from.changed_at;
    to.thread = from.thread;
    to.in_call = from.in_call;
    to.started = from.started;
    to.running = from.running;
    to.time_inside = from.time_inside;
    to.peers = from.peers;
    to.in_p2p = from.in_p2p;
    to.p2p_ops = from.p2p_ops;
    to.exchanges = from.exchanges;
    to.replays = from.replays;
}

}  // namespace

ProcessProgress progress_between(const Process& before, const Process& after) {
    ProcessProgress progress{.pid = after.pid, .advanced_at = after.advanced_at, .activity = after.activity};
    for (const Communicator& comm : after.communicators) {
        const Communicator* old = communicator_of(before, comm.serial);
        if (old == nullptr || *old == comm) continue;
        progress.communicators.push_back(
            {.serial = comm.serial,
             .calls = track_progress(old->calls, comm.calls, progress.digests),
             .launches = track_progress(old->launches, comm.launches, progress.digests)});
        copy_counters(comm, progress.communicators.back());
    }
    return progress;
}

void apply_progress(const ProcessProgress& progress, Process& process, Seconds clock_offset) {
    process.advanced_at = progress.advanced_at + clock_offset;
    process.activity = progress.activity;
    if (process.activity) shift_moments(*process.activity, clock_offset);
    std::span<const Digest> unread = progress.digests;
    for (const CommunicatorProgress& change : progress.communicators) {
        const auto called = take_added(unread, change.calls);
        const auto launched = take_added(unread, change.launches);
        Communicator* comm = communicator_of(process, change.serial);
        if (comm == nullptr) continue;
        copy_counters(change, *comm);
        comm->changed_at = change.changed_at + clock_offset;
        advance(comm->calls, change.calls, called);
        advance(comm->launches, change.launches, launched);
    }
}

}  // namespace nccl_diag
