#include "sample_steps.h"

#include <csignal>

#include "../unit/diagnose/observation.h"
#include "../unit/report/sample_jobs.h"

namespace nccl_diag::fuzz {
namespace {

Evidence step_with_set_up() {
    Evidence evidence = with_rank_missing(watched_job(3), 1);
    for (Task& task : evidence.tasks) {
        const std::string address = "10.0.0." + std::to_string(task.id + 1);
        task.interfaces = {{.name = "eth0", .address = address, .prefix_length = 24}};
        task.connect_test_port = 4000;
        task.connect_tests = {{.task = 1, .address = "10.0.0.2", .port = 4000, .reached = false}};
        task.setup = Setup{.variables = {{.name = "NCCL_IB_HCA", .value = "mlx5"}},
                           .findings = {{.variable = "NCCL_IB_HCA", .summary = "names no adapter"}}};
        Process& process = task.processes.front();
        process.log.address = address;
        process.log.stages = {{InitStage::rendezvous, {2}}};
        process.log.events = {{.kind = FaultKind::connect_failed, .at = {3}, .peer = "10.0.0.2"}};
        process.connections = {{ConnectionState::unanswered, address, 5000, "10.0.0.2", 5001}};
        place_at(process, {"main", "step"});
    }
    return evidence;
}

void add_modelled_steps(model::Job job, std::vector<Evidence>& steps) {
    const auto add = [&](const auto& change_rank, const auto& change_process) {
        model::Job changed = job;
        change_rank(changed.ranks[1]);
        steps.push_back(model::observe(changed, 200));
        change_process(model::process_of(steps.back(), changed, 1));
    };
    const std::size_t last = job.ranks[1].program.size() - 1;
    const auto halt = [&](model::Rank& rank) { rank.host_stops_at = last; };
    const auto jam = [&](model::Rank& rank) { rank.jams_at = last; };
    const auto leave = [](Process&) {};
    add([](model::Rank& rank) { rank.host_stops_at = 0; }, leave);
    add([](model::Rank& rank) { rank.jams_at = 0; }, [](Process& one) { ++one.communicators[0].size; });
    add([&](model::Rank& rank) { rank.program[last].operation = model::all_reduce(7); }, leave);
    add([&](model::Rank& rank) { std::swap(rank.program[last - 1], rank.program[last]); }, leave);
    add(halt, leave);
    add(halt, [](Process& one) { model::end_with(one, {.at = model::stopped_at, .signal = SIGKILL}); });
    add(jam, [](Process& one) { one.state = RunState::stopped; });
    add(jam,
        [](Process& one) { one.log.events = {{.kind = FaultKind::gpu_error, .at = model::stopped_at}}; });
}

/// Two ranks in two groups, which also send to each other.
model::Job pipeline_job() {
    using Kind = model::Call::Kind;
    model::Job job = model::data_parallel_job(2, 1);
    job.groups.push_back({0, 1});
    job.splits.push_back(1);
    job.ranks_per_node = 2;
    job.under_launcher = true;
    for (const int rank : {0, 1}) {
        std::vector<model::Call>& program = job.ranks[rank].program;
        program.push_back({.kind = Kind::init, .group = 1, .then_waits = true});
        program.push_back({.kind = rank == 0 ? Kind::send : Kind::receive, .peer = 1 - rank});
        program.push_back({.group = 1, .operation = model::all_reduce(4), .then_waits = true});
    }
    return job;
}

}  // namespace

std::vector<Evidence> sample_steps() {
    std::vector<Evidence> steps{watched_job(3), with_rank_behind(watched_job(3), 2), step_with_set_up()};
    add_modelled_steps(model::data_parallel_job(3, 2), steps);
    add_modelled_steps(pipeline_job(), steps);
    return steps;
}

}  // namespace nccl_diag::fuzz
