#pragma once

#include <vector>

#include "agent/devices.h"
#include "agent/roster.h"
#include "host/sockets.h"

namespace nccl_diag {

/// The few of a process's connections that say most: troubled ones, listeners, and one for each peer.
std::vector<Connection> telling_connections(std::vector<Connection> all);

/// The costly look at the task: finds its processes, samples the activity of those that stand still and,
/// under attention, lists their connections.
void survey(Roster& roster, Devices& devices, bool attention);

}  // namespace nccl_diag
