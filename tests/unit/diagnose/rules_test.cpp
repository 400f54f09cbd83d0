#include <csignal>
#include <utility>

#include "diagnose/diagnose.h"
#include "diagnose/job_view.h"
#include "diagnose/policy.h"
#include "observation.h"
#include "report/wording.h"
#include "testing.h"

namespace nccl_diag::model {
namespace {

std::string all_said(const Verdict& verdict) {
    std::string text = text_of(verdict).summary;
    for (const std::string& line : text_of(verdict).details) {
        text += '\n' + line;
    }
    return text;
}

bool says(const Verdict& verdict, std::string_view words) {
    UNSCOPED_INFO(all_said(verdict));
    return contains(all_said(verdict), words);
}

const std::vector<Culprit> rank_2{{.rank = 2, .host = "n2"}};

TEST_CASE("one odd operation is found long after it has left the history") {
    Job job = data_parallel_job(3, 700);
    job.ranks[2].program[11].operation = all_reduce(512);
    const Verdict verdict = diagnose(observe(job, 1)).verdict;
    CHECK(verdict.culprits == rank_2);
    CHECK(says(verdict, "at its collective 11"));
    CHECK(says(verdict, "512"));
    CHECK(says(verdict, "1024"));
}

TEST_CASE("a mismatch stays proved while the ranks run on from the histories that showed it") {
    Job job = data_parallel_job(4, 60);
    job.ranks[2].program[11].operation = all_reduce(512);
    Job earlier = job;
    for (int rank = 0; rank < 4; ++rank) {
        job.ranks[rank].host_stops_at = rank == 2 ? 50 : 51;
        earlier.ranks[rank].host_stops_at = rank == 2 ? 20 : 21;
    }
    Evidence evidence = observe(job, 0.1);
    Evidence then = observe(earlier, 0.1);
    for (int rank = 0; rank < 4; ++rank) {
        process_of(evidence, job, rank).communicators[0].calls.history =
            process_of(then, earlier, rank).communicators[0].calls.history;
    }
    const Verdict verdict = diagnose(evidence).verdict;
    CHECK((verdict.cause == Cause::collective_mismatch && verdict.culprits == rank_2));
}

TEST_CASE("of two differences the first is named, with its own culprit") {
    Job job = data_parallel_job(5, 20);
    job.ranks[2].program[4].operation = all_reduce(1);
    job.ranks[0].program[9].operation = all_reduce(2);
    const Verdict verdict = diagnose(observe(job, 1)).verdict;
    CHECK(verdict.culprits == rank_2);
    CHECK(says(verdict, "at its collective 4"));
}

TEST_CASE("a mismatch after which the awaited rank waits for its GPU is stuck") {
    Job job = data_parallel_job(4, 20);
    job.ranks[2].program[11].operation = all_reduce(512);
    job.ranks[2].host_stops_at = 12;
    Evidence evidence = observe(job, 4);
    CHECK(diagnose(evidence).verdict.stall_class == StallClass::idle);
    place_in(process_of(evidence, job, 2), "cudaLaunchKernel");
    const Verdict verdict = diagnose(evidence).verdict;
    CHECK((verdict.cause == Cause::collective_mismatch && verdict.stall_class == StallClass::stuck));
}

TEST_CASE("a task that never spoke is named only where no other could be the one missing") {
    Job job = data_parallel_job(6, 8);
    job.ranks_per_node = 2;
    job.ranks[2].host_stops_at = 0;
    const auto verdict_without = [&](std::initializer_list<int> ranks, Contact contact) {
        Evidence evidence = observe(job, 3000);
        for (const int rank : ranks) {
            task_of(evidence, job, rank) = {.id = rank, .node = host_of(job, rank), .contact = contact};
        }
        Verdict verdict = diagnose(evidence).verdict;
        CHECK(verdict.stall_class == StallClass::unseen);
        return verdict;
    };
    CHECK(verdict_without({2}, Contact::never).culprits == std::vector<Culprit>{{.rank = 2, .host = "n1"}});
    CHECK(verdict_without({2, 3}, Contact::never).culprits == std::vector<Culprit>{{.host = "n1"}});
    CHECK(verdict_without({2, 4}, Contact::never).culprits.empty());
    CHECK(verdict_without({2}, Contact::lost).culprits.empty());
}

TEST_CASE("the OOM killer is named") {
    Job job = data_parallel_job(4, 8);
    job.ranks[2].host_stops_at = 3;
    Evidence evidence = observe(job, 3);
    end_with(process_of(evidence, job, 2), {.at = stopped_at, .signal = SIGKILL, .out_of_memory = true});
    const Verdict verdict = diagnose(evidence).verdict;
    CHECK(verdict.culprits == rank_2);
    CHECK(says(verdict, "(OOM) killer"));
}

Evidence after_death_of_rank_2(const auto& alter_survivor) {
    Job job = data_parallel_job(4, 8);
    job.profiled = true;
    job.ranks[2].host_stops_at = 3;
    Evidence evidence = observe(job, 3);
    end_with(process_of(evidence, job, 2), {.at = stopped_at, .signal = SIGKILL});
    for (const int rank : {0, 1, 3}) {
        Process& process = process_of(evidence, job, rank);
        Communicator& comm = process.communicators.front();
        comm.error = 6;
        alter_survivor(process, comm);
    }
    return evidence;
}

TEST_CASE("a death is told although the error that it causes silences the others' profilers") {
    const std::string place = GENERATE("cudaStreamSynchronize", "", "save_checkpoint");
    const Cause cause = place == "save_checkpoint" ? Cause::healthy : Cause::rank_died;
    CAPTURE(place);
    const Evidence evidence = after_death_of_rank_2([&](Process& process, Communicator& comm) {
        comm.started = std::exchange(comm.running, 0) - 1;
        place_in(process, place);
        if (place.empty()) process.stacks.reset();
    });
    const Verdict verdict = diagnose(evidence).verdict;
    CHECK(verdict.cause == cause);
    if (cause == Cause::rank_died)
        CHECK((verdict.culprits == rank_2 && verdict.stall_class == StallClass::forever));
}

TEST_CASE("ranks that spin after a death and an error, with nothing queued, are asked for their stacks") {
    const Evidence evidence = after_death_of_rank_2([&](Process& process, Communicator& comm) {
        comm.running = 0;
        comm.started = comm.launches.count;
        process.stacks.reset();
        process.activity->computed_at = process.activity->until;
    });
    CHECK(assess(evidence).requests.stacks == std::vector{0, 1, 3});
}

TEST_CASE("where most ranks finish, the one that issues another collective is at fault") {
    const bool fails = GENERATE(false, true);
    Job job = data_parallel_job(4, 8);
    job.ranks[0].host_stops_at = job.ranks[1].host_stops_at = job.ranks[3].host_stops_at = 3;
    Evidence evidence = observe(job, 5);
    for (const int rank : {0, 1, 3}) {
        end_with(process_of(evidence, job, rank), {.at = stopped_at + 0.3 * rank, .status = 0});
    }
    if (fails) {
        evidence.over = true;
        end_with(process_of(evidence, job, 2), {.at = stopped_at + 1, .status = 1});
        process_of(evidence, job, 2).communicators[0].error = 6;
    }
    const Verdict verdict = diagnose(evidence).verdict;
    CHECK(verdict.cause == Cause::collective_mismatch);
    CHECK(verdict.culprits == rank_2);
    CHECK(says(verdict, "ranks 0-1,3 finished after 2 collectives"));
}

TEST_CASE("where half of the ranks leave early, the first is no more at fault than the other") {
    Job job = data_parallel_job(4, 8);
    job.ranks[0].host_stops_at = job.ranks[3].host_stops_at = 3;
    Evidence evidence = observe(job, 5);
    for (const int rank : {0, 3}) {
        end_with(process_of(evidence, job, rank), {.at = stopped_at + 0.3 * rank, .status = 0});
    }
    const Verdict verdict = diagnose(evidence).verdict;
    CHECK(verdict.cause == Cause::rank_died);
    CHECK(verdict.culprits == std::vector<Culprit>{{.rank = 0, .host = "n0"}, {.rank = 3, .host = "n3"}});
}

TEST_CASE("a rank that loses a peer while Slurm kills the step has found no fault") {
    const auto [killed, cause] = GENERATE(std::pair(3, Cause::healthy), std::pair(1, Cause::unknown));
    Job job = data_parallel_job(4, 8);
    job.ranks[0].host_stops_at = 3;
    Evidence evidence = observe(job, 0.1);
    evidence.over = true;
    for (int rank = 0; rank < 4; ++rank) {
        evidence.tasks[rank].contact = rank < killed ? Contact::lost : Contact::finished;
        if (rank < killed) continue;
        Process& process = process_of(evidence, job, rank);
        process.log.events.push_back({.kind = FaultKind::peer_closed, .at = stopped_at});
        end_with(process, {.at = stopped_at + 0.05, .status = 1});
    }
    CHECK(diagnose(evidence).verdict.cause == cause);
}

TEST_CASE("a step that is killed with its agents is judged as it was just before") {
    Job job = data_parallel_job(4, 6);
    job.ranks[2].host_stops_at = 3;
    Evidence evidence = observe(job, 20);
    evidence.over = true;
    for (Task& task : evidence.tasks) {
        task.contact = Contact::lost;
        task.heard_at = evidence.now + -0.4;
    }
    // This rank's agent outlived it by a moment.
    evidence.tasks[0].contact = Contact::finished;
    process_of(evidence, job, 0).exit = Exit{.at = evidence.now + -0.1, .signal = SIGKILL};
    const Verdict verdict = diagnose(evidence).verdict;
    CHECK(verdict.cause == Cause::rank_behind);
    CHECK(verdict.culprits == std::vector<Culprit>{{.rank = 2, .host = host_of(job, 2)}});
}

TEST_CASE("a SIGKILL for the whole step is no rank's death, however many agents report it") {
    Job job = data_parallel_job(4, 6);
    job.ranks[0].host_stops_at = 3;
    Evidence evidence = observe(job, 3);
    evidence.over = true;
    const int reporting = GENERATE(0, 1, 2, 3, 4);
    for (Task& task : evidence.tasks) {
        task.contact = task.id < reporting ? Contact::finished : Contact::lost;
        task.heard_at = evidence.now + -0.2 + 0.04 * task.id;
        if (task.id < reporting)
            end_with(process_of(evidence, job, task.id), {.at = task.heard_at, .signal = SIGKILL});
    }
    CAPTURE(reporting);
    CHECK(diagnose(evidence).verdict.cause != Cause::rank_died);
    CHECK(before_kill_of_step(evidence).has_value());

    SECTION("but a rank that was killed a second before the others is the culprit") {
        evidence.tasks[0].contact = Contact::finished;
        evidence.tasks[0].heard_at = evidence.now + -1.2;
        end_with(process_of(evidence, job, 0), {.at = evidence.now + -1.2, .signal = SIGKILL});
        CHECK(diagnose(evidence).verdict.cause == Cause::rank_died);
        CHECK(diagnose(evidence).verdict.culprits == std::vector<Culprit>{{.rank = 0, .host = "n0"}});
    }
}

TEST_CASE("a rank that gives up at its framework's timeout is not the culprit") {
    Job job = data_parallel_job(4, 8);
    job.ranks[2].host_stops_at = 3;
    Evidence evidence = observe(job, 603);
    end_with(process_of(evidence, job, 0), {.at = stopped_at + 600, .signal = SIGABRT});
    const Verdict verdict = diagnose(evidence).verdict;
    CHECK(verdict.cause == Cause::rank_behind);
    CHECK(verdict.culprits == rank_2);
}

TEST_CASE("without the probe, a rank that works within NCCL's init is not missing from it") {
    Job job = data_parallel_job(4, 8);
    job.ranks[2].host_stops_at = 3;
    Evidence evidence = observe(job, 30);
    for (int rank = 0; rank < 4; ++rank) {
        Process& process = process_of(evidence, job, rank);
        process.communicators.clear();
        process.log = {};
        if (rank == 2) continue;
        process.stacks->threads.front().frames = {{.function = "main", .file = "train.cpp", .line = 23},
                                                  {.function = "ncclCommInitRank", .module = "libnccl.so.2"},
                                                  {.function = "bootstrapInit", .module = "libnccl.so.2"}};
    }
    Process& late = process_of(evidence, job, 1);
    late.stacks->taken_at = evidence.now + -25;
    late.activity->files_at = evidence.now + -20;
    const Verdict verdict = diagnose(evidence).verdict;
    CHECK(verdict.cause == Cause::rank_missing);
    CHECK(verdict.culprits == rank_2);
}

TEST_CASE("a rank that waits in MPI for another is not the culprit") {
    Job job = data_parallel_job(4, 8);
    job.ranks[1].host_stops_at = job.ranks[2].host_stops_at = 3;
    Evidence evidence = observe(job, 15);
    place_in(process_of(evidence, job, 1), "MPI_Barrier");
    CHECK(diagnose(evidence).verdict.culprits == rank_2);
}

TEST_CASE("a library's busy thread does not hide where the program is") {
    Job job = data_parallel_job(4, 8);
    job.ranks[2].host_stops_at = 3;
    Evidence evidence = observe(job, 15);
    const Frame pool = GENERATE(Frame{.function = "blas_thread_server", .module = "libopenblas.so.0"},
                                Frame{.module = "libcuda.so.1"});
    process_of(evidence, job, 2).stacks->threads.push_back({.busy = true, .moved = true, .frames = {pool}});
    CHECK(diagnose(evidence).verdict.place == "train.cpp:40");
}

TEST_CASE("losing a task's agent blames nobody and ends nothing") {
    Job job = data_parallel_job(4, 8);
    job.ranks[2].host_stops_at = 3;
    Evidence evidence = observe(job, 4000);
    task_of(evidence, job, 2).contact = GENERATE(Contact::lost, Contact::silent);
    task_of(evidence, job, 2).heard_at = stopped_at;
    const Verdict verdict = diagnose(evidence).verdict;
    CHECK(verdict.culprits.empty());
    CHECK(verdict.stall_class == StallClass::unseen);
}

TEST_CASE("a rank that NCCL is still starting up is at work, until that has lasted too long") {
    Job job = data_parallel_job(4, 8);
    job.ranks[0].jams_at = 0;
    const auto verdict_after = [&](Seconds age) {
        Evidence evidence = observe(job, age);
        for (Task& task : evidence.tasks) {
            task.processes.front().log.stage =
                task.id == 2 ? InitStage::interface_chosen : InitStage::rendezvous;
        }
        return diagnose(evidence).verdict;
    };
    CHECK(verdict_after(200).stall_class <= StallClass::working);
    CHECK(verdict_after(300).cause == Cause::init_stall);
    CHECK(verdict_after(300).culprits == rank_2);
}

TEST_CASE("a rank is a straggler only by a record as recent as the others'") {
    Job job = data_parallel_job(4, 8);
    job.profiled = true;
    Evidence evidence = observe(job, 0);
    for (Task& task : evidence.tasks) {
        task.contact = Contact::live;
        task.processes.front().exit.reset();
        Communicator& comm = task.processes.front().communicators.front();
        comm.started = 100;
        comm.time_inside = task.id == 2 ? TimeInside{0.1, {2, 2, 0, 0}} : TimeInside{9, {90, 90, 0, 0}};
    }
    const auto named = [&] {
        const std::vector<Verdict> findings = diagnose(evidence).findings;
        return std::ranges::count(findings, Cause::straggler, &Verdict::cause);
    };
    REQUIRE(named() == 1);
    SECTION("its agent is frozen, and not yet missed") {
        process_of(evidence, job, 2).communicators.front().started = 3;
    }
    SECTION("its agent was lost just before all slowed down") {
        evidence.tasks[2].contact = Contact::lost;
    }
    CHECK(named() == 0);
}

TEST_CASE("where one group's stacks show a wait for their GPUs, the other ranks are asked for theirs") {
    Job job = data_parallel_job(2, 4);
    add_beside(job, data_parallel_job(2, 4));
    job.profiled = false;
    job.ranks[0].jams_at = job.ranks[2].jams_at = 4;
    Evidence evidence = observe(job, 8);
    for (const int rank : {2, 3}) {
        process_of(evidence, job, rank).stacks.reset();
        process_of(evidence, job, rank).activity->computed_at = evidence.now;
    }
    CHECK(assess(evidence).requests.stacks == std::vector{2, 3});
}

TEST_CASE("a debugger is used only on ranks that are about to be ended, and does not put that end off") {
    Job job = data_parallel_job(4, 8);
    job.profiled = false;
    job.ranks[0].jams_at = 3;
    CHECK(assess(observe(job, 1790)).requests.kernels.empty());

    Evidence evidence = observe(job, 1800);
    CHECK(assess(evidence).requests.kernels.size() == 4);
    evidence.thresholds.may_end = false;
    CHECK(assess(evidence).requests.kernels.empty());

    evidence.thresholds.may_end = true;
    for (const int rank : {0, 1, 2, 3}) {
        process_of(evidence, job, rank).kernels = {.asked_at = evidence.now,
                                                   .names = {rank == 2 ? "attention" : "ncclDevKernel"}};
    }
    const Diagnosis diagnosis = diagnose(evidence);
    CHECK(diagnosis.verdict.culprits == std::vector<Culprit>{{2, host_of(job, 2)}});
    CHECK(Policy().decide(evidence, diagnosis).end);
}

TEST_CASE("a still job is not ended while the debugger looks for its kernel") {
    Job job = data_parallel_job(4, 8);
    job.traceable = true;
    for (Rank& rank : job.ranks) {
        rank.host_stops_at = rank.program.size() - 1;
        rank.program[rank.host_stops_at - 1].then_waits = true;
    }
    Evidence evidence = observe(job, 62);
    evidence.thresholds.idle_timeout = 60;
    CHECK(Policy().decide(evidence, diagnose(evidence)).end);
    process_of(evidence, job, 0).kernels = {.asked_at = evidence.now + -6, .pending = true};
    CHECK(diagnose(evidence).verdict.cause == Cause::job_stalled);
    CHECK_FALSE(Policy().decide(evidence, diagnose(evidence)).end);
}

TEST_CASE("a GPU that was once seen busy is asked again") {
    Job job = data_parallel_job(4, 8);
    job.ranks[0].jams_at = 3;
    Evidence evidence = observe(job, 30);
    Process& process = process_of(evidence, job, 2);
    process.activity->gpu_at = process.stacks->taken_at = stopped_at + 6;
    CHECK(assess(evidence).requests.stacks == std::vector{2});
}

TEST_CASE("the host of PyTorch's store waits for the rank that has not joined, however busily it polls") {
    Job job = data_parallel_job(4, 8);
    for (Rank& rank : job.ranks) {
        rank.host_stops_at = 0;
    }
    Evidence evidence = observe(job, 30);
    for (const int rank : {1, 3}) {
        place_in(process_of(evidence, job, rank), "c10d::ProcessGroupNCCL::broadcastUniqueNCCLID");
    }
    Process& host = process_of(evidence, job, 0);
    host.activity->network_at = evidence.now;
    place_in(host, "c10d::TCPStore::waitForWorkers");
    CHECK(diagnose(evidence).verdict.culprits == rank_2);
    host.stacks.reset();
    CHECK(std::ranges::count(assess(evidence).requests.stacks, 0) == 1);
}

TEST_CASE("ranks joined only by peer-to-peer links stall there") {
    Job job = data_parallel_job(4, 8);
    job.ranks[0].jams_at = 3;
    Evidence evidence = observe(job, 15);
    CHECK(diagnose(evidence).verdict.cause == Cause::collective_stall);
    for (Task& task : evidence.tasks) {
        task.processes.front().log.links = {"P2P/CUMEM"};
    }
    CHECK(diagnose(evidence).verdict.cause == Cause::p2p_stall);
}

TEST_CASE("a device's error is told with host and device, unless it is another job's GPU") {
    Job job = data_parallel_job(4, 8);
    job.ranks[0].jams_at = 3;
    Evidence evidence = observe(job, 15);
    process_of(evidence, job, 2).log.gpus = {"0000:1b:00.0"};
    const auto verdict_after = [&](FaultKind kind, const std::string& device) {
        task_of(evidence, job, 2).events = {{.kind = kind, .at = stopped_at, .device = device}};
        return diagnose(evidence).verdict;
    };
    CHECK(verdict_after(FaultKind::port_down, "mlx5_0:1").cause == Cause::rdma_error);
    CHECK(verdict_after(FaultKind::port_down, "mlx5_0:1").culprits ==
          std::vector<Culprit>{{.host = "n2", .device = "mlx5_0:1"}});
    CHECK(verdict_after(FaultKind::gpu_error, "0000:1b:00").culprits ==
          std::vector<Culprit>{{2, "n2", "0000:1b:00.0"}});
    CHECK(verdict_after(FaultKind::gpu_error, "0000:9c:00").cause == Cause::collective_stall);
}

TEST_CASE("a rank that exits after its GPU has failed is a GPU's error") {
    Job job = data_parallel_job(4, 8);
    job.ranks[2].host_stops_at = 3;
    Evidence evidence = observe(job, 5);
    process_of(evidence, job, 2).log.gpus = {"0000:1b:00.0"};
    end_with(process_of(evidence, job, 2), {.at = stopped_at, .status = 1});
    task_of(evidence, job, 2).events = {
        {.kind = FaultKind::gpu_error, .at = stopped_at + -1, .device = "0000:1b:00", .code = 79}};
    if (GENERATE(false, true)) cancel(evidence);
    const Verdict verdict = diagnose(evidence).verdict;
    CHECK(verdict.cause == Cause::gpu_error);
    CHECK(nodes_to_avoid(evidence, verdict) == std::vector<std::string>{"n2"});
}

TEST_CASE("ranks whose call blocks while NCCL connects have entered it") {
    Job job = data_parallel_job(4, 8);
    job.profiled = GENERATE(false, true);
    job.ranks[2].program[3].operation = all_reduce(1);
    job.ranks[2].jams_at = 3;
    Evidence evidence = observe(job, 15);
    for (const int rank : {0, 1, 3}) {
        Process& process = process_of(evidence, job, rank);
        Communicator& comm = process.communicators.front();
        comm.in_call = true;
        comm.running = 0;
        if (job.profiled) comm.started = comm.launches.count = 2;
        place_in(process, "ncclAllReduce");
    }
    const Diagnosis diagnosis = diagnose(evidence);
    CHECK(diagnosis.verdict.cause == Cause::collective_mismatch);
    CHECK(diagnosis.verdict.culprits == rank_2);
    CHECK(diagnosis.findings.empty());
}

TEST_CASE("a mismatch that leaves one rank hanging after the others have finished is hopeless") {
    Job job = data_parallel_job(6, 3);
    job.ranks[2].program[3].operation = all_reduce(1);
    Evidence evidence = observe(job, 20);
    job.ranks[2].finished = job.ranks[2].jams_at = 3;
    process_of(evidence, job, 2) = [&] {
        Evidence hanging = observe(job, 20);
        return process_of(hanging, job, 2);
    }();
    evidence.over = false;
    evidence.tasks[2].contact = Contact::live;
    const Verdict verdict = diagnose(evidence).verdict;
    CHECK((verdict.cause == Cause::collective_mismatch && verdict.stall_class == StallClass::forever));
    CHECK(verdict.stalled == std::vector<ProcessId>{{2, 1002}});
}

TEST_CASE("a GPU that runs no kernel while its rank waits for it is held") {
    Job job = data_parallel_job(4, 8);
    job.ranks[2].gpu_stops_at = 3;
    Evidence evidence = observe(job, 15);
    CHECK(diagnose(evidence).verdict.culprits.empty());
    process_of(evidence, job, 2).activity->gpu_idle_at = evidence.now;
    CHECK(diagnose(evidence).verdict.culprits == rank_2);
}

TEST_CASE("a split of a communicator that no rank has named blames nobody") {
    const Process process{.pid = 1,
                          .is_task = true,
                          .probed = true,
                          .communicators = {{.serial = 1, .state = CommunicatorState::ready}}};
    Evidence evidence{.now = {600},
                      .tasks = {{.contact = Contact::live, .heard_at = {600}, .processes = {process}}}};
    Communicator& child = evidence.tasks[0].processes[0].communicators.emplace_back();
    child.serial = 2;
    child.id = 7;
    child.size = 2;
    child.state = CommunicatorState::initialising;
    child.parent_serial = 1;
    child.child_number = 1;
    CHECK(diagnose(evidence).verdict.culprits.empty());
}

TEST_CASE("a rank whose stack shows it running is not called idle after a second of samples") {
    Job job = data_parallel_job(4, 8);
    job.ranks[2].host_stops_at = 3;
    Evidence evidence = observe(job, 60);
    Process& late = process_of(evidence, job, 2);
    place_in(late, "augment");
    late.stacks.value().threads.at(0).busy = late.stacks->threads.at(0).moved = true;
    CHECK(diagnose(evidence).verdict.stall_class == StallClass::idle);
    late.activity.value().since = evidence.now + -1.5;
    CHECK(diagnose(evidence).verdict.cause == Cause::healthy);
}

TEST_CASE("a cycle's culprit is not named while some of its ranks' stacks are still to come") {
    Job job = data_parallel_job(4, 2);
    job.groups.push_back(job.groups.front());
    job.splits.push_back(0);
    for (int rank = 0; rank < 4; ++rank) {
        std::vector<Call>& program = job.ranks[rank].program;
        program.push_back({.kind = Call::Kind::init, .group = 1});
        program.push_back({.group = rank == 2 ? 1 : 0, .operation = all_reduce(8)});
        program.push_back({.group = rank == 2 ? 0 : 1, .operation = all_reduce(8), .then_waits = true});
    }
    Evidence evidence = observe(job, 5);
    const Verdict verdict = diagnose(evidence).verdict;
    CHECK((verdict.cause == Cause::deadlock && verdict.culprits == rank_2));
    process_of(evidence, job, 1).stacks.reset();
    process_of(evidence, job, 3).stacks.reset();
    CHECK(diagnose(evidence).verdict.culprits.empty());
    CHECK(assess(evidence).requests.stacks == std::vector{1, 3});
}

}  // namespace
}  // namespace nccl_diag::model
