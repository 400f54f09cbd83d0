// Hardware faults on request, through the STANDIN_ variables that the README lists.
#pragma once

#include "nccl/communicator.h"

namespace standin {

/// The transport that the log claims, so that it fits the fault. Data always goes over TCP.
enum class Transport { socket, infiniband, p2p };
Transport claimed_transport();

/// 0 for no limit.
size_t bytes_per_second();

/// Whether this process damages the large messages that it receives.
bool corrupts_data();

/// Called in init, once all ranks have met. Does not return if init is to hang.
void inject_init_fault(const ncclComm& comm);

/// Called before a rank connects to its peers. Fails if STANDIN_WARNING is meant for that moment.
void inject_connect_fault(const ncclComm& comm);

/// Called as each operation starts on the GPU. Does not return from the one that is to fail.
void inject_operation_fault(ncclComm& comm);

void hang_until_aborted(const ncclComm& comm);

}  // namespace standin
