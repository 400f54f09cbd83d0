#include "observation.h"

#include <algorithm>
#include <csignal>
#include <map>

#include "ledger/layout.h"

namespace nccl_diag::model {
namespace {

int rank_within(const Job& job, int group, int rank) {
    return static_cast<int>(std::ranges::find(job.groups[group], rank) - job.groups[group].begin());
}

void add_to(Track& track, const Operation& operation) {
    History& history = track.history ? *track.history : track.history.emplace();
    const Digest& old = history.digest;
    const ledger::Sums sums = ledger::Sums{old.count, old.sum, old.weighted}.then(operation.fingerprint);
    history.digest = {sums.count, sums.sum, sums.weighted};
    track.count = sums.count;
    track.digests = {history.digest};
    const auto place =
        std::ranges::find(history.shapes, operation, &Shape::operation) - history.shapes.begin();
    if (place == std::ssize(history.shapes)) history.shapes.push_back({operation, sums.count});
    history.recent.push_back(static_cast<int>(place));
    if (history.recent.size() > ledger::recent_count) history.recent.erase(history.recent.begin());
}

Communicator new_comm(const Job& job, int rank, int group, bool ready) {
    const auto split = static_cast<std::uint32_t>(job.splits[group]);
    const bool placed = ready || split == 0;
    return {.id = id_of_group(group),
            .origin = split != 0 ? Origin::split : Origin::unique_id,
            .rank = placed ? rank_within(job, group, rank) : -1,
            .size = placed ? static_cast<int>(job.groups[group].size()) : 0,
            .init_call = split != 0 ? "ncclCommSplit" : "ncclCommInitRank",
            .parent_serial = split != 0 ? 1U : 0U,
            .child_number = split,
            .state = ready ? CommunicatorState::ready : CommunicatorState::initialising,
            .entered_at = ready ? Moment{1} : stopped_at,
            .changed_at = stopped_at,
            .wrapped = job.wrapped,
            .profiled = job.profiled && ready};
}

void add_p2p(const Job& job, const Call& call, bool begun, bool running, Communicator& comm) {
    const int peer = rank_within(job, call.group, call.peer);
    auto traffic = std::ranges::lower_bound(comm.peers, peer, {}, &PeerTraffic::peer);
    if (traffic == comm.peers.end() || traffic->peer != peer) traffic = comm.peers.insert(traffic, {peer});
    P2pCounts& p2p_ops = call.kind == Call::Kind::send ? traffic->sends : traffic->receives;
    ++comm.p2p_ops;
    p2p_ops.called += job.wrapped ? 1 : 0;
    p2p_ops.launched += job.profiled ? 1 : 0;
    p2p_ops.started += begun ? 1 : 0;
    if (running) p2p_ops.running = comm.in_p2p = true;
}

/// The model has one stream for each rank, and sends that wait for their receives.
Queued queued_for(const Job& job, const Call& call, std::size_t index, const Communicator& comm) {
    if (call.kind == Call::Kind::collective)
        return {.ticket = index,
                .first = comm.calls.count,
                .last = comm.calls.count,
                .blocking = Blocking::always};
    const int peer = rank_within(job, call.group, call.peer);
    const PeerTraffic& traffic = *std::ranges::find(comm.peers, peer, &PeerTraffic::peer);
    const bool sends = call.kind == Call::Kind::send;
    const std::uint64_t number = (sends ? traffic.sends : traffic.receives).called;
    return {index,  0,      sends ? QueuedKind::send : QueuedKind::receive, peer,
            number, number, sends ? Blocking::probably : Blocking::always};
}

std::vector<Communicator> views_of(const Job& job, int id) {
    const Rank& rank = job.ranks[id];
    std::vector<Communicator> views;
    std::map<int, std::size_t> comm_of;
    for (std::size_t index = 0; index < rank.issued; ++index) {
        const Call& call = rank.program[index];
        if (call.kind == Call::Kind::init) {
            comm_of[call.group] = views.size();
            views.push_back(new_comm(job, id, call.group, index < rank.finished));
            views.back().serial = views.size();
            views.front().children = views.back().child_number;
            continue;
        }
        Communicator& comm = views[comm_of.at(call.group)];
        const bool begun = job.profiled && index < rank.begun;
        const bool running = begun && index >= rank.finished;
        comm.thread = job.wrapped ? 1000 + id : 0;
        if (call.kind == Call::Kind::collective) {
            if (job.wrapped) add_to(comm.calls, call.operation);
            if (job.profiled) add_to(comm.launches, call.operation);
            if (begun) comm.started = comm.launches.count;
            if (running) comm.running = comm.started;
        } else {
            add_p2p(job, call, begun, running, comm);
        }
        if (job.wrapped) comm.queued.push_back(queued_for(job, call, index, comm));
        for (Communicator& each : views) {
            if (call.then_waits && index < rank.finished) each.queued.clear();
        }
    }
    return views;
}

Process process_for(const Job& job, int id, Moment now) {
    const Rank& rank = job.ranks[id];
    Process process{.pid = 1000 + id,
                    .is_task = !job.under_launcher,
                    .declared_rank = job.under_launcher ? std::optional(id) : std::nullopt,
                    .program = "train",
                    .nccl_loaded = true,
                    .probed = rank.issued > 0,
                    .driver_probed = job.wrapped && rank.issued > 1,
                    .advanced_at = rank.issued > 0 ? stopped_at : Moment{},
                    .communicators = views_of(job, id),
                    .activity = Activity{.since = std::min(now, stopped_at + 0.5), .until = now},
                    .stacks = Stacks{.taken_at = now}};
    if (job.under_launcher) process.local_rank = id % job.ranks_per_node;
    if (rank.done()) {
        for (Communicator& comm : process.communicators) {
            comm.state = CommunicatorState::destroyed;
        }
        end_with(process, {.at = stopped_at, .status = 0});
    } else if (!job.traceable) {
        process.stacks->problem = "tracing is forbidden";
        // Only a stack tells spinning from work.
        if (rank.held()) process.activity->computed_at = now;
    } else {
        const bool in_init = rank.held() && rank.program[rank.finished].kind == Call::Kind::init;
        process.stacks->threads = {{.tid = process.pid, .main = true, .busy = rank.held()}};
        const bool polls = job.polls && rank.held() && !in_init;
        if (polls) process.activity->polls_per_second = 10;
        place_in(process, in_init       ? "ncclCommInitRank"
                          : polls       ? "usleep"
                          : rank.held() ? "cudaStreamSynchronize"
                                        : "flock");
    }
    return process;
}

}  // namespace

Evidence observe(Job& job, Seconds age) {
    run(job);
    Evidence evidence{.step = "7.0",
                      .thresholds = {.grace = 60, .timeout = 1800, .may_end = true},
                      .now = stopped_at + age,
                      .over = std::ranges::all_of(job.ranks, &Rank::done)};
    for (int rank = 0; rank < std::ssize(job.ranks); ++rank) {
        if (!job.under_launcher || rank % job.ranks_per_node == 0) {
            Task& task = evidence.tasks.emplace_back();
            task = {.id = static_cast<int>(evidence.tasks.size()) - 1,
                    .node = host_of(job, rank),
                    .contact = evidence.over ? Contact::finished : Contact::live,
                    .heard_at = evidence.now};
            if (job.under_launcher) task.processes = {{.pid = 1, .is_task = true, .program = "torchrun"}};
        }
        evidence.tasks.back().processes.push_back(process_for(job, rank, evidence.now));
    }
    return evidence;
}

std::string host_of(const Job& job, int rank) {
    return "n" + std::to_string(rank / job.ranks_per_node);
}

Task& task_of(Evidence& evidence, const Job& job, int rank) {
    return evidence.tasks[job.under_launcher ? rank / job.ranks_per_node : rank];
}

Process& process_of(Evidence& evidence, const Job& job, int rank) {
    return *std::ranges::find(task_of(evidence, job, rank).processes, 1000 + rank, &Process::pid);
}

void place_in(Process& process, const std::string& function) {
    for (ThreadStack& thread : process.stacks->threads) {
        thread.frames = {{.function = "main", .file = "train.cpp", .line = 40, .module = "train"},
                         {.function = function, .module = "libc.so.6"}};
    }
}

void add_thread(Process& process, const Frames& frames, bool busy) {
    if (!process.stacks || process.stacks->threads.empty()) return;
    process.stacks->threads.push_back({.tid = process.pid + 10'000, .busy = busy, .frames = frames});
}

void cancel(Evidence& evidence) {
    evidence.over = true;
    for (Task& task : evidence.tasks) {
        task.contact = Contact::finished;
        task.terminated_at = evidence.now;
        for (Process& process : task.processes) {
            if (!process.exit) process.exit = Exit{.at = evidence.now, .signal = SIGTERM};
        }
    }
}

void end_with(Process& process, Exit exit) {
    process.exit = exit;
    process.activity.reset();
    process.stacks.reset();
}

}  // namespace nccl_diag::model
