#pragma once

#include <map>
#include <string>
#include <vector>

// What a sweep asks of Slurm. Failures throw std::runtime_error.
namespace nccl_diag::health {

struct SweptNode {
    std::string name;
    std::string address;
    std::string leaf;  ///< Its switch in Slurm's topology, if there is one.
};

struct NodeChoice {
    std::vector<SweptNode> nodes;   ///< Those behind one switch are together.
    std::vector<std::string> busy;  ///< Asked for, but not idle.
    std::string partition;
    std::string job;  ///< The job that this process is in, whose nodes they are.
};

/// Inside a job its own nodes, and otherwise the idle ones; either may be narrowed.
NodeChoice choose_nodes(const std::string& partition, const std::string& nodelist);

/// From the output of `scontrol show topology`.
std::map<std::string, std::string> leaves_by_node(const std::string& topology);

std::vector<std::string> allocation_command(const NodeChoice& choice, int minutes);

/// Holds the nodes for as long as it lives, unless they are the present job's.
class Allocation {
  public:
    Allocation(const NodeChoice& choice, int minutes);
    Allocation(const Allocation&) = delete;
    Allocation& operator=(const Allocation&) = delete;
    ~Allocation();

    const std::string& job() const { return job_; }

    /// Whether steps can still start in it.
    bool alive() const;

  private:
    std::string job_;
    bool own_;
};

/// An error text, which is empty on success.
std::string drain_node(const std::string& node, const std::string& reason);

}  // namespace nccl_diag::health
