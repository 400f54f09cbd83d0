#pragma once

#include <optional>
#include <string>
#include <vector>

#include "host/processes.h"

namespace nccl_diag {

/// A rank's flight recorder has been asked to dump. PyTorch chooses the file, as it does at its own timeout.
struct DumpRequest {
    struct Place {
        std::string path;
        std::string version_before;  ///< Of the file that was there before we asked.
        std::string version_seen;
    };

    int rank = 0;
    std::vector<Place> places;

    /// The dump, once a new one has stayed the same from one call to the next.
    std::optional<std::string> answer();
};

/// Writes to the process's dump pipe. Nothing if it holds none, as when it is not PyTorch.
std::optional<DumpRequest> request_dump(int pid, Variables variables);

}  // namespace nccl_diag
