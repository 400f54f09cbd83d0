#pragma once

#include <string>

#include "evidence/communicator.h"
#include "evidence/event.h"

namespace nccl_diag {

/// "AllReduce of 1024 float32 (sum)".
std::string name_of(const Operation& operation);

/// "communicator 4f9c33ac", by the first digits of the hash under which NCCL logs it.
std::string name_of(const Communicator& communicator);

/// "the default group", "group mesh_dp".
std::string name_of_group(const std::string& name);

/// "the rendezvous"; empty for InitStage::none.
std::string_view stage_text(InitStage stage);

}  // namespace nccl_diag
