#include "env/plan.h"

#include <fmt/core.h>

#include <algorithm>

#include "env/name_list.h"
#include "util/transform.h"

namespace nccl_diag::env {
namespace {

/// Variables that make sense only together.
struct Preset {
    std::string name;  ///< "net=ib".
    Environment variables;
    std::vector<std::pair<std::string, std::string>> assumed;  ///< Defaults that it relies on.
    std::string refusal;

    void set(const std::string& variable, std::string value, std::string_view why) {
        variables[variable] = {std::move(value), Source::preset, "", fmt::format("{}: {}", name, why)};
    }
};

void use_sockets(Preset& preset, std::string_view why) {
    preset.set("NCCL_NET", "Socket", why);
}

void use_verbs(Preset& preset, const Environment& user, const HostFacts* host, LinkLayer link) {
    const std::string_view kind = link == LinkLayer::infiniband ? "InfiniBand" : "RoCE";
    preset.set("NCCL_NET", "IB", fmt::format("use {}, and fail rather than fall back to TCP", kind));
    preset.assumed.emplace_back("NCCL_IB_DISABLE", "0");
    if (host == nullptr || !host->rdma_ports) return;
    const auto all = selected_ports(user, *host);
    const auto wanted = ports_on(all, link);
    if (wanted.empty())
        preset.refusal = fmt::format("it needs an active {} port, and this node has none{}", kind,
                                     user.contains("NCCL_IB_HCA") ? " that NCCL_IB_HCA selects" : "");
    else if (wanted.size() < all.size() && !user.contains("NCCL_IB_HCA"))
        preset.set("NCCL_IB_HCA", exact_list(wanted), fmt::format("only the {} ports", kind));
}

void use_ethernet(Preset& preset, const Environment& user, const Job& job, const HostFacts* host) {
    if (host == nullptr) return;
    if (!ports_on(working_ports(*host), LinkLayer::ethernet).empty())
        return use_verbs(preset, user, host, LinkLayer::ethernet);
    use_sockets(preset, "TCP, as this node has no RoCE port");
    auto names = reachable_interfaces(*host);
    std::erase_if(names, [](const std::string& name) { return name.starts_with("ib"); });
    if (names.empty() && job.nodes > 1)
        preset.refusal = "it needs an Ethernet interface that leads off the node, and there is none";
    if (!names.empty() && !user.contains("NCCL_SOCKET_IFNAME"))
        preset.set("NCCL_SOCKET_IFNAME", "=" + join(names, ","), "the Ethernet interfaces");
}

void use_local_transport(Preset& preset, std::string_view net, const Job& job, const HostFacts* host) {
    if (job.nodes > 1) {
        preset.refusal =
            fmt::format("it works only within one node, and this step has {}", job.nodes.value_or(0));
        return;
    }
    if (net == "nvlink") {
        if (host != nullptr && host->nvlink == false)
            preset.refusal = "it needs NVLink, and this node has none";
        preset.set("NCCL_P2P_LEVEL", "NVL", "peer-to-peer over NVLink only");
    } else if (net == "pcie") {
        preset.set("NCCL_P2P_LEVEL", "SYS",
                   "peer-to-peer at any distance (GPUs joined by NVLink still use it)");
    } else {
        if (host != nullptr && host->shared_memory_free == 0)
            preset.refusal = "it needs room in /dev/shm, and there is none";
        preset.set("NCCL_P2P_DISABLE", "1", "go through host memory");
    }
    preset.assumed.emplace_back(net == "shm" ? "NCCL_SHM_DISABLE" : "NCCL_P2P_DISABLE", "0");
    if (net != "nvlink") preset.set("NCCL_NVLS_ENABLE", "0", "keep reductions out of the NVSwitch");
}

Preset net_preset(const std::string& net, const Environment& user, const Job& job, const HostFacts* host) {
    Preset preset{"net=" + net};
    if (net == "ib") use_verbs(preset, user, host, LinkLayer::infiniband);
    if (net == "socket") use_sockets(preset, "use TCP");
    if (net == "ethernet") use_ethernet(preset, user, job, host);
    if (is_one_of(net, {"nvlink", "pcie", "shm"})) use_local_transport(preset, net, job, host);
    if (is_one_of(net, {"ib", "socket"}) && job.nodes == 1) {
        constexpr std::string_view why = "on one node, force traffic through the network";
        preset.set("NCCL_P2P_DISABLE", "1", why);
        preset.set("NCCL_SHM_DISABLE", "1", why);
        preset.set("NCCL_NVLS_ENABLE", "0", why);
        preset.assumed.emplace_back("NCCL_NET_DISABLE_INTRA", "0");
    }
    return preset;
}

Preset tune_preset(const std::string& tune) {
    Preset preset{"tune=" + tune};
    if (tune == "conservative") {
        preset.set("NCCL_MAX_NCHANNELS", "16", "leave more of the GPU to the program");
        preset.set("NCCL_NVLS_ENABLE", "0", "do not depend on NVSwitch multicast");
    } else if (tune == "balanced") {
        preset.set("NCCL_MIN_NCHANNELS", "16", "enough channels to fill most NVLink topologies");
    } else {
        preset.set("NCCL_MIN_NCHANNELS", "32", "more of the GPU for moving data");
        preset.set("NCCL_BUFFSIZE", "8388608", "twice the usual buffer");
        preset.set("NCCL_P2P_NVL_CHUNKSIZE", "1048576", "twice the usual chunk for sends over NVLink");
    }
    return preset;
}

/// The first of the user's settings that goes against the preset; empty if none does.
std::string contradicted_by(const Preset& preset, const Environment& user) {
    auto needs = preset.assumed;
    for (const auto& [name, variable] : preset.variables)
        needs.emplace_back(name, variable.value);
    for (const auto& [name, value] : needs) {
        const auto found = user.find(name);
        if (found != user.end() && upper(found->second.value) != upper(value)) return name;
    }
    return "";
}

void report(Plan& plan, Severity severity, std::string_view variable, std::string_view message,
            std::string_view fix) {
    plan.findings.push_back({std::string(variable), severity, shown(message), shown(fix)});
}

/// Adds the variables of a net= preset. Returns those that the preset needs at their defaults, which the
/// site's settings must then leave alone.
Strings apply_net(Plan& plan, const Preset& preset, const Environment& user) {
    if (!preset.refusal.empty()) {
        plan.refused = true;
        report(plan, Severity::error, "", fmt::format("{} cannot be used: {}", preset.name, preset.refusal),
               "net=auto");
        return {};
    }
    // Half of a transport's settings could fail a job that would have run with none.
    if (const auto name = contradicted_by(preset, user); !name.empty()) {
        report(plan, Severity::warning, name,
               fmt::format("{} is not applied, as your own {} goes against it", preset.name, name),
               "unset " + name);
        return {};
    }
    plan.additions.insert(preset.variables.begin(), preset.variables.end());
    return transformed(preset.assumed, [](const auto& setting) { return setting.first; });
}

void apply_tune(Plan& plan, const std::string& tune, const Environment& user, const Job& job,
                const HostFacts* host) {
    if (host != nullptr && host->nvlink == false) {
        // Ranks must agree on these settings, so across nodes no node decides for itself.
        plan.findings.push_back(tune_without_nvlink(tune));
        if (job.nodes <= 1) {
            plan.findings.back().summary += ", so it is not applied";
            return;
        }
    }
    Preset preset = tune_preset(tune);
    for (const char* own : {"NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS", "NCCL_MIN_NRINGS", "NCCL_MAX_NRINGS",
                            "NCCL_MIN_CTAS", "NCCL_MAX_CTAS"}) {
        if (user.contains(own))
            std::erase_if(preset.variables, [](auto& each) { return each.first.ends_with("NCHANNELS"); });
    }
    plan.additions.insert(preset.variables.begin(), preset.variables.end());
}

/// Keeps NCCL off devices that cannot work between nodes. Sets nothing that ranks must agree on.
void avoid_unusable_devices(Plan& plan, const std::string& net, const Environment& so_far, const Job& job,
                            const HostFacts& host) {
    Preset preset{"net=" + net};
    auto chosen = selected_interfaces(so_far, host, job.nccl.value_or(newest_known));
    const bool unreachable = std::ranges::any_of(chosen, &Interface::host_local);
    if (auto reachable = reachable_interfaces(host); unreachable && !reachable.empty()) {
        reachable.resize(std::min(reachable.size(), max_interfaces));
        preset.set("NCCL_SOCKET_IFNAME", "=" + join(reachable, ","),
                   "NCCL would take an interface that other nodes cannot reach");
    }
    const auto ports = selected_ports(so_far, host);
    const auto layer = fastest_layer(ports);
    if (const auto kept = ports_on(ports, layer); net == "auto" && kept.size() < ports.size())
        preset.set("NCCL_IB_HCA", exact_list(kept),
                   fmt::format("InfiniBand and RoCE cannot connect to each other, and {} is the faster here",
                               layer == LinkLayer::infiniband ? "InfiniBand" : "RoCE"));
    plan.additions.insert(preset.variables.begin(), preset.variables.end());
}

}  // namespace

Plan make_plan(const Environment& user, const Wishes& wishes, const Job& job, const HostFacts* host) {
    Plan plan;
    Strings reserved;
    if (!is_one_of(wishes.net, {"", "auto"}))
        reserved = apply_net(plan, net_preset(wishes.net, user, job, host), user);
    if (wishes.net == "ethernet" && host == nullptr)
        report(plan, Severity::note, "",
               "net=ethernet is left out: only the node can tell whether it means RoCE or TCP",
               "run nccl-diag env there, without --no-host");
    if (!wishes.tune.empty()) apply_tune(plan, wishes.tune, user, job, host);
    for (const auto& [name, variable] : wishes.site) {
        if (std::ranges::count(reserved, name) == 0) plan.additions.emplace(name, variable);
    }
    if (!wishes.net.empty() && !plan.refused && job.nodes > 1 && host != nullptr)
        avoid_unusable_devices(plan, wishes.net, with_plan(user, plan), job, *host);
    std::erase_if(plan.additions, [&](const auto& each) { return user.contains(each.first); });
    return plan;
}

bool is_set_by_tune(const std::string& tune, const std::string& variable) {
    return !tune.empty() && tune_preset(tune).variables.contains(variable);
}

Finding tune_without_nvlink(std::string_view tune) {
    return {.summary = fmt::format("tune={} is for NVLink, which this node lacks", tune),
            .next = "leave out tune"};
}

Environment with_plan(Environment user, const Plan& plan) {
    user.insert(plan.additions.begin(), plan.additions.end());
    return user;
}

std::string export_lines(const Plan& plan) {
    std::string lines;
    for (const auto& [name, variable] : plan.additions) {
        if (is_variable_name(name)) lines += fmt::format("export {}={}\n", name, shell_word(variable.value));
    }
    return lines;
}

std::string_view group_of(std::string_view name) {
    if (starts_with_any(name, {"NCCL_DEBUG", "NCCL_DIAG", "NCCL_CHECK", "NCCL_RAS", "NCCL_PROFILE"}))
        return "Diagnostics";
    if (starts_with_any(name, {"NCCL_IB_"})) return "InfiniBand and RoCE";
    if (starts_with_any(name, {"NCCL_NET", "NCCL_SOCKET", "NCCL_NSOCKS", "NCCL_COMM_ID", "NCCL_CROSS_NIC",
                               "NCCL_OOB", "OFI_", "FI_"}))
        return "Network";
    if (starts_with_any(name, {"NCCL_P2P", "NCCL_SHM", "NCCL_NV", "CUDA_"})) return "Within a node";
    if (starts_with_any(name, {"TORCH_"})) return "PyTorch";
    return starts_with_any(name, {"NCCL_", "RCCL_"}) ? "Tuning and the rest" : "Other libraries";
}

}  // namespace nccl_diag::env
