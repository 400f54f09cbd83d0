#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "diagnose/logged/rules.h"
#include "diagnose/warnings.h"

namespace nccl_diag::logged {
namespace {

using FaultSeat = WarningMeaning::Seat;

/// The two in "rank 0 and rank 1 both on", which NCCL numbers within their communicator.
std::vector<int> ranks_sharing(std::string_view text) {
    std::vector<int> ranks;
    for (std::size_t at = 0; (at = text.find("rank ")) != std::string_view::npos;) {
        text.remove_prefix(at + 5);
        int rank = 0;
        if (std::from_chars(text.begin(), text.end(), rank).ec == std::errc{}) ranks.push_back(rank);
    }
    return ranks;
}

void add_sharers(const Hearing& hearing, const Clues& clues, Speakers& speakers) {
    Speakers sharers;
    for (const Clue* clue : clues) {
        const std::vector<int> ranks = ranks_sharing(clue->quote.text);
        if (clue->speaker.rank && std::ranges::count(ranks, *clue->speaker.rank) == 0) return;
        for (const int rank : ranks) {
            const Speaker known = hearing.speaker_of(rank);
            sharers.push_back({.rank = rank, .host = known.host.empty() ? clue->speaker.host : known.host});
        }
    }
    speakers.insert(speakers.end(), sharers.begin(), sharers.end());
}

Ruling by_warning(const Hearing& hearing, bool between_ranks) {
    const WarningMeaning* best = nullptr;
    std::map<Cause, Clues> by_cause;
    for (const Clue* clue : hearing.clues()) {
        const WarningMeaning* meaning = clue->from_nccl ? meaning_of_warning(clue->quote.text) : nullptr;
        if (meaning == nullptr || (meaning->seat == FaultSeat::between_ranks) != between_ranks) continue;
        by_cause[meaning->cause].push_back(clue);
        if (best == nullptr || meaning < best) best = meaning;
    }
    if (best == nullptr) return std::nullopt;

    const Clues& clues = by_cause[best->cause];
    Speakers speakers = between_ranks ? Speakers() : speakers_of(clues);
    if (best->cause == Cause::duplicate_gpu) add_sharers(hearing, clues, speakers);
    if (best->seat == FaultSeat::node) {
        speakers = preferring(speakers, [](const Speaker& speaker) { return !speaker.host.empty(); });
        if (!speakers.front().host.empty()) speakers = hosts_of(speakers);
    }
    Verdict verdict{.cause = best->cause,
                    .certainty = best->certainty,
                    .summary = std::string(best->summary),
                    .culprits = culprits_of(speakers),
                    .next = {std::string(best->next)}};
    // A setting that the whole job has is the fault of no rank or node.
    const auto everyone = best->seat == FaultSeat::node ? hearing.host_count() : static_cast<std::size_t>(hearing.world_size());
    if (best->cause == Cause::bad_env && everyone > 1 && verdict.culprits.size() >= everyone) verdict.culprits.clear();
    if (!verdict.culprits.empty()) verdict.summary += fmt::format(" ({})", name_of(speakers, ""));
    cite(verdict, clues);
    return verdict;
}

}  // namespace

Ruling own_set_up(const Hearing& hearing) {
    return by_warning(hearing, false);
}

Ruling clashing_set_up(const Hearing& hearing) {
    return by_warning(hearing, true);
}

}  // namespace nccl_diag::logged
