#include "launcher/standalone/rendezvous.h"

#include <iterator>
#include <sstream>

#include "testing.h"

using namespace nccl_diag;

namespace {

constexpr unsigned own_pid = 77;

Variables slurm_task(unsigned task, unsigned node, unsigned local) {
    return {{"SLURM_JOB_ID", "4211"},
            {"SLURM_STEP_ID", "3"},
            {"SLURM_STEP_NUM_TASKS", "7"},
            {"SLURM_STEP_NODELIST", "gpu[08-10],big"},
            {"SLURM_STEP_TASKS_PER_NODE", "2(x3),1"},
            {"SLURM_TASK_PID", std::to_string(own_pid)},
            {"SLURM_PROCID", std::to_string(task)},
            {"SLURM_NODEID", std::to_string(node)},
            {"SLURM_LOCALID", std::to_string(local)}};
}

std::vector<unsigned> numbers_of(const RankPlace& place) {
    return {place.rank, place.world_size, place.local_rank, place.local_world_size, place.node_rank};
}

}  // namespace

TEST_CASE("under srun, each task multiplies into its processes") {
    const Rendezvous middle = rendezvous_of({.processes = 4}, slurm_task(5, 2, 1), own_pid);
    CHECK(numbers_of(middle.place_of(3)) == std::vector<unsigned>{23, 28, 7, 8, 2});
    CHECK((middle.step == "4211.3" && middle.first.master_address == "gpu08" && !middle.leads));
    CHECK(numbers_of(rendezvous_of({}, slurm_task(6, 3, 0), own_pid).first) ==
          std::vector<unsigned>{6, 7, 0, 1, 3});
    // The first node need not have task 0.
    const Rendezvous leader = rendezvous_of({}, slurm_task(4, 0, 0), own_pid);
    CHECK((leader.leads && leader.job == middle.job && leader.collector_port() == middle.collector_port()));
}

TEST_CASE("a shell that Slurm started is no task of a job") {
    const auto [name, value] =
        GENERATE(std::pair("SLURM_PTY_PORT", "4000"), std::pair("SLURM_STEP_NUM_TASKS", "1"),
                 std::pair("SLURM_STEP_ID", "4294967290"));
    Variables variables = slurm_task(0, 0, 0);
    variables[name] = value;
    const Rendezvous rendezvous = rendezvous_of({}, variables, own_pid + 1);
    CHECK((rendezvous.method == Rendezvous::Method::alone && rendezvous.step.empty() &&
           rendezvous.first.world_size == 1));
}

TEST_CASE("mpirun's place counts, not that of its daemon under srun") {
    Variables variables = slurm_task(1, 1, 0);
    variables.merge(
        Variables{{"PMI_RANK", "5"}, {"PMI_SIZE", "8"}, {"MPI_LOCALRANKID", "1"}, {"MPI_LOCALNRANKS", "4"}});
    CHECK_THROWS_WITH(rendezvous_of({}, variables, own_pid),
                      "this mpirun does not name its job: add --master-addr with the host of rank 0");
    const Rendezvous rendezvous = rendezvous_of({.master_address = "gpu08"}, variables, own_pid);
    CHECK(numbers_of(rendezvous.first) == std::vector<unsigned>{5, 8, 1, 4, 1});
    CHECK((rendezvous.step.empty() && rendezvous.ends_together));
}

TEST_CASE("the collector never takes the ranks' own port") {
    int usable = 0;
    for (unsigned port = 1; port <= 65535; ++port) {
        const unsigned ours = Rendezvous{.first = {.master_port = port}}.collector_port();
        usable += ours != port && ours > 60999 && ours <= 65535 ? 1 : 0;
    }
    CHECK(usable == 65535);
}

TEST_CASE("torchrun's own options give the layout, but not its script's") {
    const auto layout_of = [](const std::string& line) {
        std::istringstream words(line);
        const auto layout = torchrun_layout({std::istream_iterator<std::string>(words), {}});
        if (!layout) return std::string("none");
        return std::to_string(layout->node_rank) + "/" + std::to_string(layout->nodes) + " " +
               layout->master_address + ":" + std::to_string(layout->master_port);
    };
    CHECK(layout_of("torchrun --nnodes 4 --node_rank=3 --master-addr a t.py --nnodes 9") == "3/4 a:0");
    CHECK(layout_of("python -m torch.distributed.run --no-python --nnodes=2 --rdzv-endpoint a:99 t") ==
          "0/2 a:99");
    CHECK(layout_of("torchrun -m t --nnodes 2 --master-addr a") == "none");
    CHECK(layout_of("torchrun --nnodes 2 --rdzv-backend c10d --rdzv-endpoint a:99 t.py") == "none");
    CHECK(layout_of("torchrun --nnodes 1:4 --master-addr a t.py") == "none");
    CHECK(layout_of("torchrun --nnodes 2 --node-rank 2 --master-addr a t.py") == "none");
    CHECK(layout_of("torchrun --nnodes") == "none");
}
