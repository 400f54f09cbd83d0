#include <algorithm>

#include "env/name_list.h"
#include "env/review.h"

namespace nccl_diag::env {
namespace {

/// Docker's default of 64 MiB is known to run out; a rank takes about 10 MiB for each channel and peer.
constexpr std::uint64_t enough_shared_memory = std::uint64_t{256} << 20;

/// The libraries that NCCL tries for a plugin's variable.
Strings plugin_libraries(const Entry& entry, const std::string& value) {
    if (value.empty())
        return {fmt::format("{}.so", entry.values), fmt::format("librccl-{}.so", entry.values.substr(8))};
    Strings libraries;
    for (const auto& name : split(value, ",")) {
        libraries.push_back(name);
        if (has(name, "/") || name.ends_with(".so")) continue;
        libraries.push_back(fmt::format("{}-{}.so", entry.values, name));
    }
    return libraries;
}

bool names_a_library(const std::string& value) {
    return !is_one_of(upper(value), {"", "NONE", "STATIC_PLUGIN"});
}

/// The folder of an output file; empty if NCCL fills in part of it, as for %h, or if the file is a device.
std::string folder_of(const std::string& path) {
    const auto slash = path.rfind('/');
    const std::string folder =
        slash == std::string::npos ? "." : path.substr(0, std::max<std::size_t>(slash, 1));
    return has(folder, "%") || path.starts_with("/dev/") ? "" : folder;
}

bool is_missing(const std::map<std::string, bool>& answers, const std::string& name) {
    const auto found = answers.find(name);
    return found != answers.end() && !found->second;
}

void check_named_path(Review& review, const HostFacts& host, const Entry& entry, const std::string& value) {
    const auto name = entry.name;
    if (entry.kind == Kind::input && is_missing(host.readable, value)) {
        const bool fatal = name == "NCCL_GRAPH_FILE";
        review.add(fatal ? review.error_on_this_host() : Severity::warning, name,
                   fmt::format("the file cannot be read on this node, so {}",
                               fatal ? "init fails" : "it is ignored"),
                   review.unset(name));
    } else if (entry.kind == Kind::output && is_missing(host.writable, folder_of(value))) {
        review.warn(name, "its folder is missing or cannot be written, so NCCL writes no such file",
                    "mkdir -p " + shell_word(folder_of(value)));
    } else if (entry.kind == Kind::plugin && names_a_library(value) &&
               plugin_found(review, host, name) == false) {
        review.warn(name,
                    fmt::format("{} is not to be found on this node, so NCCL goes without the plugin",
                                plugin_libraries(entry, value).back()),
                    "add its folder to LD_LIBRARY_PATH");
    }
}

std::string libfabric_adapters(const HostFacts& host) {
    return host.efa_adapters > 0 ? "EFA" : host.slingshot_adapters > 0 ? "Slingshot" : "";
}

void check_network_plugin(Review& review, const HostFacts& host) {
    const auto found = plugin_found(review, host, "NCCL_NET_PLUGIN");
    if (review.wants_plugin_network() && found == false) {
        // The loader also follows paths that are built into the program, which cannot be seen from here.
        const bool certain = has(review.text("NCCL_NET_PLUGIN"), "/");
        review.add(
            certain ? review.error_on_this_host() : Severity::warning, "NCCL_NET",
            "only a plugin can provide that network, and none is to be found on this node, so init fails",
            "add the plugin's folder to LD_LIBRARY_PATH");
    }
    const std::string fabric = libfabric_adapters(host);
    if (!fabric.empty() && review.spans_nodes() && !review.is_set("NCCL_NET") && found == false)
        review.warn("",
                    fmt::format("this node has {} adapters, which NCCL can use only through the libfabric "
                                "plugin, and none is to be found",
                                fabric),
                    "add the folder of aws-ofi-nccl's libnccl-net.so to LD_LIBRARY_PATH");
    const auto provider = review.text("FI_PROVIDER");
    if ((provider == "efa" && host.efa_adapters == 0) || (provider == "cxi" && host.slingshot_adapters == 0))
        review.warn("FI_PROVIDER", "this node has no such adapter", review.unset("FI_PROVIDER"));
}

void check_shared_memory(Review& review, const HostFacts& host) {
    const int gpus = host.nvidia_gpus + host.amd_gpus;
    if (review.job.gpus_per_node.value_or(gpus) < 2 || !host.shared_memory_free ||
        *host.shared_memory_free >= enough_shared_memory)
        return;
    review.warn("",
                fmt::format("ranks of one node share memory through /dev/shm, which has only {} MiB to give",
                            *host.shared_memory_free >> 20),
                "clear or enlarge /dev/shm; for a container, --shm-size=1g", Cause::shm_exhausted);
}

}  // namespace

HostQuestions questions_for(const Environment& environment) {
    HostQuestions questions{.library_path = value_of(environment, "LD_LIBRARY_PATH").value_or("")};
    // Where a script works the search path out, a library that is not found may yet be there.
    const bool searchable =
        !environment.contains("LD_LIBRARY_PATH") || value_of(environment, "LD_LIBRARY_PATH");
    for (const Entry& entry : catalogue()) {
        if (entry.kind != Kind::input && entry.kind != Kind::output && entry.kind != Kind::plugin) continue;
        const auto value = value_of(environment, entry.name).value_or("");
        if (value.empty() && entry.name != "NCCL_NET_PLUGIN") continue;
        if (entry.kind == Kind::input) questions.files.push_back(value);
        if (entry.kind == Kind::output && !folder_of(value).empty())
            questions.folders.push_back(folder_of(value));
        if (entry.kind != Kind::plugin) continue;
        for (const auto& library : plugin_libraries(entry, value)) {
            if (searchable || has(library, "/")) questions.libraries.push_back(library);
        }
    }
    return questions;
}

std::optional<bool> plugin_found(const Review& review, const HostFacts& host, std::string_view name) {
    const auto value = review.text(name);
    const Entry* entry = find_entry(name);
    if (entry == nullptr || review.is_computed(name) || value == "STATIC_PLUGIN") return std::nullopt;
    if (upper(value) == "NONE") return false;
    std::optional<bool> found;
    for (const auto& library : plugin_libraries(*entry, value)) {
        if (const auto answer = host.libraries.find(library); answer != host.libraries.end())
            found = found.value_or(false) || answer->second;
    }
    return found;
}

void check_node(Review& review, const HostFacts& host) {
    for (const auto& silent : host.unanswered)
        review.warn("", fmt::format("no answer came from {} in time, and NCCL may hang there too", silent),
                    "look at the node's kernel log");
    for (const auto& [name, variable] : review.environment) {
        const Entry* entry = find_entry(name);
        if (entry != nullptr && !variable.computed && !variable.value.empty())
            check_named_path(review, host, *entry, variable.value);
    }
    check_network_plugin(review, host);
    check_shared_memory(review, host);
}

Findings find_slow_paths(const LogFacts& log, const Environment& environment, const HostFacts& host) {
    const Job job;
    Review review(environment, job, &host);
    const auto linked = [&](std::string_view part) {
        return std::ranges::any_of(log.links, [&](const std::string& link) { return has(link, part); });
    };
    // Those that libibverbs cannot open count too: that is the usual reason for sockets.
    auto ports = host.rdma_ports.value_or(std::vector<RdmaPort>{});
    std::erase_if(ports, [](const RdmaPort& port) { return !port.active || port.link == LinkLayer::other; });
    const std::string fast = ports.empty() ? libfabric_adapters(host) : name_of(ports.front());
    if (linked("NET/Socket") && !fast.empty() && !review.verbs_disabled())
        review.warn("", fmt::format("NCCL sends data over TCP, although this node has {}", fast),
                    ports.empty()
                        ? "add the folder of aws-ofi-nccl's libnccl-net.so to LD_LIBRARY_PATH"
                        : "check NCCL_IB_HCA, and that libibverbs is installed where the program runs");
    if (linked("NET/") && !linked("NET/Socket") && !linked("GDRDMA") && !fast.empty() &&
        !review.is_set("NCCL_NET_GDR_LEVEL"))
        review.warn("",
                    "NCCL does not use GPUDirect RDMA, so data between nodes is copied through host memory",
                    host.gpudirect ? "use the adapter nearest to each GPU, or export NCCL_NET_GDR_LEVEL=PHB"
                                   : "modprobe nvidia_peermem");
    if (linked("SHM") && !linked("P2P") && host.nvlink == true && !review.is_on("NCCL_P2P_DISABLE") &&
        !review.is_set("NCCL_P2P_LEVEL"))
        review.warn("", "GPUs of this node exchange data through host memory, although they have NVLink",
                    "let every task see all of its node's GPUs: --gpus-per-node, not --gpus-per-task");
    return review.findings();
}

}  // namespace nccl_diag::env
