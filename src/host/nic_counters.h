#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace nccl_diag {

/// By "DEVICE COUNTER": "eth0 rx_dropped", "mlx5_0:1 packet_seq_err", "tcp retransmitted".
using NicCounters = std::map<std::string, std::uint64_t>;

/// This node's drops, errors, pauses and retransmissions since boot; those that are 0 are left out.
/// It asks the adapters' firmware, so call it in a Child.
NicCounters read_nic_counters(const std::string& root = {});

/// By how much each has risen. One that was reset in between counts from 0.
NicCounters risen_counters(const NicCounters& before, const NicCounters& after);

}  // namespace nccl_diag
