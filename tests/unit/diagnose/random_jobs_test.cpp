#include <fmt/ranges.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <set>

#include "diagnose/diagnose.h"
#include "diagnose/event_index.h"
#include "diagnose/live/termination.h"
#include "diagnose/policy.h"
#include "observation.h"
#include "protocol/brief.h"
#include "report/wording.h"
#include "testing.h"

namespace nccl_diag::model {
namespace {

/// A job, and the rank and call at which something is to happen.
struct Trial {
    Random random;
    bool is_large = false;  ///< It is judged from brief reports, which leave out the order of operations.
    Job job = random_job(random);
    int rank = between(random, 0, static_cast<int>(job.ranks.size()) - 1);
    Seconds age = between(random, 0, 1) == 0 ? between(random, 11, 30) : between(random, 31, 4000);
    Evidence evidence;

    Rank& subject() { return job.ranks[rank]; }
    Process& process() { return process_of(evidence, job, rank); }
    void look() { evidence = observe(job, age); }

    std::size_t pick(std::initializer_list<Call::Kind> kinds) {
        std::vector<std::size_t> places;
        for (std::size_t index = 0; index < subject().program.size(); ++index) {
            if (std::ranges::count(kinds, subject().program[index].kind) != 0) places.push_back(index);
        }
        return places[random() % places.size()];
    }
    std::size_t an_operation() {
        return pick({Call::Kind::collective, Call::Kind::send, Call::Kind::receive});
    }
    std::size_t a_call() { return random() % subject().program.size(); }

    void halt_at(std::size_t index) {
        subject().host_stops_at = index;
        look();
    }
    bool sees_everything() const { return job.profiled || job.traceable; }
};

struct Truth {
    std::set<Cause> causes;   ///< Any of these is right.
    std::set<int> may_blame;  ///< Nobody else is at fault, or in a tie with one who is.
    bool must_name = true;    ///< The evidence suffices to find the trial's rank.
    int first_spared = std::numeric_limits<int>::max();  ///< The ranks from this one on must not be ended.
};

Truth fine(std::set<int> noted = {}) {
    return {{Cause::healthy}, std::move(noted), false, 0};
}

/// It may be told that its ranks wait, but it goes on by itself.
Truth goes_on(std::set<Cause> causes, std::set<int> awaited) {
    return {std::move(causes), std::move(awaited), false, 0};
}

Truth finishes(Trial& trial) {
    trial.look();
    return fine();
}

Truth pauses_briefly(Trial& trial) {
    trial.age = between(trial.random, 0, 95) / 10.0;
    trial.halt_at(trial.a_call());
    return fine();
}

Truth works_alone(Trial& trial) {
    trial.halt_at(trial.a_call());
    Activity& activity = *trial.process().activity;
    const int work = between(trial.random, 0, 5);
    std::optional<Moment>* const kinds[] = {&activity.computed_at, &activity.children_at, &activity.files_at,
                                            &activity.network_at, &activity.gpu_at};
    if (work < std::ssize(kinds)) {
        *kinds[work] = trial.evidence.now + -between(trial.random, 0, 2);
    } else {
        trial.process().state = RunState::debugged;
    }
    return fine({trial.rank});
}

/// The others have waited long, and their agents have yet to report that the wait is over.
Truth arrives_at_last(Trial& trial) {
    trial.subject().jams_at = trial.a_call();
    trial.look();
    Process& late = trial.process();
    late.advanced_at = trial.evidence.now + -between(trial.random, 0, 15) / 10.0;
    late.activity.reset();
    const int group = trial.subject().program[trial.subject().jams_at].group;
    std::ranges::find(late.communicators, id_of_group(group), &Communicator::id)->changed_at =
        late.advanced_at;
    return fine();
}

Truth has_a_long_operation(Trial& trial) {
    const std::size_t slow = trial.subject().jams_at = trial.an_operation();
    trial.look();
    const Call& call = trial.subject().program[slow];
    for (const int rank : call.peer < 0 ? trial.job.groups[call.group] : std::vector{trial.rank, call.peer}) {
        process_of(trial.evidence, trial.job, rank).activity->network_at = trial.evidence.now;
    }
    return fine();
}

Truth is_suspended(Trial& trial) {
    trial.halt_at(trial.a_call());
    trial.process().state = RunState::stopped;
    trial.evidence.resumed_at = trial.evidence.now + -between(trial.random, 0, 9);
    return fine();
}

Truth misses_init(Trial& trial) {
    trial.halt_at(trial.pick({Call::Kind::init}));
    // Those outside the group that it misses may have gone on to a collective that needs it.
    return {{Cause::rank_missing, Cause::rank_behind}, {trial.rank}};
}

Truth passes_another_size(Trial& trial) {
    trial.subject().jams_at = 0;
    trial.look();
    ++trial.process().communicators.front().size;
    return {{Cause::init_mismatch}, {trial.rank}};
}

Truth stays_behind(Trial& trial) {
    trial.halt_at(trial.an_operation());
    return {{Cause::rank_behind}, {trial.rank}, trial.sees_everything()};
}

Truth has_its_gpu_held(Trial& trial) {
    trial.subject().gpu_stops_at = trial.an_operation();
    trial.look();
    add_thread(trial.process(), {{.module = "libcuda.so.1"},
                                 {.function = "on_host", .file = "train.cpp", .line = 9, .module = "train"}});
    return {{Cause::rank_behind}, {trial.rank}, trial.job.profiled};
}

Truth dies(Trial& trial) {
    trial.halt_at(trial.a_call());
    const Exit ends[] = {{.signal = SIGKILL}, {.signal = SIGSEGV}, {.status = 0}, {.status = 1}};
    end_with(trial.process(), ends[trial.random() % std::size(ends)]);
    trial.process().exit->at = stopped_at;
    return {{Cause::rank_died}, {trial.rank}, trial.sees_everything()};
}

Truth is_stopped(Trial& trial) {
    const std::size_t at = trial.a_call();
    const bool inside = between(trial.random, 0, 1) == 0;
    if (inside) trial.subject().jams_at = at;
    trial.halt_at(inside ? at + 1 : at);
    trial.process().state = RunState::stopped;
    trial.process().state_since = stopped_at;
    return {{Cause::rank_frozen}, {trial.rank}, trial.sees_everything()};
}

Truth loses_its_node(Trial& trial) {
    const std::size_t at = trial.an_operation();
    Truth truth{{Cause::node_lost}, {}, false};
    for (int rank = 0; rank < std::ssize(trial.job.ranks); ++rank) {
        if (host_of(trial.job, rank) != host_of(trial.job, trial.rank)) continue;
        trial.job.ranks[rank].host_stops_at = at;
        truth.may_blame.insert(rank);
    }
    trial.look();
    for (const int rank : truth.may_blame) {
        task_of(trial.evidence, trial.job, rank).contact = Contact::unreachable;
        task_of(trial.evidence, trial.job, rank).heard_at = stopped_at;
    }
    truth.must_name = truth.may_blame.size() == 1 && trial.sees_everything();
    return truth;
}

Truth passes_another_count(Trial& trial) {
    const std::size_t at = trial.pick({Call::Kind::collective});
    Call& call = trial.subject().program[at];
    call.operation = all_reduce(call.operation.count + 1);
    if (between(trial.random, 0, 1) == 0) trial.subject().jams_at = at;
    trial.look();
    const std::vector<int>& group = trial.job.groups[call.group];
    return {{Cause::collective_mismatch},
            group.size() == 2 ? std::set(group.begin(), group.end()) : std::set{trial.rank}};
}

bool waits_for_itself(const Job& job, int rank) {
    std::set<int> reached;
    for (std::vector<int> next = awaited_by(job, rank); !next.empty();) {
        const int other = next.back();
        next.pop_back();
        if (reached.insert(other).second) std::ranges::copy(awaited_by(job, other), std::back_inserter(next));
    }
    return reached.contains(rank);
}

Truth swaps_two_calls(Trial& trial) {
    std::vector<Call>& program = trial.subject().program;
    const std::size_t at = trial.an_operation();
    const bool both_collectives_of_one_group =
        at + 1 == program.size() || (program[at].group == program[at + 1].group && program[at].peer < 0);
    if (both_collectives_of_one_group) return finishes(trial);
    std::swap(program[at], program[at + 1]);
    trial.look();
    if (trial.evidence.over) return fine();
    Truth truth{{Cause::deadlock}, {}, trial.job.profiled || (trial.job.traceable && !trial.is_large)};
    for (int rank = 0; rank < std::ssize(trial.job.ranks); ++rank) {
        if (waits_for_itself(trial.job, rank)) truth.may_blame.insert(rank);
    }
    return truth;
}

Truth jams_unexplained(Trial& trial) {
    trial.subject().jams_at = trial.a_call();
    trial.look();
    return {{Cause::collective_stall, Cause::init_stall}, {}, false};
}

Truth has_a_gpu_fail(Trial& trial) {
    trial.subject().jams_at = trial.an_operation();
    trial.look();
    trial.process().log.events = {
        {.kind = FaultKind::gpu_error, .quote = {.text = "ECC error"}, .at = stopped_at}};
    return {{Cause::gpu_error}, {trial.rank}, trial.job.profiled};
}

/// The others poll for less than `timeout`, and will then abort and go on without the dead rank.
Truth recovers_from_a_death(Trial& trial) {
    trial.job.polls = trial.job.wrapped = trial.job.traceable = true;
    trial.age = between(trial.random, 11, 1700);
    trial.halt_at(trial.subject().program.size() - 1);
    end_with(trial.process(), {.at = stopped_at, .status = between(trial.random, 0, 1)});
    return goes_on({Cause::rank_died}, {trial.rank});
}

/// One rank makes a communicator with a server outside the step, which is late.
Truth waits_for_an_outsider(Trial& trial) {
    const std::size_t at = trial.an_operation();
    const auto group = static_cast<int>(trial.job.groups.size());
    trial.job.groups.push_back({trial.rank});
    trial.job.splits.push_back(0);
    std::vector<Call>& program = trial.subject().program;
    program.insert(program.begin() + static_cast<std::ptrdiff_t>(at),
                   {.kind = Call::Kind::init, .group = group, .then_waits = true});
    trial.subject().jams_at = at;
    trial.look();
    trial.process().communicators.back().size += between(trial.random, 1, 8);
    return goes_on({Cause::healthy, Cause::init_stall}, {});
}

/// A second job in the same step advances, works or sleeps, while the first loses a rank.
Truth dies_beside_another_job(Trial& trial) {
    const auto first_beside = static_cast<int>(trial.job.ranks.size());
    Job other = data_parallel_job(trial.job.ranks_per_node * between(trial.random, 2, 3), 4);
    for (Rank& rank : other.ranks) {
        rank.host_stops_at = 3;
    }
    add_beside(trial.job, other);
    trial.halt_at(trial.an_operation());
    end_with(trial.process(), {.at = stopped_at, .signal = SIGKILL});
    const int doing = between(trial.random, 0, 2);
    for (int rank = first_beside; rank < std::ssize(trial.job.ranks); ++rank) {
        Process& process = process_of(trial.evidence, trial.job, rank);
        if (doing == 0) process.advanced_at = trial.evidence.now;
        if (doing == 1) process.activity->computed_at = trial.evidence.now;
    }
    return {{Cause::rank_died}, {trial.rank}, trial.sees_everything(), first_beside};
}

/// A point in the schedule at which every rank has made all its communicators and has waited for its GPU.
void halt_all_before_last_collective(Trial& trial) {
    trial.job.traceable = true;
    for (Rank& rank : trial.job.ranks) {
        rank.host_stops_at = rank.program.size() - 1;
        rank.program[rank.host_stops_at - 1].then_waits = true;
    }
}

/// Some ranks that wait together outside NCCL.
struct LibraryCall {
    std::string function;
    std::vector<int> members;
    bool group_is_known = false;
};

/// One of the trial's rank's groups, or the whole job, meets in Gloo, MPI or a store.
LibraryCall some_library_call(Trial& trial) {
    constexpr const char* functions[] = {"c10d::Work::wait", "MPI_Barrier", "c10d::TCPStore::wait"};
    const int library = between(trial.random, 0, 2);
    const auto groups = only(trial.job.groups, [&](const std::vector<int>& group) {
        return std::ranges::count(group, trial.rank) != 0;
    });
    return {functions[library], groups[trial.random() % groups.size()],
            library == 0 && between(trial.random, 0, 3) != 0};
}

void wait_in(Trial& trial, const LibraryCall& call, int rank) {
    Process& process = process_of(trial.evidence, trial.job, rank);
    place_in(process, call.function);
    if (!call.group_is_known) return;
    process.stacks->groups = {{.name = "1", .in_use = true}};
    for (const int member : call.members) {
        process.stacks->groups[0].ranks.push_back({member, 0, 1});
    }
}

/// The members of a call wait in it for the trial's rank, and all other ranks wait for them in NCCL.
LibraryCall others_wait_in_library(Trial& trial, bool rank_goes_on) {
    halt_all_before_last_collective(trial);
    LibraryCall call = some_library_call(trial);
    for (int rank = 0; rank < std::ssize(trial.job.ranks); ++rank) {
        if (rank == trial.rank ? rank_goes_on : std::ranges::count(call.members, rank) == 0)
            trial.job.ranks[rank].host_stops_at = never;
    }
    trial.look();
    for (const int rank : call.members) {
        if (rank != trial.rank) wait_in(trial, call, rank);
    }
    return call;
}

Truth stays_away_from_a_library(Trial& trial) {
    others_wait_in_library(trial, false);
    return {{Cause::rank_behind}, {trial.rank}};
}

Truth dies_before_a_library(Trial& trial) {
    others_wait_in_library(trial, false);
    end_with(trial.process(), {.at = stopped_at, .signal = SIGKILL});
    return {{Cause::rank_died}, {trial.rank}};
}

Truth works_before_a_library(Trial& trial) {
    others_wait_in_library(trial, false);
    trial.process().activity->files_at = trial.evidence.now;
    return fine({trial.rank});
}

Truth serves_while_others_wait(Trial& trial) {
    halt_all_before_last_collective(trial);
    trial.look();
    const LibraryCall call{some_library_call(trial).function, trial.job.groups[0],
                           between(trial.random, 0, 1) == 0};
    for (const int rank : call.members) {
        if (rank != trial.rank) wait_in(trial, call, rank);
    }
    place_in(trial.process(), "accept");
    trial.process().stacks->threads[0].blocked = {BlockedCall::Kind::requests};
    return fine();
}

/// All but the trial's rank wait in a call that it has skipped.
Truth skips_a_library(Trial& trial) {
    halt_all_before_last_collective(trial);
    trial.subject().host_stops_at = never;
    trial.look();
    const LibraryCall call{some_library_call(trial).function, trial.job.groups[0],
                           between(trial.random, 0, 1) == 0};
    for (const int rank : call.members) {
        if (rank != trial.rank) wait_in(trial, call, rank);
    }
    return {{Cause::deadlock}, call.members.size() == 2 ? std::set{0, 1} : std::set{trial.rank}};
}

Truth enters_a_library_alone(Trial& trial) {
    trial.job.traceable = true;
    trial.halt_at(trial.subject().program.size() - 1);
    const LibraryCall call = some_library_call(trial);
    wait_in(trial, call, trial.rank);
    const bool is_tie = (call.group_is_known ? call.members.size() : trial.job.ranks.size()) == 2;
    return {{Cause::deadlock, Cause::rank_behind},
            is_tie ? std::set(call.members.begin(), call.members.end()) : std::set{trial.rank}};
}

Truth stands_still(Trial& trial) {
    halt_all_before_last_collective(trial);
    trial.look();
    const bool has_odd_rank = between(trial.random, 0, 1) == 0;
    if (has_odd_rank) place_in(trial.process(), "read");
    if (trial.age < 30) return fine();
    const bool has_advanced = std::ranges::any_of(trial.subject().program, [&](const Call& call) {
        return &call != &trial.subject().program.back() && call.kind != Call::Kind::init;
    });
    return {{has_advanced ? Cause::job_stalled : Cause::healthy},
            has_odd_rank ? std::set{trial.rank} : std::set<int>(),
            has_advanced && has_odd_rank && trial.job.ranks.size() > 2,
            0};
}

/// Every rank has a busy logger, and a thread of NCCL's that no release so far has.
void add_background_threads(Trial& trial) {
    const Frame start{.function = "start_thread", .module = "libc.so.6"};
    for (int rank = 0; rank < std::ssize(trial.job.ranks); ++rank) {
        Process& process = process_of(trial.evidence, trial.job, rank);
        add_thread(process,
                   {start,
                    {.function = "log_metrics", .file = "log.cpp", .line = 7, .module = "train"},
                    {.function = "usleep", .module = "libc.so.6"}},
                   true);
        add_thread(process, {start, {.function = "ncclSomethingNew", .module = "libnccl.so.2"}}, true);
    }
}

template <Truth (*plot)(Trial&)>
Truth with_loggers(Trial& trial) {
    Truth truth = plot(trial);
    add_background_threads(trial);
    return truth;
}

template <Truth (*plot)(Trial&)>
Truth cancelled(Trial& trial) {
    Truth truth = plot(trial);
    cancel(trial.evidence);
    truth.first_spared = 0;
    return truth;
}

#define PLOT(name) \
    { #name, name }
constexpr std::pair<const char*, Truth (*)(Trial&)> plots[] = {PLOT(finishes),
                                                               PLOT(arrives_at_last),
                                                               PLOT(pauses_briefly),
                                                               PLOT(works_alone),
                                                               PLOT(has_a_long_operation),
                                                               PLOT(is_suspended),
                                                               PLOT(misses_init),
                                                               PLOT(passes_another_size),
                                                               PLOT(stays_behind),
                                                               PLOT(has_its_gpu_held),
                                                               PLOT(dies),
                                                               PLOT(is_stopped),
                                                               PLOT(loses_its_node),
                                                               PLOT(passes_another_count),
                                                               PLOT(swaps_two_calls),
                                                               PLOT(jams_unexplained),
                                                               PLOT(has_a_gpu_fail),
                                                               PLOT(recovers_from_a_death),
                                                               PLOT(waits_for_an_outsider),
                                                               PLOT(dies_beside_another_job),
                                                               PLOT(stays_away_from_a_library),
                                                               PLOT(dies_before_a_library),
                                                               PLOT(works_before_a_library),
                                                               PLOT(serves_while_others_wait),
                                                               PLOT(skips_a_library),
                                                               PLOT(enters_a_library_alone),
                                                               PLOT(stands_still),
                                                               PLOT(with_loggers<skips_a_library>),
                                                               PLOT(with_loggers<works_alone>),
                                                               PLOT(with_loggers<stays_behind>),
                                                               PLOT(cancelled<pauses_briefly>),
                                                               PLOT(cancelled<stays_behind>)};

bool ends_a_spared_rank(const Diagnosis& diagnosis, const Trial& trial, const Truth& truth) {
    if (truth.first_spared >= std::ssize(trial.job.ranks) || !Policy().decide(trial.evidence, diagnosis).end)
        return false;
    const std::vector<ProcessId>& ended = diagnosis.verdict.stalled;
    return truth.first_spared == 0 || are_whole_step(trial.evidence, ended) ||
           std::ranges::any_of(ended, [&](ProcessId one) { return one.pid - 1000 >= truth.first_spared; });
}

/// Empty if the diagnosis is right.
std::string fault_in(const Diagnosis& diagnosis, Trial& trial, const Truth& truth) {
    const Verdict& verdict = diagnosis.verdict;
    std::vector<Verdict> all = diagnosis.findings;
    all.push_back(verdict);
    for (const Verdict& one : all) {
        for (const Culprit& culprit : one.culprits) {
            const int rank = culprit.rank.value_or(-1);
            if (!truth.may_blame.contains(rank) || culprit.host != host_of(trial.job, rank))
                return "wrong culprit: " + text_of(one).summary;
        }
    }
    if (ends_a_spared_rank(diagnosis, trial, truth))
        return "a healthy job was ended: " + text_of(verdict).summary;
    if (truth.causes == std::set{Cause::healthy}) {
        const bool is_quiet = verdict.cause == Cause::healthy || is_note(verdict, trial.evidence.thresholds);
        return is_quiet ? "" : "false alarm: " + text_of(verdict).summary;
    }
    const bool named = std::ranges::count(verdict.culprits, trial.rank, &Culprit::rank) != 0;
    if (truth.must_name && !named) return "not named: " + text_of(verdict).summary;
    const bool declined = verdict.culprits.empty() && !trial.job.profiled;
    const bool nobody_left = truth.may_blame.size() == trial.job.ranks.size() && !truth.must_name;
    if (!truth.causes.contains(verdict.cause) && !declined && !nobody_left)
        return "wrong cause: " + std::string(id_of(verdict.cause)) + ", " + text_of(verdict).summary;
    return "";
}

/// As a large step's collector would come to know it: briefly, and in full only what the rules ask for.
Diagnosis diagnose_from_briefs(const Evidence& whole) {
    Evidence known = whole;
    known.large = true;
    known.lag = 1.5;
    for (Task& task : known.tasks) {
        for (Process& process : task.processes) {
            make_brief(process);
            if (process.stacks) process.stacks = brief_stacks(*process.stacks);
        }
    }
    for (int round = 0; round < 3; ++round) {
        for (const int task : assess(known).requests.full_state) {
            known.tasks[task] = whole.tasks[task];
        }
    }
    return diagnose(known);
}

/// With only the stacks that the rules ask for. Until its stack is taken, a rank that spins seems to compute.
Diagnosis diagnose_from_requested_stacks(const Evidence& whole) {
    Evidence known = whole;
    for (Task& task : known.tasks) {
        for (Process& process : task.processes) {
            if (process.exit || task.contact != Contact::live || !process.stacks) continue;
            const std::vector<ThreadStack>& threads = process.stacks->threads;
            if (process.activity && !threads.empty() && threads[0].busy)
                process.activity->computed_at = known.now;
            process.stacks.reset();
        }
    }
    for (int round = 0; round < 6; ++round) {
        for (const int task : assess(known).requests.stacks) {
            known.tasks[task] = whole.tasks[task];
        }
    }
    return diagnose(known);
}

void try_random_jobs(Diagnosis (*diagnose)(const Evidence&), bool is_large) {
    const char* const more = std::getenv("RANDOM_JOBS");
    const std::size_t cases = more != nullptr ? std::stoul(more) : 2000;
    std::set<Cause> causes_met;
    for (std::size_t seed = 0; seed < cases; ++seed) {
        Trial trial{Random(seed), is_large};
        const auto [plot, plant] = plots[seed % std::size(plots)];
        const Truth truth = plant(trial);
        const Diagnosis diagnosis = diagnose(trial.evidence);
        causes_met.insert(diagnosis.verdict.cause);
        const Job& job = trial.job;
        if (const std::string fault = fault_in(diagnosis, trial, truth); !fault.empty()) {
            FAIL_CHECK("seed " << seed << ": rank " << trial.rank << " of " << job.ranks.size() << ' ' << plot
                               << (job.wrapped ? "" : ", unwrapped") << (job.profiled ? "" : ", unprofiled")
                               << (job.traceable ? "" : ", untraceable") << "; " << fault << '\n'
                               << fmt::format("{}\nmay be blamed: {}",
                                              fmt::join(text_of(diagnosis.verdict).details, "\n"),
                                              truth.may_blame));
        }
    }
    CHECK(causes_met.size() >= 12);
}

TEST_CASE("random jobs get no wrong culprit and no false alarm") {
    try_random_jobs(diagnose, false);
}

TEST_CASE("the stacks that the rules ask for are enough to judge random jobs") {
    try_random_jobs(diagnose_from_requested_stacks, false);
}

TEST_CASE("brief reports and a few elaborations are enough to judge random jobs") {
    try_random_jobs(diagnose_from_briefs, true);
}

}  // namespace
}  // namespace nccl_diag::model
