#include "nccl/faults.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "nccl/release.h"

namespace standin {
namespace {

enum class Fault { none, verbs_error, port_down, ecc, hang, hang_p2p };

Fault parse_fault(const char* text) {
    constexpr std::array<std::string_view, 6> names = {"",    "verbs-error", "port-down",
                                                       "ecc", "hang",        "hang-p2p"};
    if (text == nullptr) return Fault::none;
    for (size_t i = 0; i < names.size(); ++i) {
        if (names[i] == text) return static_cast<Fault>(i);
    }
    fprintf(stderr,
            "stand-in: STANDIN_FAULT must be verbs-error, port-down, ecc, hang or hang-p2p, not '%s'\n",
            text);
    _exit(2);
}

struct Knobs {
    Fault fault = parse_fault(setting("STANDIN_FAULT"));
    bool infiniband = setting("STANDIN_NET") != nullptr && setting("STANDIN_NET") == std::string_view("IB");
    int64_t rank = integer_setting("STANDIN_FAULT_RANK", 2);
    int64_t operation = integer_setting("STANDIN_FAULT_OP", 3);
    bool corrupt = integer_setting("STANDIN_CORRUPT", 0) != 0;
    int64_t rate = integer_setting("STANDIN_RATE", 0);
};

const Knobs& knobs() {
    static const Knobs read;
    return read;
}

[[noreturn]] void fail_completion(const ncclComm& comm) {
    const std::string peer = comm.peers[comm.next()].address.text();
    if (release_imitated.old) {
        fail(ncclRemoteError, "transport/net_ib.cc:1295",
             "NET/IB : Got completion from peer %s with error 12, opcode 0, len 0, vendor err 129 (Send)",
             peer.c_str());
    }
    fail(ncclRemoteError, "transport/net_ib.cc:2453",
         "NET/IB: Got completion from peer %s with status=IBV_WC_RETRY_EXC_ERR(12) opcode=IBV_WC_SEND(0) "
         "reqSize=0 vendor_err=129 req_type=Send hca mlx5_0",
         peer.c_str());
}

}  // namespace

Transport claimed_transport() {
    if (knobs().infiniband || knobs().fault == Fault::verbs_error || knobs().fault == Fault::port_down)
        return Transport::infiniband;
    return knobs().fault == Fault::hang_p2p ? Transport::p2p : Transport::socket;
}

size_t bytes_per_second() {
    return knobs().rate;
}

bool corrupts_data() {
    return knobs().corrupt;
}

void strike_if_due(ncclComm& comm) {
    const Fault fault = knobs().fault;
    if (++comm.operations_started != knobs().operation || fault == Fault::none) return;
    if (fault != Fault::hang && fault != Fault::hang_p2p && comm.rank != knobs().rank) return;
    if (fault == Fault::verbs_error) fail_completion(comm);
    if (fault == Fault::ecc) {
        fail(ncclUnhandledCudaError, "transport/net.cc:1551",
             "Cuda failure 'uncorrectable ECC error encountered'");
    }
    if (fault == Fault::port_down) {
        warn("transport/net_ib.cc:253", "NET/IB : %s",
             release_imitated.old ? "Got async event : port error"
                                  : "mlx5_0:1 Got non-fatal async event: port error(10)");
    }
    hang_until_aborted(comm);
    throw Failure{ncclInternalError};
}

void hang_until_aborted(const ncclComm& comm) {
    while (!comm.aborted) {
        usleep(50'000);
    }
}

}  // namespace standin
