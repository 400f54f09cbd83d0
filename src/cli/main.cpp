#include "cli/subcommands.h"

int main(int argc, char** argv) try {
    using namespace nccl_diag;
    Commands commands;
    add_run(commands);
    add_status(commands);
    add_report(commands);
    add_diff(commands);
    add_env(commands);
    add_doctor(commands);
    add_check(commands);
    add_topo(commands);
    add_bench(commands);
    add_sweep(commands);
    add_fabric(commands);
    add_bisect(commands);
    add_manual(commands);
    return commands.run(argc, argv);
} catch (const std::exception& error) {
    nccl_diag::complain(error.what());
    return nccl_diag::status_refused;
}
