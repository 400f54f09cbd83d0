#include "diagnose/job_view.h"

#include <algorithm>
#include <csignal>

#include "diagnose/live/condition.h"
#include "diagnose/live/relaunches.h"

namespace nccl_diag {
namespace {

/// Slurm reaches a task and the agents of other nodes in any order.
constexpr Seconds signal_spread = 0.5;
/// No framework's timeout is shorter.
constexpr Seconds min_timeout = 5;

/// With a static NCCL, the log and the profiler each show the same communicator.
bool repeats_ledger(const Process& process, const Communicator& comm) {
    return !comm.wrapped && !comm.profiled &&
           std::ranges::any_of(process.communicators, [&](const Communicator& other) {
               return (other.wrapped || other.profiled) && other.id == comm.id && other.rank == comm.rank;
           });
}

void summarise(CommMembers& group) {
    const auto any = [&](std::uint64_t Communicator::*count) {
        return std::ranges::any_of(group.members,
                                   [&](const CommMember& member) { return member.comm->*count != 0; });
    };
    group.mixes_exchanges = any(&Communicator::exchanges) && any(&Communicator::p2p_ops);
    for (const auto& [proc, comm] : group.members) {
        group.sees_gpu = group.sees_gpu && sees_gpu(*comm);
        if (comm->wrapped)
            group.fewest_collectives = std::min(group.fewest_collectives, group.collectives_of(*comm));
    }
}

bool is_unexplained_kill(const Process& process) {
    return process.exit && process.exit->signal == SIGKILL && !process.exit->out_of_memory;
}

/// When each task was last known to run, if a SIGKILL for the whole step has ended them; otherwise empty.
/// That signal takes most agents too, which then fall silent together. But Slurm may kill a task's processes
/// one by one, and any agent may live long enough to report its task's death.
std::vector<Moment> ends_by_kill_of_step(const Evidence& evidence) {
    constexpr Seconds kill_spread = 0.25;
    const Seconds recent = 2 * min_wait + evidence.lag;
    std::vector<Moment> ends;
    std::vector<std::pair<Moment, std::string_view>> reported;
    Moment latest;
    for (const Task& task : evidence.tasks) {
        if (evidence.now - task.heard_at >= recent) continue;
        const auto own = std::ranges::find_if(task.processes, &Process::is_task);
        if (task.contact == Contact::lost) {
            latest = std::max(latest, ends.emplace_back(task.heard_at));
        } else if (own != task.processes.end() && is_unexplained_kill(*own) && !own->ended_by_us) {
            latest = std::max(latest, reported.emplace_back(own->exit->at, task.node).first);
        }
    }
    const std::size_t lost = ends.size();
    std::set<std::string_view> nodes;
    for (const auto& [at, node] : reported) {
        if (latest - at > kill_spread) continue;
        ends.push_back(at);
        nodes.insert(node);
    }
    // Deaths on one node alone may be the work of its kernel or of a user there.
    const bool is_widespread = 2 * ends.size() > evidence.tasks.size() && (lost != 0 || nodes.size() > 1);
    return is_widespread || 2 * lost >= evidence.tasks.size() ? ends : std::vector<Moment>();
}

}  // namespace

std::optional<Moment> before_kill_of_step(const Evidence& evidence) {
    const std::vector<Moment> ends = evidence.over ? ends_by_kill_of_step(evidence) : std::vector<Moment>();
    if (ends.empty()) return std::nullopt;
    const auto [earliest, latest] = std::ranges::minmax(ends);
    Moment known = latest;
    Moment first_kill = evidence.now;
    for (const Task& task : evidence.tasks) {
        for (const Process& process : task.processes) {
            if (!process.exit || process.exit->at < earliest) continue;
            if (is_unexplained_kill(process)) {
                first_kill = std::min(first_kill, process.exit->at);
            } else {
                // A rank's own failure, as by MPI_Abort, may be why the step was killed.
                known = std::max(known, process.exit->at + 0.001);
            }
        }
    }
    return std::min(known, first_kill);
}

bool is_in_init(const Process& process) {
    if (process.log.stage != InitStage::none && process.log.stage != InitStage::complete) return true;
    return std::ranges::count(process.communicators, CommunicatorState::initialising, &Communicator::state) !=
           0;
}

bool is_done_with_nccl(const Process& process) {
    return !process.communicators.empty() &&
           std::ranges::all_of(process.communicators, [](const Communicator& comm) {
               return comm.state == CommunicatorState::destroyed;
           });
}

bool sees_gpu(const Communicator& comm) {
    return comm.profiled && comm.launches.count + comm.exchanges >= comm.calls.count;
}

bool is_sound(const Communicator& comm) {
    using enum CommunicatorState;
    return comm.error == 0 && (comm.state == ready || comm.state == closing || comm.state == destroyed);
}

JobView::JobView(const Evidence& evidence)
    : evidence_(evidence), roster_(roster_of(evidence)), now_(evidence.now) {
    for (const Task& task : evidence.tasks) {
        for (const ConnectTest& test : task.connect_tests) {
            if (test.is_liveness_probe() && test.reached && test.task >= 0 &&
                test.task < std::ssize(evidence.tasks))
                answering_peers_.insert(evidence.tasks[test.task].node);
        }
    }
    for (std::size_t index = 0; index < roster_.size(); ++index) {
        const auto id = static_cast<ProcRef>(index);
        procs_.push_back(id);
        if (at(id).role == Role::rank) ranks_.push_back(id);
        if (at(id).role == Role::launcher) launched_.try_emplace(at(id).task);
    }
    index_comms();
    for (const ProcRef id : procs_) {
        if (const auto entry = launched_.find(at(id).task); entry != launched_.end())
            entry->second.push_back(id);
    }
    find_cut_off();
    number_scripts();
}

/// The communicators of ranks that we have ended are left out, since that fault has had its verdict.
void JobView::index_comms() {
    std::unordered_set<std::uint64_t> ended;
    for (const ProcRef id : procs_) {
        const Process& rank = process(id);
        if (!rank.ended_by_us) continue;
        recovered_at_ = std::max(recovered_at_, (rank.exit ? rank.exit->at : now_) + signal_spread);
        std::ranges::transform(rank.communicators, std::inserter(ended, ended.end()), &Communicator::id);
    }
    // Under NCCL_COMM_ID a new attempt's communicator has the same id.
    const Moment ended_at = recovered_at_ + -signal_spread;
    comm_index_.reserve(roster_.size() / 2);
    for (const ProcRef id : procs_) {
        for (const Communicator& comm : process(id).communicators) {
            const bool is_over = ended.contains(comm.id) && comm.entered_at <= ended_at;
            if (comm.id == 0 || is_over || repeats_ledger(process(id), comm)) continue;
            const auto [entry, fresh] = comm_index_.try_emplace(comm.id, comms_.size());
            if (fresh) comms_.emplace_back();
            comms_[entry->second].members.push_back({id, &comm});
            if (is_sound(comm) && comm.size > 1) recovered_at_ = std::max(recovered_at_, comm.entered_at);
        }
    }
    std::ranges::for_each(comms_, summarise);
}

bool JobView::has_unfinished(const Communicator& comm) const {
    const CommMembers& own = members_of(comm.id);
    return comm.running != 0 || comm.in_call || comm.in_p2p ||
           (!own.sees_gpu && comm.wrapped && own.collectives_of(comm) > own.fewest_collectives);
}

/// For how long a rank that has ended had been waiting in this communicator.
Seconds JobView::waited_in(const Process& process, const Communicator& comm) const {
    const bool aborted = comm.state == CommunicatorState::aborted;
    if (aborted && comm.profiled) return comm.waited_before_abort;
    // A receive may have been posted early, so it counts only in a rank that was brought down or has aborted.
    const bool p2p_ops = sees_gpu(comm) ? comm.in_p2p : comm.p2p_ops != 0;
    const bool pending =
        (p2p_ops && (aborted || process.exit->signal)) || (has_unfinished(comm) && !comm.in_p2p) ||
        (!sees_gpu(comm) && comm.calls.count != 0 && (is_blocked(process) == true || polls(process)));
    if (!pending) return 0;
    if (aborted) return comm.waited_before_abort;
    return comm.state == CommunicatorState::ready ? process.exit->at - process.advanced_at : 0;
}

const ProcRefs& JobView::procs_under_launcher(const Task& task) const {
    static const ProcRefs none;
    const auto found = launched_.find(&task);
    return found == launched_.end() ? none : found->second;
}

/// Between two programs, a script that runs one rank goes by that rank's number.
void JobView::number_scripts() {
    const auto is_rank = [&](ProcRef id) { return at(id).role == Role::rank; };
    for (const auto& [task, ids] : launched_) {
        if (std::ranges::count_if(ids, is_rank) != 1) continue;
        const ProcRef only = *std::ranges::find_if(ids, is_rank);
        roster_[static_cast<std::size_t>(or_its_script(*this, only))].rank = at(only).rank;
    }
}

const CommMembers& JobView::members_of(std::uint64_t id) const {
    static const CommMembers unknown;
    const auto entry = comm_index_.find(id);
    return entry == comm_index_.end() ? unknown : comms_[entry->second];
}

/// Returns the ranks of attempts that timed out and have been started again.
ProcRefs JobView::pass_over_earlier_attempts() {
    ProcRefs earlier;
    Moment latest = recovered_at_;
    for (const CommMembers& group : comms_) {
        if (std::ranges::none_of(group.members,
                                 [&](const CommMember& member) { return gave_up(member.proc); }))
            continue;
        const std::optional<Moment> again = relaunched_at(*this, group);
        if (!again) continue;
        latest = std::max(latest, *again);
        std::ranges::transform(group.members, std::back_inserter(earlier), &CommMember::proc);
    }
    recovered_at_ = latest;
    sort_unique(earlier);
    return earlier;
}

void JobView::find_cut_off() {
    std::optional<Moment> signalled;
    for (const Task& task : evidence_.tasks) {
        if (task.terminated_at)
            signalled = std::min(signalled.value_or(*task.terminated_at), *task.terminated_at);
    }
    terminated_ = cut_off_ = signalled.has_value();
    if (signalled) {
        now_ = *signalled;
        // With --kill-on-bad-exit the signal follows a death at once, and that death is the cause.
        for (const ProcRef id : procs_) {
            const auto& exit = process(id).exit;
            const bool by_slurm =
                exit && (exit->signal == SIGTERM || exit->signal == SIGINT ||
                         (at(id).task->terminated_at && *at(id).task->terminated_at <= exit->at + 0.02));
            if (by_slurm && exit->at > *signalled + -signal_spread) now_ = std::min(now_, exit->at);
        }
    }
    if (const std::optional<Moment> killed = signalled ? std::nullopt : before_kill_of_step(evidence_)) {
        now_ = *killed;
        terminated_ = cut_off_ = true;
    }
    const ProcRefs earlier = pass_over_earlier_attempts();
    for (const ProcRef id : procs_) {
        if (!gave_up(id) || process(id).exit->at >= now_ || std::ranges::binary_search(earlier, id)) continue;
        now_ = process(id).exit->at;
        given_up_at_ = now_;
        cut_off_ = true;
    }
}

bool JobView::gave_up(ProcRef id) const {
    const Process& rank = process(id);
    if (!rank.exit || rank.exit->at < recovered_at_) return false;
    const bool by_itself = rank.exit->signal == SIGABRT || rank.exit->status.value_or(0) != 0;
    // One that was at work beside its operation has failed for reasons of its own.
    const bool was_working = is_blocked(rank) == false && last_work(rank) > rank.exit->at + -min_timeout;
    return by_itself && !was_working &&
           std::ranges::any_of(rank.communicators, [&](const Communicator& comm) {
               // One that was seen to poll for an operation which a peer never issued was waiting, however
               // briefly.
               const bool polled_in_vain = polls(rank) && comm.error == 0 && has_unfinished(comm);
               return waited_in(rank, comm) >= (polled_in_vain ? 0.5 * min_wait : min_timeout);
           });
}

Seconds JobView::since(Moment moment) const {
    return std::max(0.0, now_ - std::max(moment, evidence_.resumed_at));
}

bool JobView::dead(ProcRef id) const {
    const auto& exit = process(id).exit;
    return exit && (!cut_off_ || exit->at < now_);
}

bool JobView::unreachable(ProcRef id) const {
    return at(id).task->contact == Contact::unreachable && !answering_peers_.contains(at(id).task->node);
}

bool JobView::in_sight(ProcRef id) const {
    const Task& task = *at(id).task;
    if (task.contact == Contact::never) return false;
    return task.contact == Contact::live || process(id).exit ||
           (cut_off_ && now_ - task.heard_at < stillness());
}

RankId JobView::id_of(ProcRef id) const {
    const RankProcess& proc = at(id);
    const auto index = static_cast<int>(id);
    if (evidence_.is_from_logs()) return {proc.rank, proc.host(), index};
    return {proc.rank, proc.host(), index, proc.task->id, proc.process->pid, proc.role == Role::launcher};
}

RankIds JobView::ids_of(const ProcRefs& ids) const {
    RankIds found;
    found.reserve(ids.size());
    std::ranges::transform(ids, std::back_inserter(found), [this](ProcRef id) { return id_of(id); });
    return found;
}

const KeyLines& JobView::key_lines(ProcRef id) const {
    static const KeyLines none;
    const auto task = static_cast<std::size_t>(at(id).task->id);
    const bool known = evidence_.log_evidence && task < evidence_.log_evidence->key_lines.size();
    return known ? evidence_.log_evidence->key_lines[task] : none;
}

}  // namespace nccl_diag
