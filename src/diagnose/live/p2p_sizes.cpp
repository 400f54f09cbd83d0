#include "diagnose/live/p2p_sizes.h"

#include <algorithm>
#include <unordered_map>

#include "diagnose/live/call_sites.h"
#include "diagnose/live/waits.h"
#include "evidence/names.h"
#include "stacks/call_paths.h"

namespace nccl_diag {
namespace {

/// Null if it is no longer recent.
const P2pCall* call_number(const P2pCounts& counts, std::uint64_t number) {
    const std::uint64_t back = counts.sizes.count - number;
    return number != 0 && back < counts.recent.size() ? &counts.recent[counts.recent.size() - 1 - back]
                                                      : nullptr;
}

std::optional<Digest> sizes_up_to(const P2pCounts& counts, std::uint64_t number) {
    Digest sums = counts.sizes;
    for (; sums.count > number; --sums.count) {
        const P2pCall* call = call_number(counts, sums.count);
        if (call == nullptr) return std::nullopt;
        sums.sum -= call->bytes;
        sums.weighted -= sums.count * call->bytes;
    }
    return sums;
}

/// The number of a send whose size differs from its receive's, or 0 if it is only known that there is one.
std::optional<std::uint64_t> first_difference(const P2pCounts& sends, const P2pCounts& receives) {
    const std::uint64_t both = std::min(sends.sizes.count, receives.sizes.count);
    const std::optional<Digest> sent = sizes_up_to(sends, both);
    const std::optional<Digest> received = sizes_up_to(receives, both);
    if (both == 0 || !sent || !received || sent == received) return std::nullopt;
    std::uint64_t first = 0;
    for (std::uint64_t number = both;
         call_number(sends, number) != nullptr && call_number(receives, number) != nullptr; --number) {
        if (call_number(sends, number)->bytes != call_number(receives, number)->bytes) first = number;
    }
    return first;
}

struct End {
    const CommMember& member;
    const P2pCounts& counts;
};

Disagreement::Side side_of(const JobView& job, const End& end, const char* function, std::uint64_t number) {
    Disagreement::Side side{.ranks = {job.id_of(end.member.proc)}};
    const std::vector<P2pCall>& recent = end.counts.recent;
    const P2pCall* call = call_number(end.counts, number);
    if (call != nullptr) side.operation = {.function = function, .count = call->bytes, .type = "bytes"};
    // An older call was most likely made where all the recent ones were.
    if (call == nullptr && !recent.empty() &&
        std::ranges::count(recent, recent[0].site, &P2pCall::site) == std::ssize(recent))
        call = recent.data();
    if (call != nullptr) side.called = call_place(call_site(job.process(end.member.proc), call->site));
    return side;
}

/// Of one pair, the culprit is the end that has left a size on which both had agreed. Where neither has, it
/// is the sender, from which a receiver learns a size that changes.
Disagreement disagreement_on(const JobView& job, const End& sender, const End& receiver,
                             std::uint64_t number) {
    Disagreement found{
        .site = {.kind = SiteKind::send,
                 .number = number,
                 .first = number,
                 .comm = name_of(*sender.member.comm),
                 .made_at = made_at(job, sender.member)},
        .sides = {side_of(job, sender, "Send", number), side_of(job, receiver, "Receive", number)},
        .support = {Certainty::proved}};
    const auto is_new = [&](const End& end) {
        const P2pCall* call = call_number(end.counts, number);
        bool seen = false;
        for (std::uint64_t earlier = number - 1;
             call != nullptr && call_number(end.counts, earlier) != nullptr; --earlier) {
            seen = seen || call_number(end.counts, earlier)->bytes == call->bytes;
        }
        return !seen;
    };
    if (number > 1 && call_number(sender.counts, number - 1) != nullptr &&
        call_number(receiver.counts, number - 1) != nullptr && (is_new(sender) || is_new(receiver)))
        found.odd = found.sides[is_new(sender) ? 0 : 1].ranks;
    return found;
}

}  // namespace

CallSiteId p2p_site(const Communicator& comm, int peer, bool sending, std::uint64_t number) {
    const PeerTraffic& traffic = traffic_with(comm, peer);
    const P2pCall* call = call_number(sending ? traffic.sends : traffic.receives, number);
    return call != nullptr ? call->site : 0;
}

std::vector<Disagreement> find_p2p_mismatches(const JobView& job, const CommMembers& group) {
    constexpr std::size_t max_pairs = 16;
    std::unordered_map<int, const CommMember*> by_rank;
    for (const CommMember& member : group.members) {
        // Programs that ran one after another under one NCCL_COMM_ID cannot be told apart.
        if (!member.comm->peers.empty() && !by_rank.emplace(member.comm->rank, &member).second) return {};
    }
    std::vector<Disagreement> found;
    for (const CommMember& sender : group.members) {
        for (const PeerTraffic& sent : sender.comm->peers) {
            const auto receiver = by_rank.find(sent.peer);
            if (receiver == by_rank.end() || receiver->second == &sender || found.size() == max_pairs)
                continue;
            const P2pCounts& receives = traffic_with(*receiver->second->comm, sender.comm->rank).receives;
            if (const std::optional<std::uint64_t> number = first_difference(sent.sends, receives))
                found.push_back(
                    disagreement_on(job, {sender, sent.sends}, {*receiver->second, receives}, *number));
        }
    }
    return found;
}

}  // namespace nccl_diag
