#include "diagnose/incident.h"

#include <algorithm>
#include <climits>
#include <set>

#include "diagnose/rules/rules.h"

namespace nccl_diag {
namespace {

bool may_be_effect(Reason reason) {
    enum Origin { may_be_an_effect, never_an_effect };
    constexpr std::array origins{
#define REASON(name, cause, origin, summary, advice) origin,
#include "evidence/causes.def"
    };
    return origins.at(static_cast<std::size_t>(reason)) == may_be_an_effect;
}

}  // namespace

std::size_t Incident::host_count() const {
    std::set<std::string_view> hosts;
    for (const ProcRef id : procs) {
        if (!job.at(id).host().empty()) hosts.insert(job.at(id).host());
    }
    return hosts.size();
}

bool Incident::is_on_every_host(const Events& reports) const {
    std::set<std::string_view> hosts;
    for (const FaultEvent* event : reports) {
        if (!event->origin.host.empty()) hosts.insert(event->origin.host);
    }
    return hosts.size() > 1 && std::ranges::all_of(job.ranks(), [&](ProcRef id) {
               return job.at(id).host().empty() || hosts.contains(job.at(id).host());
           });
}

std::optional<ProcRef> Incident::find_rank(int rank) const {
    const auto found = std::ranges::lower_bound(
        procs, rank, {}, [&](ProcRef id) { return job.at(id).rank.value_or(INT_MAX); });
    return found != procs.end() && job.at(*found).rank == rank ? std::optional(*found) : std::nullopt;
}

RankId Incident::id_of_rank(int rank) const {
    const std::optional<ProcRef> id = find_rank(rank);
    return id ? job.id_of(*id) : RankId{.rank = rank};
}

std::vector<Verdict> judge(const Incident& incident) {
    static const std::set<rules::Rule*> all_rules{
#define CAUSE(name, id, requeue, lies_with_a_node, rule) rules::rule,
#include "evidence/causes.def"
    };
    std::vector<Verdict> given;
    for (rules::Rule* rule : all_rules) {
        rule(incident, given);
    }
    std::ranges::stable_sort(given, {}, &Verdict::reason);
    std::vector<Verdict> kept;
    for (Verdict& verdict : given) {
        if (kept.empty() ||
            (!may_be_effect(verdict.reason) && std::ranges::count(kept, verdict.cause, &Verdict::cause) == 0))
            kept.push_back(std::move(verdict));
    }
    return kept;
}

Verdict verdict_on(Reason reason, Subject subject, Support support) {
    std::vector<Culprit> culprits = culprits_of(subject.who);
    return {.reason = reason,
            .certainty = support.certainty,
            .subject = std::move(subject),
            .culprits = std::move(culprits),
            .details = std::move(support.details),
            .stall_class = support.stall_class,
            .stalled_for = support.stalled_for,
            .place = std::move(support.place)};
}

void set_cause(Verdict& verdict, Cause cause) {
    verdict.cause = cause;
    verdict.requeue = row_of(cause).requeue;
}

RankIds hosts_of(RankIds ids) {
    for (RankId& id : ids) {
        id = {.host = id.host};
    }
    return ids;
}

void cite(Details& details, const Quote& quote, const RankId& origin) {
    if (!quote.text.empty()) details.push_back({Detail::quote, {.who = {origin}, .quote = quote}});
}

void cite(Details& details, const Events& events, std::size_t max_count) {
    Events cited;
    for (const FaultEvent* event : events) {
        if (cited.size() == max_count) return;
        const bool repeats = std::ranges::any_of(cited, [&](const FaultEvent* other) {
            const bool echo = event->origin == RankId{} && other->quote.text == event->quote.text;
            return echo || other->quote == event->quote ||
                   (other->origin == event->origin && other->kind == event->kind);
        });
        if (repeats) continue;
        cited.push_back(event);
        cite(details, event->quote, event->origin);
    }
}

}  // namespace nccl_diag
