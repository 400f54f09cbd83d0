// Every call that can block is queued in the calling thread's group, and done when the outermost group ends.
#pragma once

#include "nccl/task.h"

namespace standin {

/// Runs `queue`, which adds tasks or jobs, within a group of its own.
ncclResult_t in_group(const std::function<void()>& queue);

void add_task(ncclComm& comm, Task task);
/// A group's jobs run side by side. `comm` shows the job's state, and says whether the group blocks.
void add_job(ncclComm& comm, std::function<void()> job);

}  // namespace standin
