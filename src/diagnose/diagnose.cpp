#include "diagnose/diagnose.h"

#include <algorithm>
#include <set>

#include "diagnose/causes.h"
#include "diagnose/condition.h"
#include "diagnose/explain.h"
#include "diagnose/inquiry.h"
#include "diagnose/logged/post_mortem.h"
#include "diagnose/policy.h"
#include "diagnose/setup_notices.h"
#include "evidence/brief.h"

namespace nccl_diag {
namespace {

constexpr std::size_t most_findings = 20;
/// Of a large step's separate stalls, and of its mismatches. Judging one may take a look at every rank.
constexpr std::size_t most_judged = 32;

/// A stall, and what it comes to.
struct Case {
    const Stall* stall;
    Verdict verdict;
};

/// Whether the tasks of all who waited have ended, and only an awaited rank at rest keeps the step alive.
bool is_left_behind(const Scene& scene, const Stall& stall) {
    const auto task_is_over = [&](SeatId id) { return scene.seat(id).task->contact == Contact::finished; };
    const auto lives = [&](SeatId id) { return !scene.process(id).exit && !task_is_over(id); };
    const auto rests = [&](SeatId id) {
        const Condition condition = condition_of(scene, id);
        return condition == Condition::idle || condition == Condition::stopped ||
               condition == Condition::in_kernel;
    };
    return !scene.evidence().over && std::ranges::all_of(stall.waiters, task_is_over) &&
           std::ranges::any_of(stall.roots, lives) &&
           std::ranges::all_of(scene.ranks(), [&](SeatId id) { return !lives(id) || rests(id); });
}

Verdict judge(const Scene& scene, const Stall& stall) {
    Verdict verdict = explain(scene, stall);
    if (!scene.given_up_at()) return verdict;
    // The job's own timeout has fired, so however patient we would have been, the operation will never
    // finish.
    const auto gave_up = [&](SeatId id) { return scene.process(id).exit.has_value(); };
    if (std::ranges::none_of(stall.waiters, gave_up)) return verdict;
    verdict.details.emplace_back("a waiting rank has since given up and ended, as at a framework's timeout");
    verdict.certainty = std::max(verdict.certainty, Certainty::likely);
    const Seconds since_giving_up = scene.evidence().now - std::max(scene.now(), scene.evidence().resumed_at);
    if (is_left_behind(scene, stall)) {
        verdict.stalled_for += since_giving_up;
        return verdict;
    }
    const bool others_wait = !scene.evidence().over && !std::ranges::all_of(stall.waiters, gave_up);
    verdict.hold = others_wait ? Hold::forever : Hold::none;
    if (others_wait) verdict.stalled_for = 2 * shortest_wait + since_giving_up;
    return verdict;
}

/// Keeps those that end at a rank out of action, then those that do not end at work, and the oldest.
void keep_gravest(const Scene& scene, std::vector<Stall>& stalls) {
    if (!is_large(scene.evidence()) || stalls.size() <= most_judged) return;
    std::vector<std::tuple<bool, bool, bool, Seconds, std::size_t>> order;
    for (const Stall& stall : stalls) {
        const auto works = [&](SeatId id) { return condition_of(scene, id) == Condition::working; };
        const auto is_out = [&](SeatId id) { return is_out_of_action(scene, id); };
        // Ages keep their order from turn to turn, so the same stalls are inquired into.
        order.emplace_back(std::ranges::none_of(stall.roots, is_out),
                           std::ranges::any_of(stall.roots, works) || moves_bytes(scene, stall),
                           stall.roots.empty(), -stall.age, order.size());
    }
    std::ranges::sort(order);
    std::vector<Stall> kept;
    for (std::size_t i = 0; i < most_judged; ++i) {
        kept.push_back(std::move(stalls[std::get<std::size_t>(order[i])]));
    }
    stalls = std::move(kept);
}

bool involves(const Stall& stall, const Group& group) {
    const std::uint64_t id = group.members.front().view->id;
    return std::ranges::any_of(stall.waits,
                               [&](const Wait& wait) { return wait.view != nullptr && wait.view->id == id; });
}

/// A mismatch takes over the stall on its communicator, unless that waits for a live rank which may yet come.
void join_to_stall(const Group& group, Verdict& mismatch, std::vector<Case>& cases) {
    const auto found =
        std::ranges::find_if(cases, [&](const Case& one) { return involves(*one.stall, group); });
    if (found == cases.end() || found->verdict.hold <= Hold::working) return;
    const Verdict& stalled = found->verdict;
    const bool hopeless = found->stall->roots.empty() || stalled.hold == Hold::forever;
    if (!hopeless) return;
    mismatch.hold = Hold::forever;
    mismatch.stalled_for = stalled.stalled_for;
    if (mismatch.stalled_for < told_after(mismatch, {})) {
        mismatch.hold = Hold::none;
        return;
    }
    mismatch.details.push_back(stalled.details.front());
}

void add_mismatches(const Scene& scene, std::vector<Case>& cases, std::vector<Verdict>& verdicts,
                    Inquiry& inquiry) {
    for (const Group& group : scene.groups()) {
        if (is_large(scene.evidence()) &&
            std::max(verdicts.size(), inquiry.keep_histories.size()) == most_judged)
            return;
        std::optional<Verdict> verdict = init_mismatch(scene, group);
        if (verdict) {
            // Whatever else these ranks seem to wait for follows from it.
            for (Case& one : cases) {
                if (involves(*one.stall, group)) one.verdict = *verdict;
            }
            verdicts.push_back(*verdict);
            continue;
        }
        std::optional<Mismatch> mismatch = collective_mismatch(scene, group);
        if (!mismatch) continue;
        inquiry.keep_histories[group.members.front().view->id] = mismatch->seen_at;
        for (const SeatId id : mismatch->witnesses) {
            want_elaboration(scene, id, inquiry);
        }
        inquiry.attention = inquiry.attention || !mismatch->settled || !mismatch->decided;
        const bool nothing_more_comes =
            scene.evidence().over || std::ranges::any_of(cases, [&](const Case& one) {
                return involves(*one.stall, group) && one.stall->age >= scene.notice();
            });
        if (!(mismatch->settled && mismatch->decided) && !nothing_more_comes) continue;
        join_to_stall(group, mismatch->verdict, cases);
        if (mismatch->verdict.hold == Hold::forever) {
            for (Case& one : cases) {
                if (involves(*one.stall, group)) one.verdict = mismatch->verdict;
            }
        }
        verdicts.push_back(std::move(mismatch->verdict));
    }
}

/// Separate stalls of one kind, as in each of several pipelines, are one verdict.
void add_merged(std::vector<Verdict>& verdicts, Verdict verdict) {
    const auto twin = std::ranges::find_if(verdicts, [&](const Verdict& other) {
        return other.cause == verdict.cause && other.hold == verdict.hold;
    });
    if (twin == verdicts.end()) {
        verdicts.push_back(std::move(verdict));
        return;
    }
    const std::size_t before = twin->culprits.size();
    std::set<Culprit> culprits(twin->culprits.begin(), twin->culprits.end());
    culprits.insert(verdict.culprits.begin(), verdict.culprits.end());
    twin->culprits.assign(culprits.begin(), culprits.end());
    if (culprits.size() > before && twin->details.size() < 12)
        twin->details.push_back("also, " + verdict.summary);
}

bool is_only_a_note(const Verdict& verdict, const Thresholds& thresholds) {
    if (verdict.cause == Cause::straggler) return true;
    const std::optional<Seconds> limit = thresholds.limit;
    return verdict.hold == Hold::working && !(limit && verdict.stalled_for >= *limit);
}

/// What may end the step comes first, then what is proved without a stall.
int precedence(const Verdict& verdict) {
    const bool mismatch =
        verdict.cause == Cause::collective_mismatch || verdict.cause == Cause::init_mismatch;
    return 2 * static_cast<int>(verdict.hold) + (mismatch ? 1 : 0);
}

/// A mismatch says more than a stall that nothing else explains, and takes over when that is ended.
void put_mismatch_first(std::vector<Verdict>& due) {
    const auto mismatch = std::ranges::find(due, Cause::collective_mismatch, &Verdict::cause);
    if (mismatch == due.end() || due.front().cause != Cause::collective_stall) return;
    mismatch->hold = due.front().hold;
    mismatch->stalled_for = due.front().stalled_for;
    std::iter_swap(mismatch, due.begin());
}

Verdict nothing_wrong(const Evidence& evidence) {
    const bool any_heard =
        std::ranges::any_of(evidence.tasks, [](const Task& task) { return task.contact != Contact::never; });
    if (!any_heard) {
        return {.cause = Cause::unknown,
                .certainty = Certainty::possible,
                .summary = "no task was watched",
                .next = {"Check that the nodes can connect to the host that runs srun."}};
    }
    return {.summary = uses_nccl(evidence) ? "no stall, mismatch or NCCL error" : "no rank has used NCCL"};
}

}  // namespace

Assessment assess(const Evidence& evidence) {
    if (auto verdict = refusal(evidence)) return {.diagnosis = {.verdict = std::move(*verdict)}};
    const Scene scene(evidence);
    if (evidence.testimony && !evidence.testimony->watched) return {.diagnosis = post_mortem(scene)};
    Stalls found = find_stalls(scene);
    keep_gravest(scene, found.stalls);
    std::vector<Case> cases;
    cases.reserve(found.stalls.size());
    for (const Stall& stall : found.stalls) {
        cases.push_back({&stall, judge(scene, stall)});
    }

    Assessment assessment;
    std::vector<Verdict> candidates;
    add_mismatches(scene, cases, candidates, assessment.inquiry);
    for (const Case& one : cases) {
        inquire_into(scene, *one.stall, one.verdict, assessment.inquiry);
        candidates.push_back(one.verdict);
    }
    inquire_around(scene, found, assessment.inquiry);
    auto& tasks = assessment.inquiry.stacks;
    std::ranges::sort(tasks);
    tasks.erase(std::unique(tasks.begin(), tasks.end()), tasks.end());

    std::vector<Verdict> due;
    std::vector<Verdict>& findings = assessment.diagnosis.findings;
    for (Verdict& verdict : candidates) {
        // Patience with those out of sight must not make a step that ended in a stall look healthy.
        const bool last_chance = evidence.over && verdict.hold == Hold::unseen;
        const bool early = verdict.hold != Hold::none &&
                           verdict.stalled_for < (last_chance ? evidence.thresholds.notice
                                                              : told_after(verdict, evidence.thresholds));
        auto& list = early                                          ? assessment.pending
                     : is_only_a_note(verdict, evidence.thresholds) ? findings
                                                                    : due;
        add_merged(list, std::move(verdict));
    }
    if (due.empty() && evidence.over) {
        if (auto failure = explain_failure(scene)) due.push_back(std::move(*failure));
    }
    std::ranges::stable_sort(due, std::greater(), precedence);
    put_mismatch_first(due);
    assessment.diagnosis.verdict = due.empty() ? nothing_wrong(evidence) : due.front();
    if (!due.empty()) findings.insert(findings.begin(), due.begin() + 1, due.end());

    const Cause cause = assessment.diagnosis.verdict.cause;
    if (cause != Cause::gpu_error && cause != Cause::rdma_error) {
        if (auto fault = hardware_fault(scene, scene.seats(), scene.ranks(), {}))
            findings.push_back(std::move(*fault));
    }
    for (Verdict& straggler : stragglers(scene)) {
        if (findings.size() < most_findings) findings.push_back(std::move(straggler));
    }
    if (evidence.testimony) add_testimony(scene, assessment.diagnosis);
    return assessment;
}

Diagnosis diagnose(const Evidence& evidence) {
    Diagnosis diagnosis = assess(evidence).diagnosis;
    add_setup_findings(evidence, diagnosis);
    return diagnosis;
}

}  // namespace nccl_diag
