#include <algorithm>

#include "env/name_list.h"
#include "env/review.h"

namespace nccl_diag::env {
namespace {

constexpr std::string_view ifname = "NCCL_SOCKET_IFNAME";
constexpr std::string_view usual_exclusions = "^lo,docker,virbr,veth,br-";

bool is_verbs_name(std::string_view name) {
    return starts_with_any(name,
                           {"mlx4_", "mlx5", "rocep", "bnxt_re", "irdma", "hfi1_", "efa_", "rdmap", "cxi"});
}

bool is_host_local_name(std::string_view name) {
    return name == "lo" ||
           starts_with_any(name, {"docker", "virbr", "br-", "cni", "veth", "podman", "lxcbr", "lxdbr"});
}

std::string reachable_interface_fix(const Review& review) {
    const auto reachable = review.host != nullptr ? reachable_interfaces(*review.host) : Strings{};
    if (review.host != nullptr && reachable.empty())
        return "no interface leads off this host: run this on a compute node, or add --no-host";
    return review.set(ifname, reachable.empty() ? std::string(usual_exclusions) : "=" + reachable.front());
}

void add_interface_finding(Review& review, Severity severity, std::string_view message,
                           std::string_view fix) {
    review.add(severity, ifname, message, fix, Cause::wrong_interface);
}

/// Without the host's facts, judges by their names whether other nodes can reach the interfaces.
void check_names_are_reachable(Review& review, const NameList& list, const std::string& value) {
    if (review.job.nodes == 1 || review.job.one_machine) return;
    const auto severity = [&](Severity across_nodes) {
        return review.spans_nodes() ? across_nodes : Severity::note;
    };
    const auto local = list.names_that(is_host_local_name);
    if (list.excludes) {
        if (list.selects("lo") && review.text("NCCL_SOCKET_FAMILY") != "AF_INET6")
            add_interface_finding(
                review, severity(Severity::warning),
                "this replaces NCCL's own exclusions, so it takes lo, which other nodes cannot reach",
                review.set(ifname, corrected_list(value + ",lo")));
    } else if (!local.empty()) {
        const bool certain =
            local.size() == list.items.size() && !starts_with_any(local.front(), {"br-", "cni", "veth"});
        add_interface_finding(
            review, severity(certain ? Severity::error : Severity::warning),
            fmt::format(
                "other nodes cannot reach {}{}", local.front(),
                certain ? "" : ", and NCCL takes the first match in the kernel's order, not the list's"),
            reachable_interface_fix(review));
    }
}

/// The interfaces in another library's list of plain names, which may also hold subnets and verbs devices.
Strings plain_interfaces(const std::string& value) {
    auto names = split(value, ",");
    std::erase_if(names, [](const std::string& name) {
        return name == "all" || name.find_first_of(":/^") != std::string::npos || is_verbs_name(name);
    });
    return names;
}

void compare_library(Review& review, std::string_view variable, std::string_view library) {
    const auto names = plain_interfaces(review.text(variable));
    if (names.empty() || review.is_computed(ifname)) return;
    const HostFacts* host = review.host;
    const auto chosen = host != nullptr ? selected_interfaces(review.environment, *host, review.nccl)
                                        : std::vector<Interface>{};
    const auto fix = chosen.empty() ? review.unset(variable) : review.set(variable, chosen.front().name);
    const auto any_of_them = [&](const std::vector<Interface>& among) {
        return std::ranges::find_first_of(among, names, {}, &Interface::name) != among.end();
    };
    if (host != nullptr && !any_of_them(host->interfaces))
        return review.warn(
            variable, fmt::format("{} needs exact names, and this node has no such interface", library), fix);
    if (!review.spans_machines()) return;
    if (is_host_local_name(names.front()))
        return review.warn(
            variable, fmt::format("{} cannot reach other nodes through {}", library, names.front()), fix);
    const NameList list(review.text(ifname), max_interfaces);
    if (!chosen.empty() && !any_of_them(chosen))
        review.warn(variable,
                    fmt::format("{} will use another network than NCCL, which takes {}", library,
                                chosen.front().name),
                    fix);
    else if (host == nullptr && std::ranges::none_of(names, [&](auto& name) { return list.selects(name); }))
        review.note(variable, fmt::format("{} will use another network than {} names", library, ifname), "");
}

}  // namespace

void check_interface_list(Review& review, const std::string& value) {
    if (value.size() < 2)
        return review.warn(ifname, "NCCL treats a value this short as unset, and chooses an interface itself",
                           review.unset(ifname));
    const NameList list(value, max_interfaces);
    const auto impossible = list.impossible_names();
    if (!impossible.empty()) {
        const bool none_left = !list.excludes && impossible.size() == list.items.size();
        const auto corrected = corrected_list(value);
        add_interface_finding(
            review, none_left ? Severity::error : Severity::warning,
            fmt::format("NCCL takes \"{}\" for a name, so {}; the form is [^][=]NAME,NAME with no blanks, "
                        "wildcards or addresses",
                        impossible.front(),
                        none_left ? "no interface matches and init fails" : "that entry does nothing"),
            corrected.empty() ? reachable_interface_fix(review) : review.set(ifname, corrected));
    }
    if (list.truncated)
        review.warn(ifname, fmt::format("NCCL reads only the first {} names", max_interfaces),
                    "list prefixes instead");
    if (const auto corrected = with_commas_for_colons(value))
        review.warn(ifname, "NCCL ignores what follows a colon", review.set(ifname, *corrected));
    if (review.host != nullptr) return;
    if (const auto likely_mistake = list.likely_mistake(value))
        add_interface_finding(review, Severity::warning, likely_mistake->why,
                              review.set_or_unset(ifname, likely_mistake->corrected));
    if (const auto verbs = list.names_that(is_verbs_name); !verbs.empty())
        add_interface_finding(review, Severity::warning,
                              fmt::format("{} is an RDMA device, which belongs in NCCL_IB_HCA; this variable "
                                          "takes IP interfaces, as `ip address` lists them",
                                          verbs.front()),
                              reachable_interface_fix(review));
    check_names_are_reachable(review, list, value);
}

void check_host_interfaces(Review& review, const HostFacts& host) {
    if (review.is_computed(ifname) || host.interfaces.empty() || review.is_on("NCCL_OOB_NET_ENABLE")) return;
    const auto chosen = selected_interfaces(review.environment, host, review.nccl);
    if (chosen.empty()) {
        const auto reachable = reachable_interfaces(host);
        return add_interface_finding(
            review, review.error_on_this_host(),
            fmt::format(
                "no interface that is up and has an address{} matches, so init fails; this node has {}",
                review.is_set("NCCL_SOCKET_FAMILY") ? " of NCCL_SOCKET_FAMILY" : "",
                reachable.empty() ? "only local ones" : join(reachable, ", ")),
            reachable_interface_fix(review));
    }
    // Left to itself, NCCL prefers the subnet of NCCL_COMM_ID.
    if (!review.spans_machines() || (review.is_set("NCCL_COMM_ID") && !review.is_set(ifname))) return;
    if (chosen.front().host_local)
        return add_interface_finding(review, review.error_on_this_host(),
                                     fmt::format("NCCL will take {} ({}), which other nodes cannot reach",
                                                 chosen.front().name, chosen.front().address),
                                     reachable_interface_fix(review));
    const std::string value = review.text(ifname);
    const NameList list(value, max_interfaces);
    const auto is_listed = [&](const Interface& each) {
        return std::ranges::count(list.items, each.name, &NameList::Item::name) != 0;
    };
    if (!list.excludes && !is_listed(chosen.front()) && std::ranges::any_of(chosen, is_listed))
        add_interface_finding(
            review, Severity::warning,
            fmt::format("without = names are prefixes, so NCCL will take {}", chosen.front().name),
            review.set(ifname, "=" + value));
    const bool sockets_carry_data =
        !review.wants_plugin_network() &&
        (review.verbs_disabled() || selected_ports(review.environment, host).empty());
    const auto local = std::ranges::find_if(chosen, &Interface::host_local);
    if (sockets_carry_data && local != chosen.end())
        add_interface_finding(
            review, Severity::warning,
            fmt::format("NCCL may also send data through {}, which other nodes cannot reach", local->name),
            reachable_interface_fix(review));
}

void check_other_libraries(Review& review) {
    constexpr std::string_view gloo = "GLOO_SOCKET_IFNAME";
    const NameList for_gloo(review.text(gloo), max_interfaces);
    if (for_gloo.excludes || for_gloo.exact || !for_gloo.impossible_names().empty())
        review.warn(gloo, "Gloo takes only exact names, with none of NCCL's marks",
                    review.set(gloo, "INTERFACE"));
    if (const auto verbs = for_gloo.names_that(is_verbs_name); !verbs.empty())
        review.warn(gloo, fmt::format("{} is an RDMA device, and Gloo takes IP interfaces", verbs.front()),
                    review.set(gloo, "INTERFACE"));
    if (!review.text("OMPI_MCA_btl_tcp_if_include").empty() &&
        !review.text("OMPI_MCA_btl_tcp_if_exclude").empty())
        review.warn("OMPI_MCA_btl_tcp_if_exclude",
                    "Open MPI refuses this together with OMPI_MCA_btl_tcp_if_include",
                    review.unset("OMPI_MCA_btl_tcp_if_exclude"));
    compare_library(review, gloo, "Gloo");
    compare_library(review, "OMPI_MCA_btl_tcp_if_include", "Open MPI");
    compare_library(review, "UCX_NET_DEVICES", "UCX");
}

}  // namespace nccl_diag::env
