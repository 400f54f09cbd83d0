#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launcher/ranks.h"

// How one `nccl-diag run` finds the others of its job, and which ranks it has among them.
namespace nccl_diag {

/// A count or port of 0 and a rank of -1 were not given.
struct LayoutArguments {
    int processes = 0;
    int nodes = 0;
    int node_rank = -1;
    std::string master_address;
    int master_port = 0;
};

struct Rendezvous {
    enum class Method {
        alone,
        at_address,  ///< The collector is at the master's address, and its key comes from a secret.
        by_file,     ///< The leader writes address and key into the user's home folder.
    };

    Method method = Method::alone;
    /// The place of the first process that we start. The leader chooses an empty address or a port of 0.
    RankPlace first;
    unsigned processes = 1;
    bool leads = true;     ///< This `run` is the leader, which starts the collector.
    std::string job;       ///< The same for all of this job, and for no other that runs.
    std::string step;      ///< Slurm's "JOB.STEP", if all of it is ours.
    bool ends_together{};  ///< Our launcher ends the others as soon as one fails.

    RankPlace place_of(unsigned process) const;
    unsigned collector_port() const;
};

/// `pid` is ours. Throws std::invalid_argument, with a message for the user.
Rendezvous rendezvous_of(const LayoutArguments& given, const Variables& variables, unsigned pid);

/// Whether the command is torchrun, accelerate or deepspeed, which give their own workers their ranks.
bool is_launcher(const std::vector<std::string>& command);

/// This host's place among several, if the command is a torchrun whose options give all of it.
std::optional<LayoutArguments> torchrun_layout(const std::vector<std::string>& command);

/// "HOST:PORT" of MPICH's mpirun, if its proxy is above this process; else empty. It names the job.
std::string hydra_address(unsigned pid, const std::string& root = "");

}  // namespace nccl_diag
