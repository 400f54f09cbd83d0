#include "health/checks.h"

#include <fmt/core.h>

#include <algorithm>

#include "util/format.h"
#include "util/transform.h"

namespace nccl_diag::health {
namespace {

constexpr double mebibyte = 1 << 20;

/// Fills in one check after another. Each is "not checked" until something of it has been read.
class NodeChecker {
  public:
    NodeChecker(const NodeInfo& node, const Expected& expected)
        : node_(node),
          gpus_(or_empty(node.gpus)),
          ports_(or_empty(node.ports)),
          on_bus_(or_empty(node.pci)),
          expected_(expected) {
        std::erase_if(on_bus_, [](const PciDevice& device) { return device.kind != DeviceKind::gpu; });
        std::ranges::copy_if(ports_, std::back_inserter(active_), &VerbsPort::active);
    }

    CheckResults run() {
        gpu_count();
        gpu_memory();
        gpu_speed();
        nvlink();
        fabric_manager();
        port_states();
        port_rates();
        port_errors();
        peer_to_peer();
        memory_limits();
        software();
        for (const std::string& subject : node_.unanswered) {
            health_.findings.push_back(
                {.severity = Severity::warning,
                 .summary = subject + " did not answer in time",
                 .next = "try a longer --deadline; GPUs answer sooner in persistence mode",
                 .cause = "unknown",
                 .hosts = {node_.name}});
        }
        return std::move(health_);
    }

  private:
    void begin(const char* id, const char* cause, const std::string& why_not) {
        health_.checks.push_back({id, Grade::not_checked, why_not});
        cause_ = cause;
    }

    void pass(const std::string& text) {
        Check& check = health_.checks.back();
        if (check.grade <= Grade::ok) check = {check.id, Grade::ok, text};
    }

    void flag(Grade grade, const std::string& device, const std::string& text, const char* next) {
        Check& check = health_.checks.back();
        const std::string summary = device.empty() ? text : device + ' ' + text;
        if (grade > check.grade) check = {check.id, grade, summary};
        health_.findings.push_back({.severity = grade == Grade::failed ? Severity::error : Severity::warning,
                                    .summary = summary,
                                    .next = next,
                                    .cause = cause_,
                                    .hosts = {node_.name},
                                    .device = device});
    }

    static std::string name_of(const GpuHealth& gpu) { return fmt::format("GPU {}", gpu.index); }
    static bool same_kind(const VerbsPort& port, const VerbsPort& other) {
        return port.board == other.board && port.link == other.link;
    }

    long active_of_kind(const VerbsPort& port) const {
        return std::ranges::count_if(active_, [&](auto& other) { return same_kind(port, other); });
    }

    bool is_fast_enough(const VerbsPort& port) const {
        return port.gigabits.value_or(0) >= expected_.gigabits;
    }

    /// Whether --rate applies to the port. Once some kind of adapter reaches that rate, the kinds that do not
    /// are taken to serve another network, such as that for storage.
    bool rate_applies(const VerbsPort& port) const {
        bool any_fast = false;
        for (const VerbsPort& other : active_) {
            if (!is_fast_enough(other)) continue;
            if (same_kind(port, other)) return true;
            any_fast = true;
        }
        return !any_fast || expected_.gigabits == 0;
    }

    void begin_gpu(const char* id) {
        begin(id, "gpu-error", gpus_.empty() ? "no GPU could be read" : "the GPUs do not report it");
    }

    void begin_port(const char* id) {
        begin(id, "rdma-error", node_.ports ? "no RDMA port is active" : "the adapters did not answer");
    }

    void gpu_count() {
        begin("gpu-count", "gpu-error", node_.problem.value_or("the GPU driver did not answer"));
        // A job's cgroup hides the others' GPUs from NVML, but not from the bus.
        const std::size_t count = std::max(gpus_.size(), on_bus_.size());
        if (node_.gpus || count > 0) pass(count_text(count, "GPU"));
        if (!gpus_.empty()) pass(count_text(count, "GPU") + ": " + gpus_.front().model.value_or(""));
        for (const GpuHealth& gpu : gpus_) {
            if (gpu.lost)
                flag(Grade::failed, name_of(gpu), "has fallen off the bus",
                     "look for Xid 79 in dmesg, and reboot");
        }
        if (count > 0 && node_.nvml_failed)
            flag(Grade::warning, "", node_.problem.value_or(""), "see what nvidia-smi says");
        const bool counted = node_.pci && (node_.gpus || node_.problem);
        if (counted && static_cast<int>(count) < expected_.gpus) {
            flag(Grade::failed, "", fmt::format("{} of {} GPUs are present", count, expected_.gpus),
                 "compare lspci with nvidia-smi, and look for Xid in dmesg");
        } else if (node_.gpus && std::ssize(gpus_) < expected_.gpus && !node_.in_job && counted) {
            // A GPU that the driver could not start stays on the bus. Only root is sure to see all others.
            flag(node_.privileged ? Grade::failed : Grade::warning, "",
                 fmt::format("{} of {} GPUs can be used, though {} are on the bus", gpus_.size(),
                             expected_.gpus, count),
                 "look for RmInitAdapter or Xid in dmesg");
        }
    }

    void gpu_memory() {
        begin_gpu("gpu-ecc");
        for (const GpuHealth& gpu : gpus_) {
            const std::uint64_t errors = gpu.uncorrected_errors.value_or(0);
            if (gpu.uncorrected_errors) pass("no uncorrected errors");
            if (errors > 0) {
                flag(Grade::failed, name_of(gpu), "has " + count_text(errors, "uncorrected ECC error"),
                     "reset the GPU, and replace it if they return");
            }
        }
        begin_gpu("gpu-remapped-rows");
        std::size_t rows = 0;
        for (const GpuHealth& gpu : gpus_) {
            rows += gpu.remapped_rows.value_or(0);
            if (gpu.remapped_rows) pass(count_text(rows, "row") + " remapped, none pending");
            if (gpu.remap_failed)
                flag(Grade::failed, name_of(gpu), "could not remap a bad row of memory", "replace the GPU");
            else if (gpu.remap_pending)
                flag(Grade::failed, name_of(gpu), "has a bad row of memory still in use", "reset the GPU");
        }
    }

    void gpu_speed() {
        // Idle clocks and the power cap are normal.
        constexpr std::uint64_t hardware = 0x8, warm = 0x20, hot = 0x40, power_brake = 0x80;
        begin_gpu("gpu-throttling");
        for (const GpuHealth& gpu : gpus_) {
            const std::uint64_t reasons = gpu.throttle_reasons.value_or(0);
            if (gpu.throttle_reasons) pass("not slowed by heat or the power supply");
            if ((reasons & power_brake) != 0)
                flag(Grade::failed, name_of(gpu), "is slowed by the power brake", "check the power supplies");
            else if ((reasons & (hardware | warm | hot)) != 0)
                flag((reasons & hot) != 0 ? Grade::failed : Grade::warning, name_of(gpu),
                     (reasons & (warm | hot)) != 0 ? "is slowed by heat" : "is slowed by its hardware",
                     "check the cooling, and nvidia-smi -q -d PERFORMANCE");
        }
        begin_gpu("gpu-pcie-width");
        for (const GpuHealth& gpu : gpus_) {
            const unsigned width = gpu.pcie_width.value_or(0), full = gpu.pcie_full_width.value_or(0);
            if (width == 0) continue;
            pass(fmt::format("x{}", width));
            if (width >= full) continue;
            // If every GPU of the model is as narrow, the board may be built that way.
            const bool is_outlier = std::ranges::any_of(
                gpus_, [&](auto& other) { return gpu.model == other.model && other.pcie_width > width; });
            flag(is_outlier ? Grade::failed : Grade::warning, name_of(gpu),
                 fmt::format("has {} of its {} PCIe lanes", width, full), "reseat the GPU or its riser");
        }
    }

    void nvlink() {
        begin_gpu("nvlink");
        for (const GpuHealth& gpu : gpus_) {
            if (!gpu.nvlinks) continue;
            std::size_t max_links = 0;
            for (const GpuHealth& other : gpus_) {
                if (gpu.model == other.model) max_links = std::max(max_links, or_empty(other.nvlinks).size());
            }
            const std::size_t links = gpu.nvlinks->size();
            pass(count_text(links, "active link") + " on each GPU");
            // A card may have no bridge at all, and a virtual machine only part of a mesh.
            const bool switched = std::ranges::count(*gpu.nvlinks, "switch") > 0;
            if (links < max_links) {
                flag(switched ? Grade::failed : Grade::warning, name_of(gpu),
                     fmt::format("has {} active NVLinks, where another has {}", links, max_links),
                     "see nvidia-smi nvlink --status, and reset the GPUs");
            }
        }
    }

    void fabric_manager() {
        constexpr int not_started = 1, completed = 3;
        constexpr const char* next =
            "see systemctl status nvidia-fabricmanager; its version must be the driver's";
        begin("fabric-manager", "gpu-error", "no NVSwitch was seen");
        for (const GpuHealth& gpu : gpus_) {
            if (!gpu.fabric_state) continue;
            pass("the GPUs have joined the NVLink fabric");
            if (gpu.fabric_state != completed || gpu.fabric_status != 0) {
                const bool early =
                    gpu.fabric_state == not_started || (gpu.fabric_state != completed && node_.just_booted);
                flag(early ? Grade::warning : Grade::failed, name_of(gpu), "has not joined the NVLink fabric",
                     next);
            }
        }
        if (health_.checks.back().grade != Grade::not_checked || !node_.fabric_manager_runs) return;
        pass("it is running");
        if (!*node_.fabric_manager_runs)
            flag(Grade::warning, "", "there are NVSwitches, but no fabric manager is visible", next);
    }

    void port_states() {
        begin("rdma-state", "rdma-error",
              node_.ports ? "no RDMA port was found" : "the adapters did not answer");
        const auto count = std::ranges::count_if(active_, [&](auto& port) { return rate_applies(port); });
        long commonest = 0;
        for (const VerbsPort& port : ports_)
            commonest = std::max(commonest, active_of_kind(port));
        bool all_read = node_.ports.has_value();
        std::vector<std::string> down;
        for (const VerbsPort& port : ports_) {
            const std::string& state = port.state;
            all_read &= !state.empty();
            if (state.empty()) continue;
            pass(fmt::format("{} of {} active", active_.size(), count_text(ports_.size(), "port")));
            // A port that is down may never have had a cable, so with --ports it is reported only if too few
            // are active: in all, or of the commonest kind, whose loss other kinds could hide.
            const bool missed =
                count < expected_.ports || (active_of_kind(port) == commonest && commonest < expected_.ports);
            if (port.active() || (expected_.ports > 0 && !(missed && rate_applies(port)))) continue;
            down.push_back(port.name);
            flag(Grade::warning, port.name, "is " + state,
                 state == "DOWN" ? "check its cable; --ports N says how many should be active"
                                 : "its link is up, so check the subnet manager with sminfo");
        }
        if (all_read && count < expected_.ports) {
            flag(Grade::failed, "",
                 fmt::format("{} of {} RDMA ports are active{}", count, expected_.ports,
                             down.empty() ? "" : ", and not " + list_text(down)),
                 "see ibstat, and check the cables");
        }
    }

    void port_rates() {
        begin_port("rdma-rate");
        std::vector<std::string> rates;
        const auto fast_enough =
            std::ranges::count_if(active_, [&](auto& port) { return is_fast_enough(port); });
        for (const VerbsPort& port : active_) {
            const int rate = port.gigabits.value_or(0);
            if (rate == 0) continue;
            rates.push_back(std::to_string(rate));
            pass(list_text(rates) + " Gb/s");
            int usual = expected_.gigabits;
            for (const VerbsPort& other : active_) {
                if (expected_.gigabits == 0 && same_kind(port, other))
                    usual = std::max(usual, other.gigabits.value_or(0));
            }
            const bool spare =
                expected_.gigabits > 0 && expected_.ports > 0 && fast_enough >= expected_.ports;
            if (rate >= usual || spare) continue;
            const bool applies = rate_applies(port);
            flag(expected_.gigabits > 0 && applies ? Grade::failed : Grade::warning, port.name,
                 fmt::format("runs at {} Gb/s, not {}", rate, usual),
                 applies ? "reseat or replace its cable"
                         : "if it serves another network, say with --ports N how many must be so fast");
        }
    }

    void port_errors() {
        // The counters run from boot, so they never fail a node, and a few are normal.
        constexpr std::pair<const char*, std::uint64_t> limits[] = {
            {"symbol_error", 100}, {"port_rcv_errors", 100}, {"link_downed", 3}, {"link_error_recovery", 10}};
        begin_port("rdma-errors");
        for (const VerbsPort& port : active_) {
            pass("no error counter is high");
            for (const auto& [counter, limit] : limits) {
                const auto count = node_.counters.find(port.name + ' ' + counter);
                if (count == node_.counters.end() || count->second <= limit) continue;
                flag(Grade::warning, port.name, fmt::format("has {} {}", counter, count->second),
                     "if it still rises, replace the cable or transceiver");
            }
        }
    }

    void peer_to_peer() {
        begin("gpudirect", "slow-path", "it needs GPUs and an active RDMA port");
        if (!on_bus_.empty() && !active_.empty() && node_.gpudirect) {
            pass("a peer-memory module or DMA-BUF is there");
            if (!*node_.gpudirect)
                flag(Grade::warning, "", "GPUDirect RDMA is off, so data will pass through the host",
                     "modprobe nvidia-peermem");
        }
        begin("acs", "p2p-stall", on_bus_.empty() ? "no GPU is on the bus" : "only root can read it");
        std::vector<std::string> bridges;
        for (const PciDevice& gpu : on_bus_)
            std::ranges::copy(or_empty(gpu.acs_redirects), std::back_inserter(bridges));
        if (!on_bus_.empty() &&
            std::ranges::all_of(on_bus_, [](auto& gpu) { return gpu.acs_redirects.has_value(); }))
            pass("no switch above a GPU redirects");
        if (!bridges.empty())
            flag(Grade::warning, "",
                 "ACS sends peer-to-peer traffic through the CPU at " + list_text(bridges),
                 "on bare metal, turn ACS off in the firmware");
        begin("iommu", "p2p-stall", "no GPU is on the bus");
        if (!on_bus_.empty()) pass("off, or passing through");
        if (std::ranges::any_of(on_bus_, [](auto& gpu) { return gpu.iommu.starts_with("DMA"); }))
            flag(Grade::warning, "", "the IOMMU translates the GPUs' addresses, which can stall peer-to-peer",
                 "on bare-metal x86, boot with iommu=pt");
    }

    void memory_limits() {
        begin("locked-memory", "memlock-limit", "it could not be read");
        const auto limit = node_.locked_memory.value_or(MemoryLimit{}).bytes;
        const double locked = static_cast<double>(limit.value_or(0)) / mebibyte;
        if (node_.locked_memory) pass(limit ? fmt::format("{:.4g} MiB", locked) : "unlimited");
        if (limit && locked < 1024 && !active_.empty()) {
            // The limit does not bind root, and a job may get another one than root has.
            flag(locked <= 64 && !node_.privileged ? Grade::failed : Grade::warning, "",
                 fmt::format("only {:.4g} MiB can be locked, too little for RDMA", locked),
                 "give slurmd LimitMEMLOCK=infinity, and set PropagateResourceLimitsExcept=MEMLOCK");
        }
        begin("shared-memory", "shm-exhausted", "/dev/shm could not be read");
        if (node_.shared_memory_free) {
            const double free = static_cast<double>(*node_.shared_memory_free) / mebibyte;
            const std::string text = fmt::format("/dev/shm has {:.0f} MiB free", free);
            pass(text);
            if (free < 1024)
                flag(free < 32 ? Grade::failed : Grade::warning, "", text,
                     "remove what old jobs left there, or enlarge it");
        }
        begin("remove-ipc", "shm-exhausted", "logind's setting was not found");
        if (node_.removes_ipc) pass("RemoveIPC=no");
        if (node_.removes_ipc.value_or(false))
            flag(Grade::warning, "", "logind removes a job's shared memory when its user logs out",
                 "set RemoveIPC=no in /etc/systemd/logind.conf");
    }

    void software() {
        begin("interfaces", "wrong-interface", "they could not be read");
        const auto names =
            transformed(or_empty(node_.interfaces), [](auto& one) { return one.name + ' ' + one.address; });
        if (!names.empty()) pass(list_text(names));
        if (names.empty() && node_.interfaces)
            flag(Grade::warning, "", "no interface has an address that leads off this node",
                 "see ip address");
        begin("versions", "version-mismatch", "none could be read");
        auto versions =
            transformed(node_.versions, [](const auto& entry) { return entry.first + ' ' + entry.second; });
        if (node_.nccl) versions.push_back("NCCL " + *node_.nccl);
        if (!versions.empty()) pass(list_text(versions, 8));
    }

    const NodeInfo& node_;
    const std::vector<GpuHealth>& gpus_;
    const std::vector<VerbsPort>& ports_;
    std::vector<VerbsPort> active_;
    std::vector<PciDevice> on_bus_;  ///< The GPUs on the PCI bus.
    Expected expected_;
    CheckResults health_;
    const char* cause_ = "";
};

}  // namespace

CheckResults check_node(const NodeInfo& node, const Expected& expected) {
    return NodeChecker(node, expected).run();
}

}  // namespace nccl_diag::health
