#pragma once

#include "ledger/layout.h"

/// The agent that NCCL_DIAG_AGENT names, as "PID:SOCKET".
namespace nccl_diag::probe {

/// Allows it to take this process's stacks where Yama would forbid that. False if none is named.
bool let_agent_trace();

/// Makes an empty ledger and hands it over, without waiting. Null if the agent cannot have it.
ledger::Ledger* share_ledger();

}  // namespace nccl_diag::probe
