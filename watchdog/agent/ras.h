#pragma once

#include <optional>
#include <string>

#include "agent/options.h"
#include "evidence/network.h"
#include "host/processes.h"

namespace nccl_diag {

/// Where the process listens for RAS queries, if that is on loopback and only this step can answer there.
/// NCCL shares the port among all of a user's jobs on a node, and any of them may get the query.
std::optional<Connection> own_ras_listener(const AgentOptions& options, int pid, Variables variables);

/// As much of the verbose status as came before the deadline.
std::string ras_status(const Connection& listener, Moment deadline);

}  // namespace nccl_diag
