#pragma once

#include <vector>

#include "agent/devices.h"
#include "agent/process_tree.h"
#include "host/sockets.h"

namespace nccl_diag {

/// The few of a process's connections that say most: troubled ones, listeners, and one for each peer.
std::vector<Connection> relevant_connections(std::vector<Connection> all);

/// Tells `devices` which GPUs and ports NCCL's logs name. Once a process has failed it also reads the
/// kernel's log, so that an Xid is reported no later than the death that it caused. Cheap enough for every
/// heartbeat.
void follow_devices(const ProcessTree& tree, Devices& devices, Moment now);

/// The costly look at the task: finds its processes, samples the activity of those that stand still and,
/// under attention, lists their connections.
void measure_task(ProcessTree& tree, Devices& devices, bool detail);

}  // namespace nccl_diag
