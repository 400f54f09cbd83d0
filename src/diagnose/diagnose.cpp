#include "diagnose/diagnose.h"

#include <algorithm>
#include <csignal>
#include <set>

#include "diagnose/live/call_sites.h"
#include "diagnose/live/condition.h"
#include "diagnose/live/data_requests.h"
#include "diagnose/live/incidents.h"
#include "diagnose/live/mismatches.h"
#include "diagnose/live/p2p_sizes.h"
#include "diagnose/live/refusal.h"
#include "diagnose/live/termination.h"
#include "diagnose/logged/post_mortem.h"
#include "diagnose/policy.h"
#include "diagnose/rules/rules.h"
#include "diagnose/setup_notices.h"
#include "diagnose/slow/slow_job.h"

namespace nccl_diag {
namespace {

constexpr std::size_t max_findings = 20;
/// Of a large step's separate stalls, and of its mismatches. Judging one may take a look at every rank.
constexpr std::size_t max_judged = 32;

/// A stall, and what it comes to.
struct JudgedStall {
    const Stall* stall;
    Verdict verdict;
};

/// Whether the tasks of all who waited have ended, and only an awaited rank at rest keeps the step alive.
bool is_left_behind(const JobView& job, const Stall& stall) {
    const auto task_is_over = [&](ProcRef id) { return job.at(id).task->contact == Contact::finished; };
    const auto lives = [&](ProcRef id) { return !job.process(id).exit && !task_is_over(id); };
    const auto rests = [&](ProcRef id) {
        const Condition condition = condition_of(job, id);
        return condition == Condition::idle || condition == Condition::stopped ||
               condition == Condition::in_kernel;
    };
    return !job.evidence().over && std::ranges::all_of(stall.waiters, task_is_over) &&
           std::ranges::any_of(stall.roots, lives) &&
           std::ranges::all_of(job.ranks(), [&](ProcRef id) { return !lives(id) || rests(id); });
}

/// `grace` is for ranks that cannot get out by themselves. Any others get `timeout`.
StallClass hopeless_class(const JobView& job, const Stall& stall) {
    const bool may_recover = std::ranges::any_of(
        stall.waiters, [&](ProcRef id) { return !job.process(id).exit && can_get_out(job.process(id)); });
    return may_recover ? StallClass::stuck : StallClass::forever;
}

/// An operation that was posted to a rank which has finished may never be needed. Only a stack tells.
bool may_not_be_waiting(const JobView& job, const Stall& stall) {
    const auto is_unknown = [&](ProcRef id) {
        const Process& process = job.process(id);
        return present_stacks(process) == nullptr && !is_blocked(process).has_value();
    };
    return !stall.roots.empty() &&
           std::ranges::none_of(stall.roots, [&](ProcRef id) { return job.failed(id); }) &&
           std::ranges::all_of(stall.waiters, is_unknown);
}

/// The rules' verdict on a stall, with its class adjusted to what the waiters can do by themselves.
Verdict classify_stall(const JobView& job, const Stall& stall) {
    Verdict verdict = judge_stall(job, stall);
    verdict.stalled = ranks_held_by(job, stall);
    if (!job.given_up_at()) {
        if (verdict.stall_class == StallClass::forever)
            verdict.stall_class =
                may_not_be_waiting(job, stall) ? StallClass::idle : hopeless_class(job, stall);
        return verdict;
    }
    // The job's own timeout has fired, so however long we would have waited, the operation will never
    // finish.
    const auto gave_up = [&](ProcRef id) { return job.process(id).exit.has_value(); };
    if (std::ranges::none_of(stall.waiters, gave_up)) return verdict;
    verdict.details.push_back({Detail::gave_up});
    verdict.certainty = std::max(verdict.certainty, Certainty::likely);
    const Seconds since_giving_up = job.evidence().now - std::max(job.now(), job.evidence().resumed_at);
    if (is_left_behind(job, stall)) {
        verdict.stalled_for += since_giving_up;
        return verdict;
    }
    const bool others_wait = !job.evidence().over && !std::ranges::all_of(stall.waiters, gave_up);
    verdict.stall_class = others_wait ? hopeless_class(job, stall) : StallClass::none;
    if (others_wait) verdict.stalled_for = 2 * min_wait + since_giving_up;
    return verdict;
}

/// Limits the stalls of a large step. It keeps those that end at a rank out of action, then those that do not
/// end at work, and the oldest.
void keep_worst(const JobView& job, std::vector<Stall>& stalls) {
    if (!job.evidence().large || stalls.size() <= max_judged) return;
    std::vector<std::tuple<bool, bool, bool, Seconds, std::size_t>> order;
    for (const Stall& stall : stalls) {
        const auto works = [&](ProcRef id) { return condition_of(job, id) == Condition::working; };
        const auto is_out = [&](ProcRef id) { return is_out_of_action(job, id); };
        // Ages keep their order from turn to turn, so data is requested for the same stalls.
        order.emplace_back(std::ranges::none_of(stall.roots, is_out),
                           std::ranges::any_of(stall.roots, works) || moves_bytes(job, stall),
                           stall.roots.empty(), -stall.age, order.size());
    }
    std::ranges::sort(order);
    std::vector<Stall> kept;
    kept.reserve(max_judged);
    for (std::size_t i = 0; i < max_judged; ++i) {
        kept.push_back(std::move(stalls[std::get<std::size_t>(order[i])]));
    }
    stalls = std::move(kept);
}

Detail summary_of(const Verdict& verdict, Detail::Kind kind) {
    Detail detail{kind, verdict.subject};
    // A summary that only wraps another is given by that other.
    detail.subject.summary = verdict.subject.summary.value_or(verdict.reason);
    return detail;
}

bool involves(const Stall& stall, const CommMembers& group) {
    const std::uint64_t id = group.members.front().comm->id;
    return std::ranges::any_of(stall.waits,
                               [&](const Wait& wait) { return wait.comm != nullptr && wait.comm->id == id; });
}

/// A mismatch is proved, so it takes over a stall on its communicator unless that has a cause of its own. The
/// stall is hopeless unless it waits for a live rank, which may yet come.
void join_to_stall(const JobView& job, const CommMembers& group, Verdict& mismatch,
                   std::vector<JudgedStall>& judged) {
    const auto found =
        std::ranges::find_if(judged, [&](const JudgedStall& one) { return involves(*one.stall, group); });
    if (found == judged.end() || found->verdict.stall_class <= StallClass::working) return;
    const Verdict stalled = found->verdict;
    const bool hopeless = found->stall->roots.empty() || stalled.stall_class == StallClass::forever ||
                          stalled.cause == Cause::rank_died || stalled.cause == Cause::collective_mismatch;
    if (!hopeless && stalled.cause != Cause::rank_behind) return;
    Verdict joined = mismatch;
    joined.stall_class = hopeless ? hopeless_class(job, *found->stall) : stalled.stall_class;
    // An awaited rank that waits for its own GPU is most likely held in the collective that differed.
    if (joined.stall_class == StallClass::idle &&
        std::ranges::all_of(found->stall->roots, [&](ProcRef id) { return waits_for_gpu(job, id); }))
        joined.stall_class = StallClass::stuck;
    joined.stalled_for = stalled.stalled_for;
    joined.stalled = stalled.stalled;
    if (joined.stalled_for < reported_after(joined, job.evidence().thresholds)) return;
    joined.details.push_back(hopeless ? stalled.details.front() : summary_of(stalled, Detail::summary));
    mismatch = joined;
    for (JudgedStall& one : judged) {
        if (involves(*one.stall, group)) one.verdict = mismatch;
    }
}

void add_mismatches(const JobView& job, std::vector<JudgedStall>& judged, std::vector<Verdict>& verdicts,
                    DataRequests& requests) {
    std::vector<std::pair<const CommMembers*, Disagreement>> found;
    for (const CommMembers& group : job.comms()) {
        if (job.evidence().large &&
            std::max(verdicts.size() + found.size(), requests.keep_histories.size()) >= max_judged)
            break;
        std::optional<Verdict> verdict = rules::init_mismatch_in(job, group);
        if (verdict) {
            // Whatever else these ranks seem to wait for follows from it.
            for (JudgedStall& one : judged) {
                if (!involves(*one.stall, group)) continue;
                verdict->stall_class = std::min(verdict->stall_class, hopeless_class(job, *one.stall));
                verdict->stalled = one.verdict.stalled;
                one.verdict = *verdict;
            }
            verdicts.push_back(*verdict);
            continue;
        }
        std::optional<Mismatch> mismatch = find_mismatch(job, group);
        if (!mismatch) {
            for (Disagreement& pair : find_p2p_mismatches(job, group)) {
                found.emplace_back(&group, std::move(pair));
            }
            continue;
        }
        requests.keep_histories[group.members.front().comm->id] = mismatch->seen_at;
        for (const ProcRef id : mismatch->to_ask) {
            want_full_state(job, id, requests);
        }
        requests.sample_in_detail = requests.sample_in_detail || !mismatch->settled || !mismatch->decided;
        const bool nothing_more_comes =
            job.evidence().over || std::ranges::any_of(judged, [&](const JudgedStall& one) {
                return involves(*one.stall, group) && one.stall->age >= job.notice();
            });
        if (!(mismatch->settled && mismatch->decided) && !nothing_more_comes) continue;
        found.emplace_back(&group, std::move(mismatch->disagreement));
    }
    std::vector<Disagreement*> all;
    all.reserve(found.size());
    for (auto& [group, disagreement] : found) {
        all.push_back(&disagreement);
    }
    settle_ties(job, all);
    for (auto& [group, disagreement] : found) {
        verdicts.push_back(judge_disagreement(job, std::move(disagreement)));
        join_to_stall(job, *group, verdicts.back(), judged);
        request_for_mismatch(job, *group, requests);
    }
}

/// Separate stalls of one kind, as in each of several pipelines, are one verdict.
void add_merged(std::vector<Verdict>& verdicts, Verdict verdict) {
    const auto twin = std::ranges::find_if(verdicts, [&](const Verdict& other) {
        return other.cause == verdict.cause && other.stall_class == verdict.stall_class;
    });
    if (twin == verdicts.end()) {
        verdicts.push_back(std::move(verdict));
        return;
    }
    // A younger stall is not ended along with an older one: it gets its own turn.
    if (verdict.stalled_for > twin->stalled_for + min_wait) twin->stalled.clear();
    if (verdict.stalled_for >= twin->stalled_for - min_wait) {
        std::vector<ProcessId> stalled;
        std::ranges::set_union(twin->stalled, verdict.stalled, std::back_inserter(stalled));
        twin->stalled = std::move(stalled);
    }
    twin->stalled_for = std::max(twin->stalled_for, verdict.stalled_for);
    const std::size_t before = twin->culprits.size();
    std::set<Culprit> culprits(twin->culprits.begin(), twin->culprits.end());
    culprits.insert(verdict.culprits.begin(), verdict.culprits.end());
    twin->culprits.assign(culprits.begin(), culprits.end());
    if (culprits.size() > before && twin->details.size() < 12)
        twin->details.push_back(summary_of(verdict, Detail::also));
}

/// What may end the step comes first, then what is proved without a stall, then a wait for a rank at work.
/// Among equals, a verdict that names somebody says more.
int precedence(const Verdict& verdict, const Thresholds& thresholds) {
    const bool mismatch =
        verdict.cause == Cause::collective_mismatch || verdict.cause == Cause::init_mismatch;
    if (is_note(verdict, thresholds)) return -1;
    return 3 * static_cast<int>(verdict.stall_class) + (mismatch ? 2 : verdict.culprits.empty() ? 0 : 1);
}

/// A mismatch says more than a stall that nothing else explains, and takes over when that is ended.
void put_mismatch_first(std::vector<Verdict>& due) {
    const auto mismatch = std::ranges::find(due, Cause::collective_mismatch, &Verdict::cause);
    if (mismatch == due.end() || due.front().cause != Cause::collective_stall) return;
    mismatch->stall_class = due.front().stall_class;
    mismatch->stalled_for = due.front().stalled_for;
    mismatch->stalled = due.front().stalled;
    std::iter_swap(mismatch, due.begin());
}

/// For how long a step that was ended from outside had done nothing, with communicators still open.
Seconds still_at_the_end(const JobView& job) {
    if (!job.evidence().over || !job.terminated()) return 0;
    std::optional<Seconds> still;
    bool open = false;
    for (const ProcRef id : job.ranks()) {
        if (job.dead(id)) continue;
        still = std::min(still.value_or(resting_for(job, id)), resting_for(job, id));
        open = open || std::ranges::count(job.process(id).communicators, CommunicatorState::ready,
                                          &Communicator::state) != 0;
    }
    return open ? still.value_or(0) : 0;
}

/// How a step was ended from outside, if it was.
std::optional<Reason> ending_of(const JobView& job) {
    const Evidence& evidence = job.evidence();
    if (!evidence.over || !job.terminated()) return std::nullopt;
    if (!is_terminated(evidence)) return Reason::step_killed;
    if (evidence.slurm_ending == SlurmEnding::time_limit) return Reason::time_limit;
    if (evidence.slurm_ending == SlurmEnding::preempted) return Reason::preempted;
    const auto was_interrupted = [](const Task& task) {
        return std::ranges::count(task.signals, SIGINT) != 0;
    };
    if (std::ranges::any_of(evidence.tasks, was_interrupted)) return Reason::interrupted;
    return evidence.slurm_ending == SlurmEnding::cancelled ? Reason::cancelled : Reason::terminated;
}

Verdict nothing_wrong(const JobView& job) {
    const Evidence& evidence = job.evidence();
    const bool any_heard =
        std::ranges::any_of(evidence.tasks, [](const Task& task) { return task.contact != Contact::never; });
    if (!any_heard) return {.reason = Reason::nothing_watched, .certainty = Certainty::possible};
    if (const Seconds still = still_at_the_end(job); still >= job.notice())
        return {.reason = Reason::still_at_the_end,
                .certainty = Certainty::possible,
                .subject = {.duration = still},
                .stalled_for = still};
    if (!uses_nccl(evidence)) return {.reason = Reason::nccl_unused};
    return {.reason = Reason::no_fault, .subject = {.summary = ending_of(job)}};
}

}  // namespace

Assessment assess(const Evidence& evidence, Asked asked) {
    if (auto verdict = refusal(evidence)) return {.diagnosis = {.verdict = std::move(*verdict)}};
    const JobView job(evidence);
    if (evidence.is_from_logs()) return {.diagnosis = post_mortem(job)};
    Stalls found = find_stalls(job);
    keep_worst(job, found.stalls);
    std::vector<JudgedStall> judged;
    judged.reserve(found.stalls.size());
    for (const Stall& stall : found.stalls) {
        judged.push_back({&stall, classify_stall(job, stall)});
    }

    Assessment assessment;
    std::vector<Verdict> candidates;
    add_mismatches(job, judged, candidates, assessment.requests);
    for (const JudgedStall& one : judged) {
        request_for_stall(job, *one.stall, one.verdict, assessment.requests);
        candidates.push_back(one.verdict);
    }
    if (std::optional<Verdict> still = found.stalls.empty() ? judge_still_job(job) : std::nullopt) {
        request_for_still_job(job, *still, assessment.requests);
        candidates.push_back(std::move(*still));
    }
    request_for_hidden_waits(job, found, assessment.requests);
    if (const auto ended = last_ended_stall(evidence); ended && !has_new_attempt(evidence, *ended))
        request_after_termination(job, assessment.requests);
    auto& tasks = assessment.requests.stacks;
    std::ranges::sort(tasks);
    tasks.erase(std::unique(tasks.begin(), tasks.end()), tasks.end());

    std::vector<Verdict> due;
    std::vector<Verdict>& findings = assessment.diagnosis.findings;
    for (Verdict& verdict : candidates) {
        // A wait for a rank at work or out of sight is reported late, but a step that ended in one must not
        // look healthy.
        const bool last_chance =
            (evidence.over || asked == Asked::yes) && verdict.stall_class <= StallClass::working;
        const Seconds due_after = reported_after(verdict, evidence.thresholds);
        const bool early =
            verdict.stalled_for < (last_chance ? std::min(job.notice(), due_after) : due_after);
        add_merged(early ? assessment.pending : due, std::move(verdict));
    }
    const auto severity = [&](const Verdict& verdict) { return precedence(verdict, evidence.thresholds); };
    if (evidence.over &&
        std::ranges::all_of(due, [&](const Verdict& verdict) { return severity(verdict) < 0; })) {
        if (auto failure = judge_failure(job)) due.push_back(std::move(*failure));
    }
    std::ranges::stable_sort(due, std::greater(), severity);
    put_mismatch_first(due);
    assessment.diagnosis.verdict = due.empty() ? nothing_wrong(job) : due.front();
    if (!due.empty()) findings.assign(due.begin() + 1, due.end());
    // One fault may show in several communicators.
    std::erase_if(findings, [&](const Verdict& other) {
        return other.cause == Cause::collective_mismatch && is_same_fault(other, due.front());
    });

    const Cause cause = assessment.diagnosis.verdict.cause;
    if (cause != Cause::gpu_error && cause != Cause::rdma_error) {
        if (auto fault = judge_devices(job)) findings.push_back(std::move(*fault));
    }
    if (auto slow = judge_speed(job)) findings.push_back(std::move(*slow));
    // The totals of `probe=gpu` know no steps and no reasons, so they speak only where there is no profile.
    const bool profiled =
        evidence.training && (evidence.training->profile != 0 || evidence.training->slowdown);
    for (Verdict& straggler : profiled ? std::vector<Verdict>{} : rules::stragglers(job)) {
        if (findings.size() < max_findings) findings.push_back(std::move(straggler));
    }
    if (evidence.log_evidence) add_log_evidence(job, assessment.diagnosis);
    return assessment;
}

void add_earlier_verdicts(const Evidence& evidence, Diagnosis& diagnosis) {
    for (const VerdictText& text : evidence.reported) {
        Verdict earlier = as_reported(text);
        const auto is_same = [&](const Verdict& present) { return is_same_fault(present, earlier); };
        if (is_same(diagnosis.verdict) || std::ranges::any_of(diagnosis.findings, is_same)) continue;
        earlier.when = Verdict::When::earlier;
        // A wait that has passed is no fault, and is not counted as one.
        earlier.stall_class =
            earlier.stall_class >= StallClass::stuck && earlier.certainty == Certainty::proved
                ? StallClass::none
                : StallClass::working;
        diagnosis.findings.push_back(std::move(earlier));
    }
}

static Diagnosis with_all_findings(const Evidence& evidence, Asked asked) {
    Diagnosis diagnosis = assess(evidence, asked).diagnosis;
    add_earlier_verdicts(evidence, diagnosis);
    add_setup_findings(evidence, diagnosis);
    return diagnosis;
}

Diagnosis diagnose(const Evidence& evidence) {
    return with_all_findings(evidence, Asked::no);
}

Diagnosis diagnose_when_asked(const Evidence& evidence) {
    return with_all_findings(evidence, Asked::yes);
}

}  // namespace nccl_diag
