#pragma once

#include <string>
#include <vector>

#include "launcher/standalone/rendezvous.h"

namespace nccl_diag {

struct RunRequest {
    std::vector<std::string> command;
    std::string settings;  ///< As for --nccl-diag; if empty, NCCL_DIAG's value or "on".
    LayoutArguments layout;
};

/// Runs the command, watched if that can be arranged, and gives its exit status or dies of its signal.
/// Throws for bad arguments, before anything has run.
int run_watched(const RunRequest& request);

}  // namespace nccl_diag
