// Tells a profiler plugin of version 5 what NCCL 2.28 would, apart from proxy and network events.
#pragma once

#include "nccl/task.h"

namespace standin::profiler {

void attach(ncclComm& comm);
void detach(ncclComm& comm);

/// The API events of a call, within the calling thread's group.
void enqueued(ncclComm& comm, Task& task, int group_depth);
void group_ending();
void group_ended();

void kernel_launched(const Plan& plan);
/// The Group, Coll and P2p events, which a graph repeats at each replay.
void handed_to_gpu(Plan& plan);

void start_kernel(ncclComm& comm, Task& task);
void stop_kernel(Task& task);

}  // namespace standin::profiler
