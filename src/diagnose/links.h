#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "diagnose/incident.h"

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

/// The address at which a rank has asked its peers to connect; empty if unknown.
std::string offered_address(const Process& process);

/// A connection of NCCL's that does not get through.
struct FailedConnection {
    std::string from;
    std::string to;  ///< Empty if the address belongs to several nodes.
    std::string address;
    int port = 0;
    Detail::Kind symptom = Detail::cannot_be_reached;

    auto operator<=>(const FailedConnection&) const = default;
};

/// Only those toward the step's own nodes.
std::set<FailedConnection> failed_connections(const JobView& job, const ProcRefs& ranks);

using HostPair = std::pair<std::string, std::string>;
HostPair pair_of(const std::string& one, const std::string& other);

/// The node that is an end of all the pairs, if there are several pairs; else every end.
std::set<std::string> hosts_at_fault(const std::set<HostPair>& pairs);

void cite(Details& details, const std::set<FailedConnection>& failures);

/// The events of connections that NCCL could not make, less those that the end of some process explains.
/// Those that name their peer are preferred.
Events connect_failures(const Incident& incident);

/// The hosts at both ends of the link that these events show to fail, or the one that is an end of several.
Subject failing_link(const Incident& incident, const Events& events);

bool is_loopback(std::string_view address);

/// What the agents' connect tests have shown of one node.
struct TestedNode {
    const Task* task = nullptr;
    ProcRefs ranks;
    std::string offered;
    std::map<std::string, std::set<std::string>> reached_at;  ///< By address, the nodes that got through.
    std::map<std::string, std::set<std::string>> missed_at;
};

using TestedNodes = std::map<std::string, TestedNode>;

/// What agents have measured of the network between an incident's nodes.
struct NetworkState {
    TestedNodes nodes;  ///< Empty if nothing points to the network.
    std::set<FailedConnection> failures;
};

NetworkState network_state(const Incident& incident);

}  // namespace nccl_diag
