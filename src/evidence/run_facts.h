#pragma once

#include <map>
#include <string>
#include <vector>

#include "evidence/step.h"

namespace nccl_diag {

/// The nodes that it ran on, sorted and each once.
std::vector<std::string> hosts_in(const Evidence& evidence);

/// Slurm's names for hosts. One log may know a node only by its host name, and another by both.
class NodeNames {
  public:
    void learn(const Evidence& evidence);
    void learn(const NodeNames& other);

    /// `host` itself, unless it is the host name of exactly one node.
    const std::string& of(const std::string& host) const;

  private:
    void add(const std::string& host, const std::string& node);

    std::map<std::string, std::string> nodes_;  ///< By host name without its domain; empty for several.
};

/// The words as they would be typed in a shell.
std::string command_text(const std::vector<std::string>& words);

/// "3f9c1d2e4b5a with uncommitted edits 77aa01c3"; empty if the commit is not known.
std::string commit_text(const Launch& launch);

}  // namespace nccl_diag
