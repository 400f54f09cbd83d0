#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "evidence/process.h"

namespace nccl_diag {

/// "exited with status 3", "was killed by signal 11 (SIGSEGV)".
std::string exit_text(const Exit& exit);

/// "AllReduce of 1024 float32 (sum)".
std::string operation_text(const Operation& operation);

/// The first digits of the hash under which NCCL logs it.
std::string communicator_text(const Communicator& communicator);

/// "the rendezvous"; empty for InitStage::none.
std::string_view stage_text(InitStage stage);

}  // namespace nccl_diag
