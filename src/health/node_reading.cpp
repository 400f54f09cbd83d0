#include "health/node_reading.h"

#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <map>

#include "host/facts.h"
#include "host/libraries.h"
#include "host/nic_counters.h"
#include "host/rdma_ports.h"
#include "host/versions.h"
#include "util/child.h"
#include "util/files.h"
#include "util/host_name.h"
#include "util/strings.h"

namespace nccl_diag::health {
namespace {

std::string first_line_of(const std::string& path) {
    const std::string text = read_file(path, 4096).value_or("");
    return text.substr(0, text.find('\n'));
}

Document number_in_file(const std::string& path) {
    const auto number = leading_number(first_line_of(path));
    return number ? Document(*number) : Document();
}

std::string resolved_path(const std::string& path) {
    std::array<char, PATH_MAX> whole{};
    return realpath(path.c_str(), whole.data()) != nullptr ? whole.data() : "";
}

/// Whether a bridge's ACS sends peer-to-peer traffic up to the CPU. Only root may read that far.
std::optional<bool> acs_redirects(const std::string& bridge) {
    constexpr unsigned first_extended = 0x100, acs_capability = 0xd, redirect_bits = 0xc;
    const std::string config = read_file(bridge + "/config", 8192).value_or("");
    if (config.size() <= first_extended) return std::nullopt;
    const auto word = [&](std::size_t at) {
        return unsigned{static_cast<unsigned char>(config[at])} | static_cast<unsigned char>(config[at + 1])
                                                                      << 8U;
    };
    std::size_t at = first_extended;
    for (int hops = 0; hops < 512 && at >= first_extended && at + 8 <= config.size(); ++hops) {
        if (word(at) == acs_capability) return (word(at + 6) & redirect_bits) != 0;
        at = word(at + 2) >> 4U;
    }
    return false;
}

/// `link` leads to the device's folder under /sys/devices.
Document pci_device(const std::string& name, const char* kind, const std::string& link) {
    const std::string folder = resolved_path(link);
    Document path = Document::list(), redirecting = Document::list();
    bool acs_read = true;
    for (const std::string_view part : pieces_of(folder, "/")) {
        const bool host_bridge = part.starts_with("pci") && part.find(':') != std::string_view::npos;
        if (!host_bridge && std::ranges::count(part, ':') != 2) continue;
        path.push(std::string(part));
        const std::size_t end = part.data() - folder.data() + part.size();
        // What crosses a root port has reached the CPU anyway.
        if (path.items().size() <= 2 || end == folder.size() || kind != std::string_view("gpu")) continue;
        const auto redirects = acs_redirects(folder.substr(0, end));
        acs_read &= redirects.has_value();
        if (redirects.value_or(false)) redirecting.push(std::string(part));
    }
    return Document::object(
        {{"name", name},
         {"kind", kind},
         {"path", path},
         {"numa", number_in_file(folder + "/numa_node")},
         {"iommu", first_line_of(folder + "/iommu_group/type")},
         {"acs_redirects", acs_read && !path.items().empty() ? redirecting : Document()}});
}

Document pci_devices(const std::string& root) {
    Document devices = Document::list();
    for (const char* driver : {"nvidia/", "amdgpu/"}) {
        const std::string folder = root + "/sys/bus/pci/drivers/" + driver;
        for (const std::string& name : folder_entries(folder)) {
            if (std::ranges::count(name, ':') == 2) devices.push(pci_device(name, "gpu", folder + name));
        }
    }
    const bool has_rdma = !folder_entries(root + "/sys/class/infiniband").empty();
    const std::string folder = root + (has_rdma ? "/sys/class/infiniband/" : "/sys/class/net/");
    for (const std::string& name : folder_entries(folder)) {
        Document device = pci_device(name, has_rdma ? "rdma" : "ethernet", folder + name + "/device");
        if (!device["path"].items().empty()) devices.push(std::move(device));
    }
    return devices;
}

Document adapters(const std::string& root) {
    Document ports = Document::list(), counters = Document::object();
    for (const VerbsPort& port : verbs_ports(root)) {
        ports.push(Document::object({{"name", port.name},
                                     {"state", port.state},
                                     {"link", first_line_of(port.folder + "/link_layer")},
                                     {"gigabits", number_in_file(port.folder + "/rate")},
                                     {"board", first_line_of(port.folder + "/../../board_id")},
                                     {"firmware", first_line_of(port.folder + "/../../fw_ver")}}));
    }
    for (const auto& [name, value] : read_nic_counters(root))
        counters.add(name, value);
    return Document::object({{"ports", ports}, {"counters", counters}});
}

/// The shipped file shows the built-in default as a comment. Null without logind's settings.
Document removes_ipc(const std::string& root) {
    std::map<std::string, std::string> files{{"", root + "/etc/systemd/logind.conf"}};
    for (const char* folder : {"/usr/lib/systemd/logind.conf.d/", "/etc/systemd/logind.conf.d/"}) {
        for (const std::string& name : folder_entries(root + folder)) {
            if (name.ends_with(".conf")) files[name] = (root + folder).append(name);
        }
    }
    Document chosen, built_in;
    for (const auto& [name, path] : files) {
        const std::string text = read_plain_file(path, 1 << 20).value_or("");
        for (const std::string_view line : pieces_of(text, "\r\n")) {
            const auto words = pieces_of(line, " \t=");
            if (words.size() != 2) continue;
            const bool yes = std::string_view("yYtT1").find(words[1][0]) != std::string_view::npos ||
                             strcasecmp(std::string(words[1]).c_str(), "on") == 0;
            if (words[0] == "RemoveIPC") chosen = yes;
            if (words[0] == "#RemoveIPC" && name.empty()) built_in = yes;
        }
    }
    return chosen.known() ? chosen : built_in;
}

/// Null without NVSwitches.
Document fabric_manager_runs(const std::string& root) {
    const auto bound = folder_entries(root + "/sys/bus/pci/drivers/nvidia-nvswitch");
    if (std::ranges::none_of(bound, [](auto& name) { return std::ranges::count(name, ':') == 2; })) return {};
    const std::string processes = root + "/proc/";
    return std::ranges::any_of(folder_entries(processes), [&](const std::string& pid) {
        return leading_number(pid) && first_line_of(processes + pid + "/comm").starts_with("nv-fabricmanage");
    });
}

/// slurmd's prolog and epilog have the job's id, but see all devices.
bool is_in_job() {
    const char* context = getenv("SLURM_SCRIPT_CONTEXT");
    return getenv("SLURM_JOB_ID") != nullptr &&
           (context == nullptr || !std::string_view(context).ends_with("_slurmd"));
}

bool has_just_booted(const std::string& root) {
    constexpr std::uint64_t boot_seconds = 900;
    return leading_number(read_file(root + "/proc/uptime").value_or("")).value_or(boot_seconds) <
           boot_seconds;
}

Document host_software(const NodeSource& source) {
    const std::string& root = source.root;
    // The ports are read elsewhere, so this need not wait for them.
    const HostFacts facts =
        read_host_facts({}, {.root = root, .verbs_library = "", .nvml_library = "", .allowed = 0});
    Document interfaces = Document::list(), versions = Document::object();
    for (const Interface& interface : facts.interfaces) {
        if (interface.host_local || interface.address.starts_with("fe80")) continue;
        interfaces.push(Document::object({{"name", interface.name}, {"address", interface.address}}));
    }
    for (const auto& [name, version] : node_versions(root))
        versions.add(name, version);
    const bool shm_read = facts.shared_memory_free && access((root + "/dev/shm").c_str(), F_OK) == 0;
    return Document::object(
        {{"gpudirect", facts.gpudirect},
         {"locked_memory",
          facts.locked_memory_limit ? Document(*facts.locked_memory_limit) : Document("unlimited")},
         {"privileged", geteuid() == 0},
         {"in_job", is_in_job()},
         {"just_booted", has_just_booted(root)},
         {"shared_memory_free", shm_read ? Document(*facts.shared_memory_free) : Document()},
         {"removes_ipc", removes_ipc(root)},
         {"fabric_manager_runs", fabric_manager_runs(root)},
         {"interfaces", interfaces},
         {"versions", versions}});
}

}  // namespace

std::string own_node_name() {
    if (const char* name = getenv("SLURMD_NODENAME")) return name;
    const std::string name = this_host_name();
    return name.substr(0, name.find('.'));
}

Document read_node(const NodeSource& source) {
    Child gpus(source.allowed, [&] { return read_gpu_health(source.nvml_library).json(); });
    Child ports(source.allowed, [&] { return adapters(source.root).json(); });
    Child bus(source.allowed, [&] { return Document::object({{"pci", pci_devices(source.root)}}).json(); });
    Child software(source.allowed, [&] { return host_software(source).json(); });
    Document node = Document::object({{"name", own_node_name()}}), unanswered = Document::list();
    if (const auto nccl = installed_nccl(source.allowed)) node.add("nccl", nccl->version);
    for (const auto& [child, subject] : {std::pair{&gpus, "the GPU driver"},
                                         {&ports, "the network adapters"},
                                         {&bus, "the PCI bus"},
                                         {&software, "the operating system"}}) {
        child->wait();
        const Document part = Document::parse(child->result().value_or("")).value_or(Document());
        if (!part.known()) unanswered.push(subject);
        for (const std::string& key : part.keys())
            node.add(key, part[key]);
    }
    node.add("unanswered", unanswered);
    return node;
}

}  // namespace nccl_diag::health
