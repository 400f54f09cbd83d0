#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "evidence/process.h"

namespace nccl_diag {

/// "0-92,94-127", cut short with "..." after `most` ranges.
std::string ranges_text(std::vector<int> numbers, std::size_t most = 12);

/// "n1, n2 and n3", or "n1, n2, n3 and 5 more". Repeats are dropped.
std::string list_text(const std::vector<std::string>& items, std::size_t most = 4);

/// "1 rank", "3 ranks".
std::string count_text(std::size_t count, std::string_view noun);

/// "10 s", "30 min", "2.5 h".
std::string duration_text(Seconds duration);

/// "exited with status 3", "was killed by signal 11 (SIGSEGV)".
std::string exit_text(const Exit& exit);

/// "AllReduce of 1024 float32 (sum)".
std::string operation_text(const Operation& operation);

/// The first digits of the hash under which NCCL logs it.
std::string communicator_text(const Communicator& communicator);

/// "the rendezvous"; empty for InitStage::none.
std::string_view stage_text(InitStage stage);

/// Text from a job, made safe for a terminal or a log: control characters become '?'.
std::string printable(std::string_view text);

}  // namespace nccl_diag
