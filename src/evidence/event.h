#pragma once

#include <cstdint>
#include <string>

#include "evidence/moment.h"

namespace nccl_diag {

/// The last stage of init that a rank's log shows it to have reached.
enum class InitStage {
    none,
    interface_chosen,
    network_chosen,
    rendezvous,
    topology,
    channels,
    connecting,
    complete
};

enum class EventKind {
    warning,         ///< Any NCCL WARN that is none of the below.
    connect_failed,  ///< Also while NCCL still retries. `peer` is the address tried.
    peer_closed,     ///< Nearly always an effect of something else.
    rdma_error,      ///< A verbs call or completion failed. `code` is the completion's status.
    port_down,
    gpu_error,  ///< An Xid, whose number is `code`; an ECC error; a GPU that is lost or out of memory.
};

/// Something that went wrong, as told by a log, the kernel or a device.
struct Event {
    EventKind kind = EventKind::warning;
    Moment at;
    std::string text;
    std::string device;  ///< "mlx5_0:1", or a GPU's PCI address.
    std::string peer;    ///< An address or host name, without the port.
    int peer_port = 0;
    int code = 0;
    std::uint64_t repeats = 0;  ///< How often the same was told again after `at`.
    std::string file;           ///< Where the text stands, if it was read from a user's file.
    std::uint64_t line = 0;

    bool operator==(const Event&) const = default;
};

}  // namespace nccl_diag
