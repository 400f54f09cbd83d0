#include "cli/subcommands.h"

int main(int argc, char** argv) {
    using namespace nccl_diag;
    Commands commands;
    add_status(commands);
    add_report(commands);
    add_diff(commands);
    add_env(commands);
    return commands.run(argc, argv);
}
