#include "diagnose/logged/telling.h"

#include <fmt/core.h>

#include <algorithm>

#include "diagnose/condition.h"
#include "evidence/places.h"
#include "evidence/wording.h"

namespace nccl_diag::logged {

std::vector<Culprit> culprits_of(const Speakers& speakers) {
    std::map<int, std::string> host_of_rank;
    std::set<std::string> hosts;
    for (const Speaker& speaker : speakers) {
        if (speaker.rank && host_of_rank[*speaker.rank].empty()) host_of_rank[*speaker.rank] = speaker.host;
        if (!speaker.host.empty()) hosts.insert(speaker.host);
    }
    std::vector<Culprit> culprits;
    for (const auto& [rank, host] : host_of_rank) {
        culprits.push_back({.rank = rank, .host = host});
        hosts.erase(host);
    }
    for (const std::string& host : hosts) {
        culprits.push_back({.host = host});
    }
    return culprits;
}

Speakers hosts_of(Speakers speakers) {
    for (Speaker& speaker : speakers) {
        speaker = {.host = speaker.host};
    }
    return speakers;
}

std::string name_of(const Speakers& speakers, std::string_view nobody) {
    std::vector<int> ranks;
    std::vector<std::string> hosts;
    for (const Culprit& culprit : culprits_of(speakers)) {
        if (culprit.rank) ranks.push_back(*culprit.rank);
        if (!culprit.host.empty()) hosts.push_back(culprit.host);
    }
    const std::string who =
        ranks.empty() ? std::string(nobody)
                      : fmt::format("rank{} {}", ranks.size() == 1 ? "" : "s", ranges_text(ranks, 6));
    return who + (who.empty() || hosts.empty() ? "" : " on ") + list_text(hosts);
}

void cite(Verdict& verdict, const Quote& quote, const Speaker& speaker) {
    if (quote.file.empty()) return;
    const std::string who = name_of({speaker}, "");
    std::string line =
        fmt::format("{}{}: {}{}{}", quote.file, quote.line == 0 ? "" : fmt::format(":{}", quote.line), who,
                    who.empty() ? "" : ": ", quote.text);
    if (std::ranges::count(verdict.details, line) == 0) verdict.details.push_back(std::move(line));
}

void cite(Verdict& verdict, const Clues& clues, std::size_t most) {
    Clues cited;
    for (const Clue* clue : clues) {
        if (cited.size() == most) return;
        const bool repeats = std::ranges::any_of(cited, [&](const Clue* other) {
            const bool echo = clue->speaker == Speaker{} && other->quote.text == clue->quote.text;
            return echo || other->quote == clue->quote ||
                   (other->speaker == clue->speaker && other->sign == clue->sign);
        });
        if (repeats) continue;
        cited.push_back(clue);
        cite(verdict, clue->quote, clue->speaker);
    }
}

void cite_stack(Verdict& verdict, const Party& party) {
    const Stacks* stacks = present_stacks(*party.process);
    const ThreadStack* thread = stacks != nullptr ? leading_thread(*stacks) : nullptr;
    if (thread == nullptr) return;
    Quote quote = party.landmarks->stacks;
    quote.text = path_of(*thread);
    cite(verdict, quote, party.speaker);
}

std::vector<std::string> ways_to_capture_more() {
    return {"Run again under `srun --nccl-diag=on` or `nccl-diag run`, which see every rank.",
            "Or set NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,BOOTSTRAP,ENV,NET,COLL "
            "NCCL_DEBUG_FILE=nccl.%h.%p.log, and "
            "for PyTorch TORCH_NCCL_TRACE_BUFFER_SIZE=2000 TORCH_NCCL_DUMP_ON_TIMEOUT=1. Then name every "
            "node's files."};
}

}  // namespace nccl_diag::logged
