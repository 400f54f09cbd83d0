// The lines that NCCL logs on its way through init.
#pragma once

#include "nccl/communicator.h"

namespace standin {

/// Also says, once, that this is the stand-in.
void log_library(int rank);
void log_network();
/// `origin` is the id or parent, and `event` ends the line.
void log_init(const ncclComm& comm, const char* call, const std::string& origin, const char* event);
void log_topology(const ncclComm& comm);
void log_channels(const ncclComm& comm);

}  // namespace standin
