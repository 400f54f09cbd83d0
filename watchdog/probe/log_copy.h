#pragma once

/// Gets the agent a copy of NCCL's log at level INFO, and changes neither the environment nor what the user
/// sees. NCCL's own calls of getenv and fopen are redirected, so the user's settings are read at the moment
/// when NCCL reads them, after its configuration files. It then writes to a stream of ours, which passes the
/// user's lines on before the write returns.
namespace nccl_diag::probe {

/// Call it before the first call of `function`, which is NCCL's or leads to it. Only the first library
/// counts.
void ask_for_log(const void* function);

}  // namespace nccl_diag::probe
