#pragma once

#include <memory>

#include "agent/options.h"
#include "evidence/step.h"
#include "util/child.h"

namespace nccl_diag {

/// Such a process, if it stands still, either waits in NCCL or may be the one that is awaited.
bool has_open_communicator(const Process& process);

/// Writes NAME in the step's folder, and makes that if need be. Throws std::system_error.
void save_in_step_folder(const AgentOptions& options, const std::string& name, std::string_view content);

/// Starts writing task-ID.json there, in a child, as the folder may hang. The child's result is the
/// reason why it could not, or empty.
std::unique_ptr<Child> start_saving(const AgentOptions& options, const Evidence& evidence, Seconds timeout);

}  // namespace nccl_diag
