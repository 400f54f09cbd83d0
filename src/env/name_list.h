#pragma once

#include "env/environment.h"
#include "env/spelling.h"
#include "evidence/host.h"

namespace nccl_diag::env {

inline constexpr std::size_t max_interfaces = 16;
inline constexpr std::size_t max_adapters = 32;

/// NCCL_SOCKET_IFNAME or NCCL_IB_HCA, as NCCL reads it.
struct NameList {
    struct Item {
        std::string name;
        int port = -1;  ///< Any.
    };

    bool excludes = false;
    bool exact = false;
    std::vector<Item> items;
    bool truncated = false;

    NameList(std::string_view text, std::size_t max_count);

    bool selects(std::string_view name, int port = -1) const;
    Strings names_that(bool (*test)(std::string_view)) const;
    /// The items that no device can be called, such as "^docker", " eth1" or "eth*".
    Strings impossible_names() const;

    struct LikelyMistake {
        std::string why;
        std::string corrected;  ///< Empty if the variable is better left unset.
    };
    /// For when the devices are not known: a likely mistake in `text`, from which the list was read.
    std::optional<LikelyMistake> likely_mistake(std::string_view text) const;
};

/// Corrects a list that has colons between its names, as PATH has; nothing for any other.
std::optional<std::string> with_commas_for_colons(std::string_view text);

/// The list that its author probably meant by `text`; empty if nothing is left of it.
std::string corrected_list(std::string_view text);

/// The interfaces that NCCL will use, one address each. The rendezvous goes through the first.
std::vector<Interface> selected_interfaces(const Environment& environment, const HostFacts& host,
                                           Version nccl);

/// The names of the interfaces that lead off the node, InfiniBand's first.
Strings reachable_interfaces(const HostFacts& host);

/// The active ports that NCCL's verbs transport can use.
std::vector<RdmaPort> working_ports(const HostFacts& host);
/// Those of them that the environment leaves to it.
std::vector<RdmaPort> selected_ports(const Environment& environment, const HostFacts& host);
std::vector<RdmaPort> ports_on(const std::vector<RdmaPort>& ports, LinkLayer link);
/// The layer with the greater total speed.
LinkLayer fastest_layer(const std::vector<RdmaPort>& ports);

/// "mlx5_0:1".
std::string name_of(const RdmaPort& port);
/// The value of NCCL_IB_HCA that selects exactly these.
std::string exact_list(const std::vector<RdmaPort>& ports);

}  // namespace nccl_diag::env
