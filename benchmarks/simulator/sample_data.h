#pragma once

#include <string>
#include <vector>

#include "evidence/step.h"

// The bulk of what a PyTorch rank reports, in its usual size.
namespace nccl_diag::simulator {

inline constexpr int gpus_per_node = 8;

std::string node_of(int rank);
std::string address_of(int rank);

std::vector<Interface> interfaces_of(int rank);
std::map<std::string, std::string> environment();
LogFacts log_of(int rank, InitStage stage, Moment began_at);
std::vector<std::string> log_tail(int rank);
std::vector<Connection> connections_of(int rank);

/// Twenty threads. The main one is sixty frames deep and ends in `wait`, called from `line` of the model.
std::vector<ThreadStack> threads_in(const std::string& wait, int line);

}  // namespace nccl_diag::simulator
