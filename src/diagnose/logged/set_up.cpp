#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "diagnose/causes.h"
#include "diagnose/logged/rules.h"

namespace nccl_diag::logged {
namespace {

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

void add_sharers(const LogIndex& hearing, const Clues& clues, LineOrigins& origins) {
    LineOrigins sharers;
    for (const Clue* clue : clues) {
        const std::vector<int> ranks = ranks_sharing(clue->quote.text);
        if (clue->origin.rank && std::ranges::count(ranks, *clue->origin.rank) == 0) return;
        for (const int rank : ranks) {
            const LineOrigin known = hearing.origin_of(rank);
            sharers.push_back({.rank = rank, .host = known.host.empty() ? clue->origin.host : known.host});
        }
    }
    origins.insert(origins.end(), sharers.begin(), sharers.end());
}

/// Of a disagreement, the rank that notices it may be on either side.
bool is_between_ranks(const Verdict& meaning, const Clue& clue) {
    return meaning.cause == Cause::transport_mismatch ||
           says(clue, {"Mismatched NCCL version", "remote peer", "AF_INET"});
}

/// The warnings that point to one cause: the first that is surest.
Clues set_up_warnings(const LogIndex& hearing, bool between_ranks) {
    const bool failed = hearing.has({Sign::nccl_failed, Sign::adapter_failed});
    std::map<std::string, Ruling> meanings;  // Thousands of ranks may say the same but for its numbers.
    const Verdict* best = nullptr;
    std::map<Cause, Clues> by_cause;
    for (const Clue* clue :
         hearing.clues({Sign::warning, Sign::adapter_failed, Sign::cuda_failed, Sign::connect_failed})) {
        std::string words = clue->quote.text;
        std::erase_if(words, [](char letter) { return letter >= '0' && letter <= '9'; });
        const auto [entry, fresh] = meanings.try_emplace(std::move(words));
        if (fresh) entry->second = setup_warning(clue->quote.text, {});
        const Ruling& meaning = entry->second;
        if (!meaning || is_between_ranks(*meaning, *clue) != between_ranks) continue;
        if (meaning->certainty == Certainty::possible && !failed) continue;
        by_cause[meaning->cause].push_back(clue);
        if (best == nullptr || meaning->certainty < best->certainty) best = &*meaning;
    }
    return best == nullptr ? Clues() : by_cause[best->cause];
}

Ruling by_warning(const LogIndex& hearing, bool between_ranks) {
    const Clues clues = set_up_warnings(hearing, between_ranks);
    if (clues.empty()) return std::nullopt;
    const Party* party = hearing.party_of(clues.front()->origin);
    Verdict verdict =
        *setup_warning(clues.front()->quote.text, party != nullptr ? *party->process : Process());

    LineOrigins origins = between_ranks ? LineOrigins() : origins_of(clues);
    if (verdict.cause == Cause::duplicate_gpu) add_sharers(hearing, clues, origins);
    const bool of_node = verdict.cause == Cause::shm_exhausted || verdict.cause == Cause::memlock_limit;
    if (of_node && !culprits_of(hosts_of(origins)).empty()) origins = hosts_of(origins);
    verdict.culprits = culprits_of(origins);
    // A setting that the whole job has is the fault of no rank or node.
    const bool everyone = hearing.world_size() > 1 && std::ssize(verdict.culprits) >= hearing.world_size();
    if (verdict.cause == Cause::bad_env && everyone) verdict.culprits.clear();
    if (!verdict.culprits.empty()) verdict.summary += fmt::format(" ({})", name_of(origins, ""));
    cite(verdict, clues);
    return verdict;
}

}  // namespace

Ruling own_set_up(const LogIndex& hearing) {
    return by_warning(hearing, false);
}

Ruling clashing_set_up(const LogIndex& hearing) {
    return by_warning(hearing, true);
}

}  // namespace nccl_diag::logged
