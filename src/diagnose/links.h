#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "diagnose/job_view.h"

namespace nccl_diag {

/// Which node has which address.
class AddressBook {
  public:
    explicit AddressBook(const JobView& job);

    /// The one node other than `asker` that `address` or host name stands for; empty if there is none or
    /// several.
    std::string owner(const std::string& address, const std::string& asker) const;

  private:
    std::map<std::string, std::set<std::string>> offered_;  ///< To NCCL's peers.
    std::map<std::string, std::set<std::string>> owned_;
};

/// The address at which a rank has told its peers to find it; empty if unknown.
std::string offered_address(const Process& process);

/// A connection of NCCL's that does not get through.
struct FailedConnection {
    std::string from;
    std::string to;  ///< Empty if the address belongs to several nodes.
    std::string address;
    int port = 0;
    std::string symptom;

    auto operator<=>(const FailedConnection&) const = default;
};

/// Only those toward the step's own nodes.
std::set<FailedConnection> failed_connections(const JobView& job, const ProcRefs& ranks);

using HostPair = std::pair<std::string, std::string>;
HostPair pair_of(const std::string& one, const std::string& other);

/// The node that is an end of all the pairs, if there are several pairs; else every end.
std::set<std::string> hosts_at_fault(const std::set<HostPair>& pairs);

}  // namespace nccl_diag
