#pragma once

#include "cli/command.h"
#include "present/findings.h"

// What the health commands share.
namespace nccl_diag {

/// A duration above 0. Throws.
double seconds_option(const char* name, const std::string& value);

/// Reads this node, or the copy of its files under `root`.
Document read_node_for(const std::string& root, const std::string& deadline);

/// Prints `json` or else `text` and the findings, and gives the exit status.
int conclude(bool as_json, const Document& json, const std::string& text, const HealthFindings& findings);

/// What --dry-run prints: each command as a shell would take it, after `note`.
int show_commands(bool as_json, const std::vector<std::vector<std::string>>& commands,
                  const std::string& note);

}  // namespace nccl_diag
