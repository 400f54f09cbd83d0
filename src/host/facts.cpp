#include "host/facts.h"

#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>

#include "host/fields.h"
#include "host/interfaces.h"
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
    return static_cast<int>(std::ranges::count_if(names, is_pci_address));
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
    facts.driver_version = first_line_of(file_text(root + "/sys/module/nvidia/version"));
    const bool open_driver = has(file_text(root + "/proc/driver/nvidia/version"), "Open Kernel");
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

/// 'y' or 'n' for each question, in order.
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

}  // namespace

HostFacts read_host_facts(const HostQuestions& questions, const HostReading& reading) {
    HostFacts facts;
    Child paths(reading.timeout, [&] { return look_for_paths(questions, reading.root); });
    ChildReader<std::vector<RdmaPort>> ports(
        reading.timeout, [&] { return read_rdma_ports(reading.root, reading.verbs_library); });
    read_drivers(facts, reading.root);
    read_limits(facts, reading);
    facts.interfaces = network_interfaces();
    if (!facts.nvlink && !reading.nvml_library.empty()) {
        const auto answer = ChildReader<std::optional<bool>>(reading.timeout, [&] {
                                return has_active_nvlink(reading.nvml_library);
                            }).wait();
        if (answer)
            facts.nvlink = *answer;
        else
            facts.unanswered.emplace_back("the GPU driver");
    }
    facts.rdma_ports = ports.wait();
    if (!facts.rdma_ports) facts.unanswered.emplace_back("the RDMA adapters");
    if (const auto& answers = paths.wait())
        take_answers(facts, questions, *answers);
    else
        facts.unanswered.emplace_back("the file systems that the settings name");
    return facts;
}

}  // namespace nccl_diag
