#include "launcher/standalone/run.h"

#include "cli/command.h"

namespace nccl_diag {

void add_run(Commands& commands) {
    const auto given = std::make_shared<RunRequest>();
    LayoutArguments& layout = given->layout;
    commands
        .add("run", "Watch a command without the plugin: alone, on several hosts, or under srun or mpirun",
             [=] { return run_watched(*given); })
        .trailing_arguments("COMMAND", given->command, "After --. Its signals and exit status pass through")
        .option("--nccl-diag", "MODE[,KEY=VALUE...]", given->settings, "As on srun (NCCL_DIAG, or on)")
        .option("--nproc-per-node,--nproc_per_node", "N", layout.processes, 1, 256,
                "Start N copies, with PyTorch's rank variables")
        .option("--nnodes", "N", layout.nodes, 1, 1'000'000, "The number of hosts that run this")
        .option("--node-rank,--node_rank", "N", layout.node_rank, 0, 999'999,
                "This host's number, from 0 (Kubernetes's JOB_COMPLETION_INDEX)")
        .option("--master-addr,--master_addr", "HOST", layout.master_address, "The host whose number is 0")
        .option("--master-port,--master_port", "PORT", layout.master_port, 1, 65535,
                "For the ranks; jobs with one master need one each (29500)");
}

}  // namespace nccl_diag
