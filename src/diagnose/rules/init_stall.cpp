#include <algorithm>
#include <map>

#include "diagnose/rules/rules.h"

namespace nccl_diag::rules {
namespace {

Details stages_reached(const JobView& job, const ProcRefs& procs) {
    std::map<InitStage, ProcRefs> at_stage;
    for (const ProcRef id : procs) {
        if (const InitStage stage = job.process(id).log.stage; stage != InitStage::none)
            at_stage[stage].push_back(id);
    }
    Details details;
    for (const auto& [stage, ids] : at_stage) {
        details.push_back(
            {Detail::reached_stage, {.who = job.ids_of(ids), .count = std::ssize(ids), .init_stage = stage}});
        cite(details, job.key_lines(ids.front()).progress, job.id_of(ids.front()));
    }
    return details;
}

/// A log that ends in init, or before it in a wait that timed out.
void add_logged_init(const Incident& incident, Verdicts& verdicts) {
    using enum FaultKind;
    const JobView& job = incident.job;
    if (incident.events.has({nccl_failed, exited}) && !incident.events.has({key_awaited})) return;
    ProcRefs inside = only(incident.procs, [&](ProcRef id) { return is_in_init(job.process(id)); });
    const auto through = std::ranges::count(incident.procs, InitStage::complete,
                                            [&](ProcRef id) { return job.process(id).log.stage; });
    // Lines that stayed in a buffer, or were left out, make a few ranks seem to be there still.
    const auto& logs = job.evidence().log_evidence;
    const auto precedes_a_step = [&](ProcRef id) {
        const Quote& own = job.key_lines(id).progress;
        return logs && logs->steps.usual_gap != 0 && logs->steps.quote.file == own.file &&
               logs->steps.quote.line > own.line;
    };
    if (through >= std::ssize(inside) || std::ranges::all_of(inside, precedes_a_step)) inside.clear();
    const Events waits = through == 0 ? incident.events.of({key_awaited, ras_empty}) : Events();
    if (inside.empty() && waits.empty()) return;
    const Reason reason = !inside.empty()                    ? Reason::log_ends_in_init
                          : waits.front()->kind == ras_empty ? Reason::no_rendezvous
                                                             : Reason::store_timed_out;
    Verdict& verdict =
        verdicts.emplace_back(verdict_on(reason, {}, {Certainty::possible, stages_reached(job, inside)}));
    verdict.next = {{Detail::capture_more}};
    cite(verdict.details, waits);
    cite(verdict.details, incident.events.of({warning}), 1);
}

}  // namespace

void init_stall(const Incident& incident, Verdicts& verdicts) {
    if (!incident.live) return add_logged_init(incident, verdicts);
    if (!incident.open_wait || !incident.open_wait->site.before_operations()) return;
    const OpenWait& wait = *incident.open_wait;
    Verdict verdict = verdict_on_open_wait(incident, wait);
    if (!wait.starting.empty()) {
        verdict = verdict_on(Reason::still_starting, {.who = wait.starting}, wait.support);
        const bool too_long = verdict.stall_class != StallClass::working;
        if (too_long) verdict.next = {{Detail::check_devices, verdict.subject}};
        if (!too_long || wait.starting.size() == wait.procs.size()) verdict.culprits.clear();
    }
    set_cause(verdict, Cause::init_stall);
    const Details stages = stages_reached(incident.job, wait.procs);
    verdict.details.insert(verdict.details.end(), stages.begin(), stages.end());
    verdicts.push_back(std::move(verdict));
}

}  // namespace nccl_diag::rules
