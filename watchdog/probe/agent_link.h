#pragma once

#include "ledger/layout.h"

/// The agent that NCCL_DIAG_AGENT names, as "PID:SOCKET".
namespace nccl_diag::probe {

/// The agent's pid; 0 if none is named.
int agent_pid();

/// Makes an empty ledger and hands it over, without waiting. Null if the agent cannot have it.
ledger::Ledger* share_ledger();

}  // namespace nccl_diag::probe
