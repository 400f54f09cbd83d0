#include <fmt/core.h>

#include <algorithm>

#include "diagnose/live/condition.h"
#include "diagnose/logged/rules.h"
#include "evidence/wording.h"
#include "util/format.h"

namespace nccl_diag::logged {
namespace {

Verdict never_arrived(const LogIndex& hearing, const std::vector<int>& ranks, std::string_view where) {
    LineOrigins origins;
    std::ranges::transform(ranks, std::back_inserter(origins),
                           [&](int rank) { return hearing.origin_of(rank); });
    Verdict verdict{.cause = Cause::rank_missing,
                    .certainty = Certainty::likely,
                    .summary = fmt::format("{} never arrived {}", name_of(origins), where),
                    .culprits = culprits_of(origins),
                    .next = {"Check that as many ranks were started as the program expects, and what the "
                             "missing one does before init."}};
    if (const Party* party = ranks.empty() ? nullptr : hearing.party_of(ranks.front())) {
        cite_stack(verdict, *party);
        verdict.place = present_place(*party->process);
    }
    return verdict;
}

Ruling missing_at_store(const LogIndex& hearing) {
    if (const Clues clues = hearing.clues({Sign::clients_missing}); !clues.empty()) {
        const Clue& count = *clues.front();
        Verdict verdict = never_arrived(hearing, count.ranks, "at PyTorch's store");
        if (count.ranks.empty() && count.total > count.code)
            verdict.summary = fmt::format("{} of {} never arrived at PyTorch's store",
                                          count.total - count.code, count_text(count.total, "rank"));
        if (count.code > count.total) {
            verdict.cause = Cause::init_mismatch;
            verdict.summary = fmt::format("{} processes joined PyTorch's store, which expected {}",
                                          count.code, count.total);
            verdict.next = {
                "Check WORLD_SIZE, and that no other job or leftover process uses the same MASTER_PORT."};
        }
        cite(verdict, clues, 1);
        return verdict;
    }
    const Clues clues = hearing.clues({Sign::id_awaited});
    // The first rank may itself have been waiting, in some other group.
    if (clues.empty() || hearing.has({Sign::timed_out})) return std::nullopt;
    std::set<std::int64_t> waiters;
    std::set<int> awaited;
    const bool whole_job = std::ranges::all_of(clues, [&](const Clue* clue) {
        waiters.insert(clue->code);
        awaited.insert(clue->ranks.begin(), clue->ranks.end());
        return clue->origin.rank.value_or(clue->code) == clue->code;
    });
    const std::vector<int> absent = only(std::vector(awaited.begin(), awaited.end()), [&](int rank) {
        return whole_job && !waiters.contains(rank) && hearing.complaint_of({.rank = rank}) == nullptr;
    });
    const bool named = !absent.empty();
    Verdict verdict = never_arrived(hearing, absent, "to hand out NCCL's id");
    if (!named) verdict.summary = "the first rank of a group never arrived to hand out NCCL's id";
    verdict.next = {
        "Find what that rank does before the group's first collective, such as a download, or raise the "
        "timeout."};
    cite(verdict, clues);
    return verdict;
}

/// Silence shows that a rank stayed away only if these files would have held its lines.
bool silence_counts(const LogIndex& hearing, const std::vector<int>& silent, std::size_t present) {
    if (silent.empty() || hearing.log_evidence().lines_missing) return false;
    const bool all_known =
        std::ranges::all_of(silent, [&](int rank) { return hearing.party_of(rank) != nullptr; });
    if (hearing.shows_trouble())
        return all_known ? silent.size() <= present : silent.size() == 1 && present > 1;
    // One that has begun to log may have entered just after the log was cut.
    const bool on_their_way = std::ranges::any_of(silent, [&](int rank) {
        return hearing.party_of(rank) != nullptr && hearing.party_of(rank)->process->pid != 0 &&
               !hearing.party_of(rank)->process->stacks;
    });
    return !on_their_way && silent.size() < present && (all_known || silent.size() == 1);
}

Ruling missing_from(const LogIndex& hearing, const CommMembers& group) {
    const JobView& job = hearing.job();
    const Communicator& comm = *group.members.front().comm;
    std::set<int> entered;
    for (const auto& [proc, own] : group.members) {
        // Once one rank is past the rendezvous, all have been to it.
        if (is_sound(*own) || job.process(proc).log.stage != InitStage::rendezvous) return std::nullopt;
        if (job.at(proc).rank != own->rank) return std::nullopt;
        entered.insert(own->rank);
    }
    if (comm.size != hearing.world_size() || comm.size > 2 * std::ssize(entered)) return std::nullopt;
    std::vector<int> silent;
    for (int rank = 0; rank < comm.size; ++rank) {
        if (!entered.contains(rank)) silent.push_back(rank);
    }
    if (!silence_counts(hearing, silent, entered.size())) return std::nullopt;
    Verdict verdict = never_arrived(hearing, silent, "in NCCL init");
    verdict.details.push_back(fmt::format("{} of {} ranks began the init of {}, and none finished",
                                          entered.size(), comm.size, communicator_text(comm)));
    const Party& waiter = *hearing.party_of(*entered.begin());
    cite(verdict, waiter.key_lines->progress, waiter.origin);
    return verdict;
}

/// Before 2.23 NCCL logs nothing as it enters the rendezvous, so a rank that waits has last chosen a network.
Ruling missing_before_start(const LogIndex& hearing) {
    if (!hearing.job().comms().empty()) return std::nullopt;
    Parties waiters;
    std::vector<int> silent;
    for (const Party* party : hearing.parties()) {
        const InitStage stage = party->process->log.stage;
        if (stage > InitStage::network_chosen || !party->origin.rank) return std::nullopt;
        if (stage == InitStage::network_chosen) waiters.push_back(party);
        if (stage == InitStage::none) silent.push_back(*party->origin.rank);
    }
    if (silent.size() == waiters.size() || !silence_counts(hearing, silent, waiters.size()))
        return std::nullopt;
    Verdict verdict = never_arrived(hearing, silent, "in NCCL init");
    verdict.details.push_back(count_text(waiters.size(), "other rank") + " began it, and none finished");
    cite(verdict, waiters.front()->key_lines->progress, waiters.front()->origin);
    return verdict;
}

}  // namespace

Ruling missing_ranks(const LogIndex& hearing) {
    if (Ruling verdict = missing_at_store(hearing)) return verdict;
    if (hearing.parties().empty()) return std::nullopt;
    for (const CommMembers& group : hearing.job().comms()) {
        if (Ruling verdict = missing_from(hearing, group)) return verdict;
    }
    return missing_before_start(hearing);
}

}  // namespace nccl_diag::logged
