#include "job.h"

#include <algorithm>
#include <stdexcept>

#include "ledger/layout.h"
#include "sample_data.h"

namespace nccl_diag::simulator {
namespace {

// A step is a forward and a backward pass through the pipeline, with tensor all-reduces in each stage; then
// the data groups' all-reduces; then one of the whole job.
constexpr int tensor_size = gpus_per_node;
constexpr int tensor_operations = 128;
constexpr int data_operations = 4;
constexpr Seconds step_time = 0.25;
constexpr std::uint64_t usual_count = 1 << 20;

Operation all_reduce(std::uint64_t count) {
    return {.function = "AllReduce",
            .count = count,
            .type = "bfloat16",
            .reduction = "sum",
            .fingerprint = ledger::residue(ledger::scramble(count))};
}

Digest followed_by(const Digest& digest, std::uint64_t count) {
    const auto sums =
        ledger::Sums{digest.count, digest.sum, digest.weighted}.then(all_reduce(count).fingerprint);
    return {sums.count, sums.sum, sums.weighted};
}

Digest usual_digest(std::uint64_t operations) {
    static std::vector<Digest> digests(1);
    while (digests.size() <= operations) {
        digests.push_back(followed_by(digests.back(), usual_count));
    }
    return digests[operations];
}

Track track_of(std::uint64_t operations, bool last_is_odd, bool with_history) {
    Track track{.count = operations};
    if (operations == 0) return track;
    for (std::size_t level = ledger::milestone_count; level > 0; --level) {
        const std::uint64_t round = operations >> level * ledger::milestone_bits
                                                      << level * ledger::milestone_bits;
        if (round < operations && round > (track.digests.empty() ? 0 : track.digests.back().count))
            track.digests.push_back(usual_digest(round));
    }
    track.digests.push_back(last_is_odd ? followed_by(usual_digest(operations - 1), usual_count / 2)
                                        : usual_digest(operations));
    if (!with_history) return track;
    track.history = History{.digest = track.digests.back(),
                            .shapes = {{all_reduce(usual_count), 1}},
                            .recent = std::vector<int>(std::min(operations, ledger::recent_count))};
    if (last_is_odd) {
        track.history->shapes.push_back({all_reduce(usual_count / 2), operations});
        track.history->recent.back() = 1;
    }
    return track;
}

enum Axis : std::uint8_t { world, tensor, data, pipeline };

}  // namespace

/// How far a rank gets in the step that hangs.
struct Job::Advance {
    std::array<int, 3> collectives{};  ///< By axis.
    int p2p_ops = 0;  ///< Of: receive forward, send forward, receive backward, send backward.
    std::optional<Axis> waits_in;
};

Job::Job(int tasks, int ranks_per_task, int culprit, Fault fault, Moment began_at)
    : tasks_(tasks),
      ranks_per_task_(ranks_per_task),
      stages_(tasks * ranks_per_task % (5 * tensor_size) == 0 ? 5 : 4),
      culprit_(culprit),
      fault_(fault),
      began_at_(began_at) {
    if (tasks * ranks_per_task % (stages_ * tensor_size) != 0)
        throw std::invalid_argument("the number of ranks must be a multiple of 32 or 40");
    if (fault == Fault::missing) hung_at_ = began_at;
}

Job::Advance Job::advance_of(int rank) const {
    const int replica_size = stages_ * tensor_size;
    const Advance in_data{{0, tensor_operations, 1}, 4, data};
    const Advance in_world{{1, tensor_operations, data_operations}, 4, world};
    if (!hung_at_) return {};
    if (fault_ == Fault::inside) return in_world;
    if (fault_ == Fault::mismatch) return (rank - culprit_) % replica_size == 0 ? in_data : in_world;
    if (rank / replica_size != culprit_ / replica_size) return in_data;
    if (rank / tensor_size < culprit_ / tensor_size) return {{0, tensor_operations / 2, 0}, 3, pipeline};
    if (rank / tensor_size > culprit_ / tensor_size) return {{}, 1, pipeline};
    return rank == culprit_ ? Advance{{}, 1} : Advance{{0, 1, 0}, 1, tensor};
}

std::vector<Communicator> Job::communicators(int rank, Moment now, Detail detail) const {
    const int ranks = tasks_ * ranks_per_task_;
    const int replica_size = stages_ * tensor_size;
    const int stage = rank / tensor_size % stages_;
    const auto comm = [&](Axis axis, int first_member, int place, int size) {
        return Communicator{.serial = 1U + axis,
                            .id = ledger::scramble(4U * first_member + axis + 1),
                            .origin = axis == world ? Origin::unique_id : Origin::split,
                            .rank = place,
                            .size = size,
                            .init_call = axis == world ? "ncclCommInitRankConfig" : "ncclCommSplit",
                            .parent_serial = axis == world ? 0U : 1U,
                            .child_number = axis,
                            .entered_at = began_at_,
                            .changed_at = hung_at_.value_or(now),
                            .wrapped = true};
    };
    std::vector<Communicator> all{comm(world, 0, rank, ranks)};
    if (fault_ == Fault::missing) return all;
    all.front().children = 3;
    all.push_back(comm(tensor, rank - rank % tensor_size, rank % tensor_size, tensor_size));
    all.push_back(comm(data, rank % replica_size, rank / replica_size, ranks / replica_size));
    all.push_back(comm(pipeline, rank - stage * tensor_size, stage, stages_));
    for (Communicator& one : all) {
        one.state = CommunicatorState::ready;
        one.nccl_hash = one.id;
        one.thread = 1;
    }

    const auto steps = 1 + static_cast<std::uint64_t>((hung_at_.value_or(now) - began_at_) / step_time);
    const Advance advance = advance_of(rank);
    for (const auto& [axis, per_step] :
         {std::pair(world, 1), {tensor, tensor_operations}, {data, data_operations}}) {
        Communicator& one = all[axis];
        const bool odd = hung_at_ && fault_ == Fault::mismatch && rank == culprit_ && axis == data;
        one.calls = track_of(steps * per_step + advance.collectives[axis], odd, detail.histories);
    }
    Communicator& line = all[pipeline];
    const auto nth = [&](int place) {
        return P2pCounts{.called = steps + (advance.p2p_ops >= place ? 1 : 0)};
    };
    if (stage > 0) line.peers.push_back({.peer = stage - 1, .sends = nth(4), .receives = nth(1)});
    if (stage + 1 < stages_) line.peers.push_back({.peer = stage + 1, .sends = nth(2), .receives = nth(3)});
    for (const PeerTraffic& traffic : line.peers) {
        line.p2p_ops += traffic.sends.called + traffic.receives.called;
    }
    if (!detail.detail) line.peers.clear();
    return all;
}

Task Job::task(int id) const {
    const int first = id * ranks_per_task_;
    return {.id = id,
            .node = node_of(first),
            .hostname = node_of(first) + ".cluster.example",
            .contact = Contact::live,
            .interfaces = interfaces_of(first),
            .versions = {{"GPU driver", "580.95.05"}, {"kernel", "6.8.0-85-generic"}}};
}

Setup Job::setup(int task) const {
    const int first = task * ranks_per_task_;
    Setup setup{.checked = true, .network_id = node_of(first)};
    if (first % gpus_per_node == 0) {
        for (const auto& [name, value] : environment()) {
            setup.variables.push_back({name, value, SetBy::user});
        }
    }
    for (int rank = first; rank < first + ranks_per_task_; ++rank) {
        setup.processes.push_back({.pid = 1000 + rank});
    }
    return setup;
}

Process Job::process(int rank, Moment now, Detail detail) const {
    static const SharedVariables variables = environment();
    const bool in_init = fault_ == Fault::missing;
    Process process{.pid = 1000 + rank,
                    .is_task = ranks_per_task_ == 1,
                    .program = "python",
                    .started_at = began_at_,
                    .state_since = began_at_,
                    .nccl_loaded = true,
                    .advanced_at = hung_at_.value_or(now)};
    if (ranks_per_task_ > 1) {
        process.declared_rank = rank;
        process.local_rank = rank % ranks_per_task_;
    }
    if (hung_at_ && now - *hung_at_ > 1) {
        process.activity = Activity{.since = *hung_at_ + 1, .until = now};
        // Only a stack tells spinning from work.
        const bool spins = !in_init && advance_of(rank).waits_in;
        if (spins && !detail.stacks_taken) process.activity->computed_at = now;
    }
    if (in_init && rank == culprit_) return process;
    process.probed = process.driver_probed = true;
    process.communicators = communicators(rank, now, detail);
    process.log = log_of(rank, in_init ? InitStage::rendezvous : InitStage::complete, began_at_);
    process.environment = variables;
    if (detail.histories) process.connections = connections_of(rank);
    if (detail.histories && detail.stacks_taken) process.log.tail = log_tail(rank);
    return process;
}

std::vector<StepSpan> Job::steps_after(std::uint64_t last, Moment now) const {
    std::vector<StepSpan> spans;
    for (std::uint64_t step = last + 1;
         began_at_ + static_cast<double>(step) * step_time < hung_at_.value_or(now); ++step) {
        spans.push_back({step, 1, step_time, step_time, began_at_ + static_cast<double>(step) * step_time,
                         tensor_operations});
    }
    return spans;
}

Stacks Job::stacks(int rank, Moment now) const {
    const std::optional<Axis> axis = advance_of(rank).waits_in;
    const bool in_init = fault_ == Fault::missing;
    const bool waits = in_init ? rank != culprit_ : axis.has_value();
    const char* const wait = in_init ? "ncclCommInitRankConfig" : "cudaStreamSynchronize";
    const int line = in_init ? 20 : 200 + 10 * axis.value_or(world) + rank / tensor_size % stages_;
    Stacks stacks{.taken_at = now, .threads = waits ? threads_in(wait, line) : threads_in("flock", 40)};
    for (int tid = 1000 + rank; ThreadStack & thread : stacks.threads) {
        thread.tid = tid++;
    }
    return stacks;
}

}  // namespace nccl_diag::simulator
