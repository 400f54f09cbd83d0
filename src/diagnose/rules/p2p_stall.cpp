#include <algorithm>

#include "diagnose/rules/rules.h"

namespace nccl_diag::rules {
namespace {

/// Whether the ranks are joined by nothing but the GPUs' own links. A log may lack some ranks' lines, and
/// then counts only if they are all on one host.
bool has_only_p2p_links(const Incident& incident, const ProcRefs& procs) {
    std::size_t linked = 0;
    for (const ProcRef id : procs) {
        const auto& links = incident.job.process(id).log.links;
        if (!std::ranges::all_of(links, [](const std::string& link) { return link.starts_with("P2P"); }))
            return false;
        linked += links.empty() ? 0 : 1;
    }
    return linked != 0 && (incident.live ? linked == procs.size() : incident.host_count() == 1);
}

}  // namespace

void p2p_stall(const Incident& incident, Verdicts& verdicts) {
    if (const Events failures = failed_cuda_calls(incident, {FaultKind::p2p_failed}); !failures.empty()) {
        verdicts.push_back(verdict_on(Reason::p2p_mapping_failed, {.who = hosts_of(origins_of(failures))}));
        cite(verdicts.back().details, failures);
    }

    const std::optional<OpenWait>& wait = incident.open_wait;
    if (wait ? !wait->may_be_p2p : !incident.events.has({FaultKind::test_began})) return;
    Verdicts stalls;
    collective_stall(incident, stalls);
    const bool in_first_test =
        !stalls.empty() && stalls.front().reason == Reason::test_stalled && stalls.front().subject.count == 0;
    if (stalls.empty() || (!wait && !in_first_test) ||
        !has_only_p2p_links(incident, wait ? wait->procs : incident.procs))
        return;
    Verdict& verdict = verdicts.emplace_back(std::move(stalls.front()));
    verdict.subject.summary = std::exchange(verdict.reason, Reason::only_p2p_links);
    set_cause(verdict, Cause::p2p_stall);
    verdict.next = {{Detail::usual_advice}};
    if (wait && wait->presumed) verdict.next.push_back({Detail::try_gpu_probe});
}

}  // namespace nccl_diag::rules
