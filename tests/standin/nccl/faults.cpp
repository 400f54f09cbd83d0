#include "nccl/faults.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "nccl/release.h"

namespace standin {
namespace {

enum class Fault { none, verbs_error, port_down, ecc, hang, hang_p2p, hang_init };

Fault parse_fault(const char* text) {
    constexpr std::array<std::string_view, 7> names = {"",     "verbs-error", "port-down", "ecc",
                                                       "hang", "hang-p2p",    "hang-init"};
    if (text == nullptr) return Fault::none;
    for (size_t i = 0; i < names.size(); ++i) {
        if (names[i] == text) return static_cast<Fault>(i);
    }
    fprintf(stderr,
            "stand-in: STANDIN_FAULT must be verbs-error, port-down, ecc, hang, hang-p2p or hang-init, not "
            "'%s'\n",
            text);
    _exit(2);
}

struct FaultSettings {
    Fault fault = parse_fault(setting("STANDIN_FAULT"));
    const char* warning = setting("STANDIN_WARNING");
    bool infiniband = setting("STANDIN_NET") != nullptr && setting("STANDIN_NET") == std::string_view("IB");
    int64_t rank = integer_setting("STANDIN_FAULT_RANK", 2);
    int64_t operation = integer_setting("STANDIN_FAULT_OP", 3);
    bool corrupt = integer_setting("STANDIN_CORRUPT", 0) != 0;
    int64_t rate = integer_setting("STANDIN_RATE", 0);
};

const FaultSettings& fault_settings() {
    static const FaultSettings read;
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

void fail_with_given_warning(const ncclComm& comm) {
    if (fault_settings().warning != nullptr && comm.rank == fault_settings().rank)
        fail(ncclSystemError, "transport/net.cc:1551", "%s", fault_settings().warning);
}

}  // namespace

Transport claimed_transport() {
    if (fault_settings().infiniband || fault_settings().fault == Fault::verbs_error ||
        fault_settings().fault == Fault::port_down)
        return Transport::infiniband;
    return fault_settings().fault == Fault::hang_p2p ? Transport::p2p : Transport::socket;
}

size_t bytes_per_second() {
    return fault_settings().rate;
}

bool corrupts_data() {
    return fault_settings().corrupt;
}

void inject_init_fault(const ncclComm& comm) {
    if (fault_settings().fault != Fault::hang_init) return;
    hang_until_aborted(comm);
    throw Failure{ncclInternalError};
}

void inject_connect_fault(const ncclComm& comm) {
    if (fault_settings().operation == 0) fail_with_given_warning(comm);
}

void inject_operation_fault(ncclComm& comm) {
    const Fault fault = fault_settings().fault;
    if (++comm.operations_started != fault_settings().operation) return;
    fail_with_given_warning(comm);
    if (fault == Fault::none) return;
    if (fault != Fault::hang && fault != Fault::hang_p2p && comm.rank != fault_settings().rank) return;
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
