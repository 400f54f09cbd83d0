#pragma once

#include <string>

#include "demo/demo.h"

// What `nccl-diag demo` prints around the verdict.
namespace nccl_diag {

/// Introduces the job, with the functions of its `source` and their line numbers.
std::string demo_introduction(const std::string& source);
std::string demo_start_text(const std::string& gpu);
/// Says that the verdict comes from the recording, and why. `folder` is the job's.
std::string demo_recording_text(const demo::Run& run, const std::string& folder, double timeout);
std::string demo_closing_text();

}  // namespace nccl_diag
