#pragma once

#include "cli/command.h"

namespace nccl_diag {

void add_diff(Commands& commands);
void add_doctor(Commands& commands);
void add_env(Commands& commands);
void add_check(Commands& commands);
void add_topo(Commands& commands);
void add_bench(Commands& commands);
void add_sweep(Commands& commands);
void add_fabric(Commands& commands);
void add_bisect(Commands& commands);
void add_manual(Commands& commands);
void add_report(Commands& commands);
void add_run(Commands& commands);
void add_status(Commands& commands);

}  // namespace nccl_diag
