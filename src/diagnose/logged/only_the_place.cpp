#include <fmt/core.h>

#include <algorithm>

#include "diagnose/live/condition.h"
#include "diagnose/logged/rules.h"
#include "evidence/wording.h"
#include "util/format.h"

namespace nccl_diag::logged {
namespace {

bool joined_only_peer_to_peer(const LogIndex& hearing) {
    std::size_t linked = 0;
    for (const Party* party : hearing.parties()) {
        for (const std::string& link : party->process->log.links) {
            if (!link.starts_with("P2P")) return false;
            ++linked;
        }
    }
    return linked != 0 && hearing.host_count() == 1;
}

void suspect_peer_to_peer(const LogIndex& hearing, Verdict& verdict) {
    if (!joined_only_peer_to_peer(hearing)) return;
    verdict.cause = Cause::p2p_stall;
    verdict.summary += ", and the GPUs are joined only peer to peer";
    verdict.next = {
        "Run again with NCCL_P2P_DISABLE=1. If that works, check PCIe ACS and the IOMMU on the node."};
}

Verdict stall_of(Cause cause, std::string summary) {
    return {.cause = cause,
            .certainty = Certainty::possible,
            .summary = std::move(summary),
            .next = ways_to_capture_more()};
}

Ruling stalled_by_standings(const LogIndex& hearing) {
    GroupProgress waiters;
    for (const CollectiveProgress& progress : hearing.progress_reports()) {
        if (is_waiting(progress)) waiters.push_back(&progress);
    }
    const Clues timeouts = hearing.clues({Sign::timed_out, Sign::watchdog_stuck});
    // An operation that an error has ended did not stall.
    if (timeouts.empty() && (waiters.empty() || hearing.has({Sign::peer_lost, Sign::nccl_failed})))
        return std::nullopt;
    Verdict verdict = stall_of(Cause::collective_stall,
                               "a collective did not finish, and these files do not show whom it waited for");
    cite(verdict, preferring(timeouts, [](const Clue* clue) { return clue->code != 0; }));
    if (waiters.empty() && !hearing.has({Sign::timed_out}))
        verdict.summary =
            "PyTorch's watchdog was held up in CUDA or on Python's lock, and these files do not show by what";
    if (waiters.empty()) return verdict;

    // A timeout of nccl2's does not say which operation it was, so a dump says more.
    waiters = preferring(
        waiters, [](const CollectiveProgress* one) { return one->waits_in != 0 || !one->p2p.empty(); });
    const CollectiveProgress& first =
        *preferring(waiters, [](const CollectiveProgress* progress) { return progress->timed_out; }).front();
    std::set<int> inside;
    for (const CollectiveProgress* progress : waiters) {
        if (progress->group == first.group && progress->waits_in == first.waits_in)
            inside.insert(progress->rank);
    }
    const int size = first.size != 0 ? first.size : first.group.empty() ? hearing.world_size() : 0;
    const std::string what = !first.p2p.empty()    ? first.p2p
                             : first.waits_in == 0 ? "a collective"
                                                   : fmt::format("collective {}", first.waits_in);
    // Without a number, ranks may have timed out in different operations, at any point of the job.
    const bool numbered = first.waits_in != 0 || !first.p2p.empty();
    const bool all = numbered && size > 1 && std::ssize(inside) >= size;
    verdict.summary = all ? fmt::format("all {} ranks entered {}, and it did not finish", size, what)
                          : fmt::format("{}{} waited in {}, and these files do not show for whom",
                                        count_text(inside.size(), "rank"),
                                        size == 0 ? "" : fmt::format(" of {}", size), what);
    if (timeouts.empty()) cite(verdict, first.quote, first.origin);
    // PyTorch makes its communicator in the first collective, so all that finished init have entered that.
    const auto through = [](const Party* party) { return party->process->log.stage == InitStage::complete; };
    if (!all && numbered && first.waits_in <= 1 && std::ranges::all_of(hearing.parties(), through))
        suspect_peer_to_peer(hearing, verdict);
    if (!all) return verdict;
    verdict.certainty = Certainty::likely;
    verdict.next.insert(verdict.next.begin(),
                        "Run again with NCCL_IB_DISABLE=1, then with NCCL_P2P_DISABLE=1: the one that works "
                        "names the transport at fault.");
    if (first.waits_in <= first_collectives) suspect_peer_to_peer(hearing, verdict);
    return verdict;
}

Ruling stalled_test(const LogIndex& hearing) {
    const Clues runs = hearing.clues({Sign::test_began, Sign::test_passed, Sign::test_wrong});
    if (runs.empty() || runs.back()->sign != Sign::test_began || hearing.has({Sign::nccl_failed}))
        return std::nullopt;
    const Clue& table = *runs.back();
    if (table.code != 0 && !hearing.has({Sign::cancelled})) return std::nullopt;
    Verdict verdict = stall_of(Cause::collective_stall,
                               table.code == 0 ? "the test's first collective did not finish"
                                               : "the test stopped after " + count_text(table.code, "size"));
    cite(verdict, {&table});
    if (table.code == 0) suspect_peer_to_peer(hearing, verdict);
    return verdict;
}

Ruling stalled_by_stacks(const LogIndex& hearing) {
    const Parties blocked = only(hearing.parties(), [](const Party* party) {
        const std::optional<KnownWait> wait = present_wait(*party->process);
        return (wait == KnownWait::cuda || wait == KnownWait::nccl) && !is_in_init(*party);
    });
    if (blocked.size() < 2) return std::nullopt;
    Verdict verdict = stall_of(Cause::collective_stall,
                               count_text(blocked.size(), "rank") + " waited in NCCL or for their GPUs");
    cite_stack(verdict, *blocked.front());
    return verdict;
}

}  // namespace

Ruling stalled_operation(const LogIndex& hearing) {
    for (const auto rule : {stalled_by_standings, stalled_test, stalled_by_stacks}) {
        if (Ruling verdict = rule(hearing)) return verdict;
    }
    return std::nullopt;
}

Ruling stalled_init(const LogIndex& hearing) {
    if (hearing.has({Sign::nccl_failed, Sign::exited}) && !hearing.has({Sign::key_awaited}))
        return std::nullopt;
    Parties inside = only(hearing.parties(), [](const Party* party) { return is_in_init(*party); });
    const auto through = std::ranges::count(hearing.parties(), InitStage::complete,
                                            [](const Party* party) { return party->process->log.stage; });
    // Lines that stayed in a buffer, or were left out, make a few ranks seem to be there still.
    if (through >= std::ssize(inside)) inside.clear();
    const Clues clues = through == 0 ? hearing.clues({Sign::key_awaited, Sign::ras_empty}) : Clues();
    if (inside.empty() && clues.empty()) return std::nullopt;

    Verdict verdict = stall_of(Cause::init_stall, !inside.empty() ? "the log ends during NCCL init"
                                                  : clues.front()->sign == Sign::ras_empty
                                                      ? "no communicator has finished its rendezvous"
                                                      : "a wait in PyTorch's store timed out");
    std::map<InitStage, Parties> at_stage;
    for (const Party* party : inside) {
        at_stage[party->process->log.stage].push_back(party);
    }
    for (const auto& [stage, parties] : at_stage) {
        verdict.details.push_back(
            fmt::format("{} got as far as {}",
                        name_of(origins_of(parties), count_text(parties.size(), "rank")), stage_text(stage)));
        cite(verdict, parties.front()->key_lines->progress, parties.front()->origin);
    }
    cite(verdict, clues);
    cite(verdict, hearing.clues({Sign::warning}), 1);
    return verdict;
}

}  // namespace nccl_diag::logged
