#include "diagnose/logged/post_mortem.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "diagnose/logged/rules.h"
#include "env/catalogue.h"
#include "util/format.h"

namespace nccl_diag {
namespace logged {
namespace {

struct Rule {
    Ruling (*judge)(const LogIndex&);
    bool never_an_effect = false;  ///< It is worth a finding beside any other verdict.
};

/// The first that speaks gives the verdict: what nothing else can cause comes first, and silence last.
constexpr auto rules_in_order = std::to_array<Rule>({
    {own_set_up, true},  {unequal_inits, true}, {gpu_at_fault, true},
    {failed_node, true}, {own_failure},         {failed_gpu, true},
    {odd_set_up, true},  {clashing_set_up},     {unequal_operations, true},
    {failed_cuda_call},  {first_death},         {failed_rdma},
    {failed_connection}, {departed_ranks},      {lagging_ranks},
    {missing_ranks},     {silent_ranks},        {unordered_rdma, true},
    {unseen_death},      {useless_interface},   {stalled_operation},
    {stalled_init},
});

std::vector<Verdict> rulings(const LogIndex& hearing) {
    std::vector<Verdict> found;
    for (const Rule& rule : rules_in_order) {
        Ruling verdict = found.empty() || rule.never_an_effect ? rule.judge(hearing) : std::nullopt;
        if (verdict && std::ranges::count(found, verdict->cause, &Verdict::cause) == 0)
            found.push_back(std::move(*verdict));
    }
    return found;
}

bool is_failure(const Clue* clue) {
    constexpr std::array signs{Sign::exited, Sign::killed, Sign::out_of_memory, Sign::node_failed,
                               Sign::test_wrong};
    // NCCL warns of closed connections as ranks leave at the end.
    const bool divergence = clue->sign == Sign::peer_lost && clue->from_nccl;
    return (is_complaint(*clue) && !divergence) || std::ranges::count(signs, clue->sign) != 0 ||
           (clue->sign == Sign::exception && clue->code == 1);
}

bool is_under_way(const Party* party) {
    return is_in_init(*party) || (!party->process->communicators.empty() && !has_finished(*party));
}

/// Only an end that the files show: a test that passed, or every rank closing all its communicators.
Ruling ended_well(const LogIndex& hearing) {
    if (std::ranges::any_of(hearing.clues(), is_failure) || hearing.has({Sign::cancelled}) ||
        unequal_operations(hearing))
        return std::nullopt;
    Verdict verdict;
    if (const Clues runs = hearing.clues({Sign::test_began, Sign::test_passed}); !runs.empty()) {
        const auto passed = std::ranges::count(runs, Sign::test_passed, &Clue::sign);
        const bool all_passed = runs.back()->sign == Sign::test_passed && 2 * passed >= std::ssize(runs);
        const bool ends_are_logged =
            std::ranges::any_of(hearing.parties(), [](const Party* party) { return has_finished(*party); });
        const bool another_began = std::ranges::any_of(hearing.parties(), [&](const Party* party) {
            const Quote& last = party->key_lines->progress;
            if (last.file != runs.back()->quote.file)
                return is_in_init(*party) || (ends_are_logged && is_under_way(party));
            return is_under_way(party) && last.line > runs.back()->quote.line;
        });
        if (!all_passed || another_began) return std::nullopt;
        verdict.summary = "the test finished with no wrong values";
        cite(verdict, {runs.back()});
        return verdict;
    }
    const Parties users =
        only(hearing.parties(), [](const Party* party) { return !party->process->communicators.empty(); });
    if (users.empty() || hearing.log_evidence().lines_missing ||
        std::ranges::any_of(hearing.parties(), is_under_way))
        return std::nullopt;
    // A program may close its communicators as an exception unwinds, and print the traceback afterwards.
    const Quote& closed = users.back()->key_lines->progress;
    if (std::ranges::any_of(hearing.clues({Sign::exception}), [&](const Clue* clue) {
            return clue->quote.file == closed.file && clue->quote.line > closed.line;
        }))
        return std::nullopt;
    std::set<int> ranks;
    int size = hearing.world_size();
    for (const Party* party : users) {
        for (const Communicator& comm : party->process->communicators) {
            ranks.insert(comm.rank);
            size = std::max(size, comm.size);
        }
    }
    if (std::ssize(ranks) < size) return std::nullopt;
    verdict.certainty = Certainty::likely;
    verdict.summary = "every rank finished init and closed its communicators, with no error";
    cite(verdict, closed, users.back()->origin);
    return verdict;
}

/// From 2.30 these lines are in the subsystem DESTROY, which is off by default.
bool may_not_log_its_end(const Party* party) {
    return env::parse_version(party->process->log.version) >= env::Version{2, 30} && !has_finished(*party);
}

Verdict too_little(const LogIndex& hearing) {
    Verdict verdict{
        .cause = Cause::unknown, .certainty = Certainty::possible, .next = ways_to_capture_more()};
    const Clues failures = only(
        hearing.clues(), [](const Clue* clue) { return is_failure(clue) || clue->sign == Sign::exception; });
    verdict.summary = hearing.has({Sign::test_wrong})
                          ? "the test found wrong values, and these files do not show why"
                      : !failures.empty() ? "the job met an error, and these files do not show its cause"
                      : hearing.has({Sign::cancelled})
                          ? "the job was ended from outside, and these files do not show whether it hung"
                      : hearing.parties().empty() && hearing.clues().empty()
                          ? "these files hold nothing from NCCL, PyTorch or a launcher"
                          : "these files show neither a fault nor a clean end";
    if (failures.empty() && std::ranges::any_of(hearing.parties(), may_not_log_its_end))
        verdict.next.insert(verdict.next.begin(),
                            "The job may have ended well: this NCCL logs that only with DESTROY in "
                            "NCCL_DEBUG_SUBSYS.");
    cite(verdict, hearing.clues({Sign::warning, Sign::port_down}), 2);
    cite(verdict, failures);
    cite(verdict, hearing.clues({Sign::cancelled}), 1);
    return verdict;
}

void add_odd_hardware(const LogIndex& hearing, std::vector<Verdict>& findings) {
    const Clues clues = hearing.clues({Sign::odd_hardware});
    if (clues.empty()) return;
    Verdict finding{
        .cause = Cause::gpu_error,
        .certainty = Certainty::possible,
        .summary = "a topology dump shows a GPU that is worse connected than the others",
        .culprits = {{.host = clues.front()->origin.host, .device = clues.front()->device}},
        .next = {"Compare `nvidia-smi nvlink --status` and `nvidia-smi topo -m` with a good node's."}};
    cite(finding, clues);
    findings.push_back(std::move(finding));
}

void add_earlier_runs(const JobView& job, Diagnosis& diagnosis) {
    const int runs = job.evidence().log_evidence->earlier_runs;
    if (runs == 0) return;
    diagnosis.verdict.details.push_back(
        fmt::format("this is of the last run; the files hold {} before it", count_text(runs, "run")));
    std::vector<Verdict> earlier = rulings(LogIndex(job, LogIndex::Scope::earlier_runs));
    if (earlier.empty()) return;
    earlier.front().summary.insert(0, "in an earlier run, ");
    diagnosis.findings.push_back(std::move(earlier.front()));
}

/// How long the job stood still, as far as a timeout or the stamps of an init that was cancelled show it.
Seconds time_lost(const LogIndex& hearing) {
    Seconds longest = 0;
    for (const Clue* clue : hearing.clues({Sign::timed_out, Sign::key_awaited, Sign::watchdog_stuck})) {
        longest = std::max(longest, static_cast<Seconds>(clue->code));
    }
    const Evidence& evidence = hearing.job().evidence();
    if (longest != 0 || evidence.untimed || !hearing.has({Sign::cancelled})) return longest;
    Moment last;
    for (const Party* party : hearing.parties()) {
        if (party->process->log.stage == InitStage::complete) return 0;
        last = std::max(last, party->process->advanced_at);
    }
    return evidence.now - last;
}

bool knows_only_the_place(const Verdict& verdict) {
    return verdict.cause == Cause::unknown || verdict.cause == Cause::init_stall ||
           verdict.cause == Cause::collective_stall;
}

std::vector<Verdict> verdicts_on(const LogIndex& hearing) {
    std::vector<Verdict> found;
    if (Ruling healthy = ended_well(hearing)) {
        found = {std::move(*healthy)};
        if (Ruling fault = failed_gpu(hearing)) found.push_back(std::move(*fault));
        return found;
    }
    found = rulings(hearing);
    // One thread of a process may fail while another goes on to log a success.
    if ((found.empty() || knows_only_the_place(found.front())) && hearing.has({Sign::nccl_failed})) {
        std::vector<Verdict> second = rulings(LogIndex(hearing.job(), LogIndex::Scope::survived_too));
        if (!second.empty() && !knows_only_the_place(second.front())) found = std::move(second);
    }
    if (found.empty()) found = {too_little(hearing)};
    return found;
}

}  // namespace
}  // namespace logged

Diagnosis post_mortem(const JobView& job) {
    const logged::LogIndex hearing(job, logged::LogIndex::Scope::last_run);
    const std::vector<Verdict> found = logged::verdicts_on(hearing);
    Diagnosis diagnosis{found.front(), {found.begin() + 1, found.end()}};
    if (diagnosis.verdict.cause != Cause::unknown) diagnosis.verdict.stalled_for = logged::time_lost(hearing);
    logged::add_odd_hardware(hearing, diagnosis.findings);
    logged::add_earlier_runs(job, diagnosis);
    return diagnosis;
}

void add_log_evidence(const JobView& job, Diagnosis& diagnosis) {
    const logged::LogIndex hearing(job, logged::LogIndex::Scope::last_run);
    Verdict& verdict = diagnosis.verdict;
    for (Verdict& told : logged::rulings(hearing)) {
        // Dumps outlive a stall that has ended.
        const bool of_a_wait = told.cause == Cause::rank_behind || told.cause == Cause::rank_frozen ||
                               told.cause == Cause::deadlock;
        if (logged::knows_only_the_place(told) || (of_a_wait && verdict.cause == Cause::healthy)) continue;
        if (logged::knows_only_the_place(verdict)) {
            told.stall_class = verdict.stall_class;
            told.stalled_for = verdict.stalled_for;
            if (!verdict.details.empty()) told.details.insert(told.details.begin(), verdict.details.front());
            verdict = std::move(told);
        } else if (told.cause == verdict.cause &&
                   (told.culprits == verdict.culprits || told.culprits.empty())) {
            verdict.details.insert(verdict.details.end(), told.details.begin(), told.details.end());
        } else if (!of_a_wait && told.cause != Cause::rank_died) {
            diagnosis.findings.push_back(std::move(told));
        }
    }
    logged::add_odd_hardware(hearing, diagnosis.findings);
}

}  // namespace nccl_diag
