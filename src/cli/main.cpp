#include "cli/command.h"

int main(int argc, char** argv) try {
    using namespace nccl_diag;
    Commands commands;
    for (const auto add :
         {add_demo, add_run, add_supervise, add_status, add_report, add_diff, add_env, add_doctor, add_check,
          add_topo, add_bench, add_sweep, add_fabric, add_bisect, add_manual})
        add(commands);
    return commands.run(argc, argv);
} catch (const std::exception& error) {
    nccl_diag::complain(error.what());
    return nccl_diag::status_refused;
}
