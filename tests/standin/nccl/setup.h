// What makes NCCL refuse a node or its settings.
#pragma once

#include "nccl/communicator.h"

namespace standin {

/// Before the rendezvous.
void check_network();
/// After it.
void check_setup(const ncclComm& comm);
/// As it connects to a peer.
void check_link(const ncclComm& comm, int peer);

}  // namespace standin
