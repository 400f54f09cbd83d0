#pragma once

#include "evidence/step.h"

// What the tasks of a large step report, unless the rules ask one for all that it has.
namespace nccl_diag {

/// Drops histories, healthy connections and most of the log's tail.
void make_brief(Process& process);

/// Only the threads that the rules look at.
Stacks brief_stacks(const Stacks& stacks);

void share_frames(Task& task, FramePool& pool);

}  // namespace nccl_diag
