#include "diagnose/logged/telling.h"

#include <fmt/core.h>

#include <algorithm>

#include "diagnose/live/condition.h"
#include "stacks/places.h"
#include "util/format.h"

namespace nccl_diag::logged {

std::vector<Culprit> culprits_of(const LineOrigins& origins) {
    std::map<int, std::string> host_of_rank;
    std::set<std::string> hosts;
    for (const LineOrigin& origin : origins) {
        if (origin.rank && host_of_rank[*origin.rank].empty()) host_of_rank[*origin.rank] = origin.host;
        if (!origin.host.empty()) hosts.insert(origin.host);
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

LineOrigins hosts_of(LineOrigins origins) {
    for (LineOrigin& origin : origins) {
        origin = {.host = origin.host};
    }
    return origins;
}

std::string name_of(const LineOrigins& origins, std::string_view nobody) {
    std::vector<int> ranks;
    std::vector<std::string> hosts;
    for (const Culprit& culprit : culprits_of(origins)) {
        if (culprit.rank) ranks.push_back(*culprit.rank);
        if (!culprit.host.empty()) hosts.push_back(culprit.host);
    }
    const std::string who =
        ranks.empty() ? std::string(nobody)
                      : fmt::format("rank{} {}", ranks.size() == 1 ? "" : "s", ranges_text(ranks, 6));
    return who + (who.empty() || hosts.empty() ? "" : " on ") + list_text(hosts);
}

void cite(Verdict& verdict, const Quote& quote, const LineOrigin& origin) {
    if (quote.file.empty()) return;
    const std::string who = name_of({origin}, "");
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
            const bool echo = clue->origin == LineOrigin{} && other->quote.text == clue->quote.text;
            return echo || other->quote == clue->quote ||
                   (other->origin == clue->origin && other->sign == clue->sign);
        });
        if (repeats) continue;
        cited.push_back(clue);
        cite(verdict, clue->quote, clue->origin);
    }
}

void cite_stack(Verdict& verdict, const Party& party) {
    const Stacks* stacks = present_stacks(*party.process);
    const ThreadStack* thread = stacks != nullptr ? leading_thread(*stacks) : nullptr;
    if (thread == nullptr) return;
    Quote quote = party.key_lines->stacks;
    quote.text = path_of(*thread);
    cite(verdict, quote, party.origin);
}

std::vector<std::string> ways_to_capture_more() {
    return {"Run again under `srun --nccl-diag=on` or `nccl-diag run`, which see every rank.",
            "Or set NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,BOOTSTRAP,ENV,NET,COLL "
            "NCCL_DEBUG_FILE=nccl.%h.%p.log, and "
            "for PyTorch TORCH_NCCL_TRACE_BUFFER_SIZE=2000 TORCH_NCCL_DUMP_ON_TIMEOUT=1. Then name every "
            "node's files."};
}

}  // namespace nccl_diag::logged
