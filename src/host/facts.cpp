#include "host/facts.h"

#include <dlfcn.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <sstream>

#include "host/child.h"
#include "host/interfaces.h"
#include "host/libraries.h"
#include "host/rdma_ports.h"
#include "util/files.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

bool is_present(const std::string& path) {
    return access(path.c_str(), F_OK) == 0;
}

/// Listing a driver's devices asks nothing of the devices themselves.
int devices_driven_by(const std::string& root, const std::string& driver) {
    const auto names = folder_entries(root + "/sys/bus/pci/drivers/" + driver);
    return static_cast<int>(
        std::ranges::count_if(names, [](auto& name) { return std::ranges::count(name, ':') == 2; }));
}

bool has_xgmi(const std::string& root) {
    const std::string folder = root + "/sys/bus/pci/drivers/amdgpu/";
    return std::ranges::any_of(folder_entries(folder),
                               [&](auto& name) { return is_present(folder + name + "/xgmi_hive_info"); });
}

void read_drivers(HostFacts& facts, const std::string& root) {
    facts.nvidia_gpus = devices_driven_by(root, "nvidia");
    facts.amd_gpus = devices_driven_by(root, "amdgpu");
    facts.efa_adapters = devices_driven_by(root, "efa");
    facts.slingshot_adapters = static_cast<int>(folder_entries(root + "/sys/class/cxi").size());
    if (devices_driven_by(root, "nvidia-nvswitch") > 0) facts.nvlink = true;
    if (facts.amd_gpus > 0) facts.nvlink = has_xgmi(root);
    if (facts.nvidia_gpus + facts.amd_gpus == 0 && !is_present(root + "/dev/nvidiactl")) facts.nvlink = false;
    const auto version = read_file(root + "/sys/module/nvidia/version").value_or("");
    facts.driver_version = version.substr(0, version.find('\n'));
    const bool open_driver =
        read_file(root + "/proc/driver/nvidia/version").value_or("").find("Open Kernel") != std::string::npos;
    facts.gpudirect = open_driver || is_present(root + "/sys/module/nvidia_peermem") ||
                      !folder_entries(root + "/sys/kernel/mm/memory_peers").empty();
}

void read_limits(HostFacts& facts, const HostReading& reading) {
    rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
    if (reading.limits_of) prlimit(*reading.limits_of, RLIMIT_MEMLOCK, nullptr, &limit);
    if (limit.rlim_cur != RLIM_INFINITY) facts.locked_memory_limit = limit.rlim_cur;
    const std::string folder = reading.root + "/dev/shm";
    struct statvfs space {};
    if (access(folder.c_str(), W_OK) != 0)
        facts.shared_memory_free = 0;
    else if (statvfs(folder.c_str(), &space) == 0 && space.f_blocks > 0)
        facts.shared_memory_free = space.f_bavail * space.f_frsize;
}

/// "1" if some GPU has a working NVLink, "0" if none has, and empty if NVML cannot say.
std::string ask_for_nvlink(const std::string& library) {
    void* nvml = dlopen(library.c_str(), RTLD_NOW);
    if (nvml == nullptr) return "";
    const auto init = reinterpret_cast<int (*)()>(dlsym(nvml, "nvmlInit_v2"));
    const auto handle_of =
        reinterpret_cast<int (*)(unsigned, void**)>(dlsym(nvml, "nvmlDeviceGetHandleByIndex_v2"));
    const auto state_of =
        reinterpret_cast<int (*)(void*, unsigned, int*)>(dlsym(nvml, "nvmlDeviceGetNvLinkState"));
    if (init == nullptr || handle_of == nullptr || state_of == nullptr || init() != 0) return "";
    constexpr unsigned max_links = 18;
    void* gpu = nullptr;
    unsigned index = 0;
    for (; handle_of(index, &gpu) == 0; ++index) {
        for (unsigned link = 0; link < max_links; ++link) {
            if (int active = 0; state_of(gpu, link, &active) == 0 && active != 0) return "1";
        }
    }
    return index > 0 ? "0" : "";
}

/// A letter for each question, in order.
std::string look_for_paths(const HostQuestions& questions, const std::string& root) {
    std::string answers;
    for (const auto& file : questions.files)
        answers += access(under_root(root, file).c_str(), R_OK) == 0 ? 'y' : 'n';
    for (const auto& folder : questions.folders)
        answers += access(under_root(root, folder).c_str(), W_OK) == 0 ? 'y' : 'n';
    const LibrarySearch search(questions.library_path, root);
    for (const auto& library : questions.libraries)
        answers += search.finds(library) ? 'y' : 'n';
    return answers;
}

void take_answers(HostFacts& facts, const HostQuestions& questions, const std::string& answers) {
    std::size_t next = 0;
    for (const auto& file : questions.files)
        facts.readable[file] = answers.at(next++) == 'y';
    for (const auto& folder : questions.folders)
        facts.writable[folder] = answers.at(next++) == 'y';
    for (const auto& library : questions.libraries)
        facts.libraries[library] = answers.at(next++) == 'y';
}

std::string packed(const std::vector<RdmaPort>& ports) {
    std::ostringstream out;
    for (const RdmaPort& port : ports) {
        out << port.device << ' ' << port.number << ' ' << port.active << ' ' << static_cast<int>(port.link)
            << ' ' << port.gigabits << ' ' << port.usable << ' ' << port.gids.size();
        for (const Gid& gid : port.gids)
            out << ' ' << gid.index << ' ' << gid.roce_version << ' ' << gid.link_local;
        out << '\n';
    }
    return out.str();
}

std::vector<RdmaPort> unpacked(const std::string& text) {
    std::istringstream in(text);
    std::vector<RdmaPort> ports;
    int link = 0;
    std::size_t gids = 0;
    for (RdmaPort port;
         in >> port.device >> port.number >> port.active >> link >> port.gigabits >> port.usable >> gids;) {
        port.link = static_cast<LinkLayer>(link);
        port.gids.resize(gids);
        for (Gid& gid : port.gids)
            in >> gid.index >> gid.roce_version >> gid.link_local;
        ports.push_back(port);
    }
    return ports;
}

}  // namespace

HostFacts read_host_facts(const HostQuestions& questions, const HostReading& reading) {
    HostFacts facts;
    Child paths(reading.allowed, [&] { return look_for_paths(questions, reading.root); });
    Child ports(reading.allowed,
                [&] { return packed(read_rdma_ports(reading.root, reading.verbs_library)); });
    read_drivers(facts, reading.root);
    read_limits(facts, reading);
    facts.interfaces = network_interfaces();
    const auto answer_of = [&](Child& child, const char* subject) {
        child.wait();
        if (!child.result()) facts.unanswered.emplace_back(subject);
        return child.result();
    };
    if (!facts.nvlink && !reading.nvml_library.empty()) {
        Child nvml(reading.allowed, [&] { return ask_for_nvlink(reading.nvml_library); });
        if (const auto answer = answer_of(nvml, "the GPU driver").value_or(""); !answer.empty())
            facts.nvlink = answer == "1";
    }
    if (const auto answer = answer_of(ports, "the RDMA adapters")) facts.rdma_ports = unpacked(*answer);
    if (const auto answer = answer_of(paths, "the file systems that the settings name"))
        take_answers(facts, questions, *answer);
    return facts;
}

}  // namespace nccl_diag
