#include "evidence/verdict.h"

#include <algorithm>
#include <map>
#include <set>

#include "evidence/fields.h"

namespace nccl_diag {

std::string_view id_of(Certainty certainty) {
    return names_of(certainty).at(static_cast<std::size_t>(certainty));
}

Verdict as_reported(const VerdictText& text) {
    Verdict verdict{.reason = Reason::as_reported,
                    .cause = text.cause,
                    .requeue = Requeue::never,
                    .certainty = text.certainty,
                    .subject = {.value = text.summary},
                    .culprits = text.culprits,
                    .stall_class = text.stall_class,
                    .stalled_for = text.stalled_for,
                    .place = text.place,
                    .cost = text.cost};
    const auto as_detail = [](const std::string& line) { return Detail{Detail::text, {.value = line}}; };
    std::ranges::transform(text.details, std::back_inserter(verdict.details), as_detail);
    std::ranges::transform(text.next, std::back_inserter(verdict.next), as_detail);
    return verdict;
}

std::vector<Culprit> culprits_of(const RankIds& ids) {
    // Watched tasks may each run a job of their own, with equal ranks. A log's rank has one host.
    std::map<std::pair<int, std::optional<int>>, std::string_view> host_of_rank;
    std::set<std::string_view> other_hosts;
    for (const RankId& id : ids) {
        if (!id.host.empty()) other_hosts.insert(id.host);
        if (!id.rank) continue;
        std::string_view& host = host_of_rank[{*id.rank, id.task}];
        if (host.empty()) host = id.host;
    }
    std::vector<Culprit> culprits;
    for (const auto& [key, host] : host_of_rank) {
        culprits.push_back({.rank = key.first, .host = std::string(host)});
        other_hosts.erase(host);
    }
    for (const std::string_view host : other_hosts) {
        culprits.push_back({.host = std::string(host)});
    }
    std::ranges::sort(culprits);
    culprits.erase(std::unique(culprits.begin(), culprits.end()), culprits.end());
    return culprits;
}

}  // namespace nccl_diag
