#pragma once

#include "cli/command.h"
#include "health/checks.h"

// What the health commands share.
namespace nccl_diag {

/// A duration above 0. Throws.
double seconds_option(const char* name, const std::string& value);

/// Reads this node, or the copy of its files under `root`.
Document read_node_for(const std::string& root, const std::string& deadline);

/// The findings, with "checks".
Document checks_document(const health::NodeHealth& found);
std::string checks_text(const health::NodeHealth& found, const std::string& subject);

/// Prints `json` or else `text` and the findings, and gives the exit status.
int conclude(bool as_json, const Document& json, const std::string& text, const HealthFindings& findings);

/// What --dry-run prints: each command as a shell would take it, after `note`.
int show_commands(bool as_json, const std::vector<std::vector<std::string>>& commands,
                  const std::string& note);

}  // namespace nccl_diag
