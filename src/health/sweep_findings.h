#pragma once

#include <set>

#include "health/sweep.h"

// What a sweep's results mean. Pure.
namespace nccl_diag::health {

int gpus_of(const NodeResult& node);

/// The node's first address on that interface; empty if it has none.
std::string address_on(const NodeResult& node, const std::string& interface);

/// Each node's own findings, and where it differs from most nodes that have the same model of GPU.
Findings compare_nodes(const std::vector<NodeResult>& nodes, bool with_nccl, const std::string& interface);

Findings pair_findings(const Sweep& sweep);

std::vector<NodeRow> node_rows(const Sweep& sweep);

/// The nodes that are proved bad in themselves, or that have fewer devices than others of their model.
std::set<std::string> excluded_nodes(const Findings& findings);

/// The others that have a part in an error, such as the ends of a bad link.
std::set<std::string> suspected_nodes(const Findings& findings);

/// The nodes that would spoil the sweep's later steps. Of a bad link, one end is enough.
std::set<std::string> nodes_to_leave_out(const Findings& findings);

/// The nodes that are bad in themselves, each with its reason.
std::map<std::string, std::string> nodes_to_drain(const Findings& findings);

}  // namespace nccl_diag::health
