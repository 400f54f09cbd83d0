#include "env/name_list.h"
#include "util/transform.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

namespace nccl_diag::env {
namespace {

bool take_mark(std::string_view& text, char mark) {
    if (!text.starts_with(mark)) return false;
    text.remove_prefix(1);
    return true;
}

bool is_possible_name(std::string_view name) {
    const bool is_address = name.find_first_not_of("0123456789./") == std::string_view::npos;
    return !is_address && std::ranges::all_of(name, [](char letter) {
        return letter > ' ' && letter <= '~' && !has("^=*?[]{}\"';/$<>()|\\&!~@`", {&letter, 1});
    });
}

std::vector<Interface> interfaces_matching(std::string_view text, const HostFacts& host,
                                           std::string_view family, Version nccl) {
    const NameList list(text, max_interfaces);
    std::vector<Interface> found;
    for (const Interface& each : host.interfaces) {
        if (each.no_carrier && nccl >= Version{2, 28}) continue;
        const bool other_family = family == (has(each.address, ":") ? "AF_INET" : "AF_INET6");
        const bool seen = std::ranges::count(found, each.name, &Interface::name) != 0;
        if (!other_family && !seen && each.address != "::1" && list.selects(each.name)) found.push_back(each);
    }
    return found;
}

}  // namespace

NameList::NameList(std::string_view text, std::size_t max_count)
    : excludes(take_mark(text, '^')), exact(take_mark(text, '=')) {
    for (const auto& piece : split(text, ",")) {
        const auto colon = piece.find(':');
        if (colon == 0) continue;
        const long port =
            colon == std::string::npos ? -1 : std::strtol(piece.c_str() + colon + 1, nullptr, 10);
        items.push_back({piece.substr(0, colon), static_cast<int>(port)});
    }
    truncated = items.size() > max_count;
    if (truncated) items.resize(max_count);
}

bool NameList::selects(std::string_view name, int port) const {
    const auto matches = [&](const Item& item) {
        return (exact ? name == item.name : name.starts_with(item.name)) &&
               (port == -1 || item.port == -1 || port == item.port);
    };
    return excludes != (items.empty() || std::ranges::any_of(items, matches));
}

Strings NameList::names_that(bool (*test)(std::string_view)) const {
    Strings names = transformed(items, &Item::name);
    std::erase_if(names, std::not_fn(test));
    return names;
}

Strings NameList::impossible_names() const {
    return names_that([](std::string_view name) { return !is_possible_name(name); });
}

std::optional<NameList::LikelyMistake> NameList::likely_mistake(std::string_view text) const {
    const auto is_stem = [](std::string_view name) {
        return is_one_of(name, {"mlx", "mlx4", "mlx5", "mlx5_", "mlx5_bond", "bnxt_re", "eth", "en", "eno",
                                "enp", "ens", "ib", "ibp", "bond", "hsn", "docker", "veth", "virbr", "br-"});
    };
    const std::string_view marks = excludes ? "^" : "";
    if (excludes && items.empty())
        return LikelyMistake{"an empty list stands for all, so this excludes everything"};
    for (const Item& item : items) {
        if (exact && is_stem(item.name))
            return LikelyMistake{
                fmt::format("after = names are whole, and {} is only how some begin", item.name),
                std::string(marks).append(text.substr(marks.size() + 1))};
        const std::string small = lower(item.name);
        if (starts_with_any(item.name, {"MLX", "Mlx", "ETH", "Eth", "EN", "IB", "BOND", "Bond"}))
            return LikelyMistake{fmt::format("case matters, and devices have names like {}", small),
                                 std::string(text).replace(text.find(item.name), small.size(), small)};
        if (!excludes &&
            is_one_of(small, {"all", "any", "auto", "none", "default", "localhost", "true", "false"}))
            return LikelyMistake{fmt::format("NCCL takes \"{}\" for the name of a device", item.name)};
    }
    return std::nullopt;
}

std::optional<std::string> with_commas_for_colons(std::string_view text) {
    std::string corrected(text);
    for (std::size_t at = 1; at + 1 < text.size(); ++at) {
        if (text[at] == ':' && text[at + 1] >= 'a' && text[at + 1] <= 'z') corrected[at] = ',';
    }
    return corrected != text ? std::optional(corrected) : std::nullopt;
}

std::string corrected_list(std::string_view text) {
    const std::string plain = unquoted(text.substr(0, text.find(" #")));
    const bool excludes = starts_with_any(plain, {"^", "=^", "!", "~"});
    const bool exact = starts_with_any(plain, {"=", "^="}) && !has(plain, "*");
    Strings names;
    for (auto name : split(plain, ",;| \t")) {
        // A list that includes some names already leaves out all others.
        if (name.starts_with('^') && !excludes) continue;
        name.erase(0, name.find_first_not_of("^=!~"));
        name = name.substr(0, name.find_first_of("*?[{@"));
        if (is_possible_name(name.substr(0, name.find(':')))) names.push_back(name);
    }
    if (names.empty()) return "";
    return std::string(excludes ? "^" : "") + (exact ? "=" : "") + join(names, ",");
}

std::vector<Interface> selected_interfaces(const Environment& environment, const HostFacts& host,
                                           Version nccl) {
    const auto family = value_of(environment, "NCCL_SOCKET_FAMILY").value_or("");
    const auto named = value_of(environment, "NCCL_SOCKET_IFNAME").value_or("");
    if (named.size() > 1) return interfaces_matching(named, host, family, nccl);
    for (const char* list :
         {"ib", nccl >= Version{2, 28} ? "^docker,lo,virbr" : "^docker,lo", "docker", "lo", "virbr"}) {
        if (auto found = interfaces_matching(list, host, family, nccl); !found.empty()) return found;
    }
    return {};
}

Strings reachable_interfaces(const HostFacts& host) {
    Strings names;
    for (const Interface& each : host.interfaces) {
        if (each.host_local || each.no_carrier || each.address.starts_with("fe80:")) continue;
        if (std::ranges::count(names, each.name) == 0) names.push_back(each.name);
    }
    std::ranges::stable_partition(names, [](const auto& name) { return name.starts_with("ib"); });
    return names;
}

std::vector<RdmaPort> working_ports(const HostFacts& host) {
    auto ports = host.rdma_ports.value_or(std::vector<RdmaPort>{});
    std::erase_if(ports, [](const RdmaPort& port) {
        return !port.active || !port.usable || port.link == LinkLayer::other;
    });
    return ports;
}

std::vector<RdmaPort> selected_ports(const Environment& environment, const HostFacts& host) {
    const NameList list(value_of(environment, "NCCL_IB_HCA").value_or(""), max_adapters);
    auto ports = working_ports(host);
    std::erase_if(ports, [&](const RdmaPort& port) { return !list.selects(port.device, port.number); });
    return ports;
}

std::vector<RdmaPort> ports_on(const std::vector<RdmaPort>& ports, LinkLayer link) {
    auto kept = ports;
    std::erase_if(kept, [&](const RdmaPort& port) { return port.link != link; });
    return kept;
}

LinkLayer fastest_layer(const std::vector<RdmaPort>& ports) {
    int infiniband_lead = 0;
    for (const RdmaPort& port : ports)
        infiniband_lead += std::max(port.gigabits, 1) * (port.link == LinkLayer::infiniband ? 1 : -1);
    return infiniband_lead >= 0 ? LinkLayer::infiniband : LinkLayer::ethernet;
}

std::string name_of(const RdmaPort& port) {
    return port.device + ":" + std::to_string(port.number);
}

std::string exact_list(const std::vector<RdmaPort>& ports) {
    return "=" + join(transformed(ports, name_of), ",");
}

}  // namespace nccl_diag::env
