#include "health/checks.h"

#include <fmt/core.h>

#include <algorithm>

#include "util/format.h"
#include "util/strings.h"

namespace nccl_diag::health {
namespace {

constexpr double mebibyte = 1 << 20;

/// Fills in one check after another. Each is "not checked" until something of it has been read.
class Examiner {
  public:
    Examiner(const Document& node, const Expected& expected) : node_(node), expected_(expected) {}

    NodeHealth examine() {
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
        for (const Document& subject : node_["unanswered"].items()) {
            health_.findings.push_back({"unknown",
                                        subject.text() + " did not answer in time",
                                        "try a longer --deadline; GPUs answer sooner in persistence mode",
                                        {node_["name"].text()},
                                        "",
                                        false});
        }
        return std::move(health_);
    }

  private:
    void begin(const char* id, const char* cause, const std::string& why_not) {
        health_.checks.push_back({id, Grade::not_checked, why_not});
        cause_ = cause;
    }

    void fine(const std::string& text) {
        Check& check = health_.checks.back();
        if (check.grade <= Grade::ok) check = {check.id, Grade::ok, text};
    }

    void flag(Grade grade, const std::string& device, const std::string& text, const char* next) {
        Check& check = health_.checks.back();
        const std::string summary = device.empty() ? text : device + ' ' + text;
        if (grade > check.grade) check = {check.id, grade, summary};
        health_.findings.push_back(
            {cause_, summary, next, {node_["name"].text()}, device, grade == Grade::failed});
    }

    const std::vector<Document>& gpus() const { return node_["gpus"].items(); }
    const std::vector<Document>& ports() const { return node_["ports"].items(); }
    static std::string name_of(const Document& gpu) { return fmt::format("GPU {}", gpu["index"].integer()); }
    static bool alike(const Document& gpu, const Document& other) {
        return gpu["model"].text() == other["model"].text();
    }
    static bool active(const Document& port) { return port["state"].text().starts_with("ACTIVE"); }

    static bool same_kind(const Document& port, const Document& other) {
        return port["board"].text() == other["board"].text() && port["link"].text() == other["link"].text();
    }

    long active_of_kind(const Document& port) const {
        return std::ranges::count_if(ports(),
                                     [&](auto& other) { return active(other) && same_kind(port, other); });
    }

    /// --rate is not meant for the adapters of another network, such as that for storage.
    bool is_meant(const Document& port) const {
        bool any_fast = false;
        for (const Document& other : ports()) {
            if (!active(other) || other["gigabits"].integer() < expected_.gigabits) continue;
            if (same_kind(port, other)) return true;
            any_fast = true;
        }
        return !any_fast || expected_.gigabits == 0;
    }

    std::vector<Document> gpus_on_bus() const {
        std::vector<Document> found;
        for (const Document& device : node_["pci"].items()) {
            if (device["kind"].text() == "gpu") found.push_back(device);
        }
        return found;
    }

    void begin_gpu(const char* id) {
        begin(id, "gpu-error", gpus().empty() ? "no GPU could be read" : "the GPUs do not report it");
    }

    void begin_port(const char* id) {
        begin(id, "rdma-error",
              node_["ports"].known() ? "no RDMA port is active" : "the adapters did not answer");
    }

    void gpu_count() {
        const std::string& problem = node_["problem"].text();
        begin("gpu-count", "gpu-error", problem.empty() ? "the GPU driver did not answer" : problem);
        // A job's cgroup hides the others' GPUs from NVML, but not from the bus.
        const std::size_t count = std::max(gpus().size(), gpus_on_bus().size());
        if (node_["gpus"].known() || count > 0) fine(count_text(count, "GPU"));
        if (!gpus().empty()) fine(count_text(count, "GPU") + ": " + gpus().front()["model"].text());
        for (const Document& gpu : gpus()) {
            if (gpu["lost"].integer() != 0)
                flag(Grade::failed, name_of(gpu), "has fallen off the bus",
                     "look for Xid 79 in dmesg, and reboot");
        }
        if (count > 0 && problem.starts_with("NVML gives"))
            flag(Grade::warning, "", problem, "see what nvidia-smi says");
        const bool counted = node_["pci"].known() && (node_["gpus"].known() || !problem.empty());
        if (counted && static_cast<int>(count) < expected_.gpus) {
            flag(Grade::failed, "", fmt::format("{} of {} GPUs are present", count, expected_.gpus),
                 "compare lspci with nvidia-smi, and look for Xid in dmesg");
        } else if (node_["gpus"].known() && std::ssize(gpus()) < expected_.gpus &&
                   node_["in_job"].integer() == 0 && counted) {
            // A GPU that the driver could not start stays on the bus. Only root is sure to see all others.
            flag(node_["privileged"].integer() != 0 ? Grade::failed : Grade::warning, "",
                 fmt::format("{} of {} GPUs can be used, though {} are on the bus", gpus().size(),
                             expected_.gpus, count),
                 "look for RmInitAdapter or Xid in dmesg");
        }
    }

    void gpu_memory() {
        begin_gpu("gpu-ecc");
        for (const Document& gpu : gpus()) {
            const Document& errors = gpu["uncorrected_errors"];
            if (errors.known()) fine("no uncorrected errors");
            if (errors.integer() > 0) {
                flag(Grade::failed, name_of(gpu),
                     "has " + count_text(errors.integer(), "uncorrected ECC error"),
                     "reset the GPU, and replace it if they return");
            }
        }
        begin_gpu("gpu-remapped-rows");
        long long rows = 0;
        for (const Document& gpu : gpus()) {
            rows += gpu["remapped_rows"].integer();
            if (gpu["remapped_rows"].known()) fine(count_text(rows, "row") + " remapped, none pending");
            if (gpu["remap_failed"].integer() != 0)
                flag(Grade::failed, name_of(gpu), "could not remap a bad row of memory", "replace the GPU");
            else if (gpu["remap_pending"].integer() != 0)
                flag(Grade::failed, name_of(gpu), "has a bad row of memory still in use", "reset the GPU");
        }
    }

    void gpu_speed() {
        // Idle clocks and the power cap are normal.
        constexpr long long hardware = 0x8, warm = 0x20, hot = 0x40, power_brake = 0x80;
        begin_gpu("gpu-throttling");
        for (const Document& gpu : gpus()) {
            const long long reasons = gpu["throttle_reasons"].integer();
            if (gpu["throttle_reasons"].known()) fine("not slowed by heat or the power supply");
            if ((reasons & power_brake) != 0)
                flag(Grade::failed, name_of(gpu), "is slowed by the power brake", "check the power supplies");
            else if ((reasons & (hardware | warm | hot)) != 0)
                flag((reasons & hot) != 0 ? Grade::failed : Grade::warning, name_of(gpu),
                     (reasons & (warm | hot)) != 0 ? "is slowed by heat" : "is slowed by its hardware",
                     "check the cooling, and nvidia-smi -q -d PERFORMANCE");
        }
        begin_gpu("gpu-pcie-width");
        for (const Document& gpu : gpus()) {
            const long long width = gpu["pcie_width"].integer(), full = gpu["pcie_full_width"].integer();
            if (width == 0) continue;
            fine(fmt::format("x{}", width));
            if (width >= full) continue;
            // If all are as narrow, the board may be built so.
            const bool odd = std::ranges::any_of(gpus(), [&](auto& other) {
                return alike(gpu, other) && other["pcie_width"].integer() > width;
            });
            flag(odd ? Grade::failed : Grade::warning, name_of(gpu),
                 fmt::format("has {} of its {} PCIe lanes", width, full), "reseat the GPU or its riser");
        }
    }

    void nvlink() {
        begin_gpu("nvlink");
        for (const Document& gpu : gpus()) {
            if (!gpu["nvlinks"].known()) continue;
            std::size_t most = 0;
            for (const Document& other : gpus()) {
                if (alike(gpu, other)) most = std::max(most, other["nvlinks"].items().size());
            }
            const std::size_t links = gpu["nvlinks"].items().size();
            fine(count_text(links, "active link") + " on each GPU");
            // A card may have no bridge at all, and a virtual machine only part of a mesh.
            const bool switched =
                std::ranges::any_of(gpu["nvlinks"].items(), [](auto& end) { return end.text() == "switch"; });
            if (links < most) {
                flag(switched ? Grade::failed : Grade::warning, name_of(gpu),
                     fmt::format("has {} active NVLinks, where another has {}", links, most),
                     "see nvidia-smi nvlink --status, and reset the GPUs");
            }
        }
    }

    void fabric_manager() {
        constexpr int not_started = 1, completed = 3;
        constexpr const char* next =
            "see systemctl status nvidia-fabricmanager; its version must be the driver's";
        begin("fabric-manager", "gpu-error", "no NVSwitch was seen");
        for (const Document& gpu : gpus()) {
            if (!gpu["fabric_state"].known()) continue;
            fine("the GPUs have joined the NVLink fabric");
            if (gpu["fabric_state"].integer() != completed || gpu["fabric_status"].integer() != 0) {
                const long long state = gpu["fabric_state"].integer();
                const bool early =
                    state == not_started || (state != completed && node_["just_booted"].integer() != 0);
                flag(early ? Grade::warning : Grade::failed, name_of(gpu), "has not joined the NVLink fabric",
                     next);
            }
        }
        const Document& runs = node_["fabric_manager_runs"];
        if (health_.checks.back().grade != Grade::not_checked || !runs.known()) return;
        fine("it is running");
        if (runs.integer() == 0)
            flag(Grade::warning, "", "there are NVSwitches, but no fabric manager is visible", next);
    }

    void port_states() {
        begin("rdma-state", "rdma-error",
              node_["ports"].known() ? "no RDMA port was found" : "the adapters did not answer");
        const auto count =
            std::ranges::count_if(ports(), [&](auto& port) { return active(port) && is_meant(port); });
        long commonest = 0;
        for (const Document& port : ports())
            commonest = std::max(commonest, active_of_kind(port));
        bool all_read = node_["ports"].known();
        std::vector<std::string> down;
        for (const Document& port : ports()) {
            const std::string& state = port["state"].text();
            all_read &= !state.empty();
            if (state.empty()) continue;
            fine(fmt::format("{} of {} active", std::ranges::count_if(ports(), active),
                             count_text(ports().size(), "port")));
            // A port that is down may never have had a cable. But other kinds must not make up for it
            // unnoticed.
            const bool missed =
                count < expected_.ports || (active_of_kind(port) == commonest && commonest < expected_.ports);
            if (active(port) || (expected_.ports > 0 && !(missed && is_meant(port)))) continue;
            down.push_back(port["name"].text());
            flag(Grade::warning, port["name"].text(), "is " + state,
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
        int fast_enough = 0;
        for (const Document& port : ports())
            fast_enough += active(port) && port["gigabits"].integer() >= expected_.gigabits ? 1 : 0;
        for (const Document& port : ports()) {
            const long long rate = port["gigabits"].integer();
            if (!active(port) || rate == 0) continue;
            rates.push_back(std::to_string(rate));
            fine(list_text(rates) + " Gb/s");
            long long usual = expected_.gigabits;
            for (const Document& other : ports()) {
                if (expected_.gigabits == 0 && active(other) && same_kind(port, other))
                    usual = std::max(usual, other["gigabits"].integer());
            }
            const bool spare =
                expected_.gigabits > 0 && expected_.ports > 0 && fast_enough >= expected_.ports;
            if (rate >= usual || spare) continue;
            const bool meant = is_meant(port);
            flag(expected_.gigabits > 0 && meant ? Grade::failed : Grade::warning, port["name"].text(),
                 fmt::format("runs at {} Gb/s, not {}", rate, usual),
                 meant ? "reseat or replace its cable"
                       : "if it serves another network, say with --ports N how many must be so fast");
        }
    }

    void port_errors() {
        // They count from boot, so they never fail a node, and a few are normal.
        constexpr std::pair<const char*, long long> limits[] = {
            {"symbol_error", 100}, {"port_rcv_errors", 100}, {"link_downed", 3}, {"link_error_recovery", 10}};
        begin_port("rdma-errors");
        for (const Document& port : ports()) {
            if (!active(port)) continue;
            fine("no error counter is high");
            for (const auto& [counter, limit] : limits) {
                const long long count = node_["counters"][port["name"].text() + ' ' + counter].integer();
                if (count <= limit) continue;
                flag(Grade::warning, port["name"].text(), fmt::format("has {} {}", counter, count),
                     "if it still rises, replace the cable or transceiver");
            }
        }
    }

    void peer_to_peer() {
        const std::vector<Document> on_bus = gpus_on_bus();
        begin("gpudirect", "slow-path", "it needs GPUs and an active RDMA port");
        if (!on_bus.empty() && std::ranges::any_of(ports(), active) && node_["gpudirect"].known()) {
            fine("a peer-memory module or DMA-BUF is there");
            if (node_["gpudirect"].integer() == 0)
                flag(Grade::warning, "", "GPUDirect RDMA is off, so data will pass through the host",
                     "modprobe nvidia-peermem");
        }
        begin("acs", "p2p-stall", on_bus.empty() ? "no GPU is on the bus" : "only root can read it");
        std::vector<std::string> bridges;
        for (const Document& gpu : on_bus) {
            for (const Document& bridge : gpu["acs_redirects"].items())
                bridges.push_back(bridge.text());
        }
        if (!on_bus.empty() &&
            std::ranges::all_of(on_bus, [](auto& gpu) { return gpu["acs_redirects"].known(); }))
            fine("no switch above a GPU redirects");
        if (!bridges.empty())
            flag(Grade::warning, "",
                 "ACS sends peer-to-peer traffic through the CPU at " + list_text(bridges),
                 "on bare metal, turn ACS off in the firmware");
        begin("iommu", "p2p-stall", "no GPU is on the bus");
        if (!on_bus.empty()) fine("off, or passing through");
        if (std::ranges::any_of(on_bus, [](auto& gpu) { return gpu["iommu"].text().starts_with("DMA"); }))
            flag(Grade::warning, "", "the IOMMU translates the GPUs' addresses, which can stall peer-to-peer",
                 "on bare-metal x86, boot with iommu=pt");
    }

    void memory_limits() {
        begin("locked-memory", "memlock-limit", "it could not be read");
        const Document& limit = node_["locked_memory"];
        const double locked = limit.number() / mebibyte;
        if (limit.known()) fine(limit.text().empty() ? fmt::format("{:.4g} MiB", locked) : limit.text());
        if (limit.known() && limit.text().empty() && locked < 1024 && std::ranges::any_of(ports(), active)) {
            // Root is not held to its limit, and a job's may be another.
            flag(locked <= 64 && node_["privileged"].integer() == 0 ? Grade::failed : Grade::warning, "",
                 fmt::format("only {:.4g} MiB can be locked, too little for RDMA", locked),
                 "give slurmd LimitMEMLOCK=infinity, and set PropagateResourceLimitsExcept=MEMLOCK");
        }
        begin("shared-memory", "shm-exhausted", "/dev/shm could not be read");
        if (const Document& room = node_["shared_memory_free"]; room.known()) {
            const std::string text = fmt::format("/dev/shm has {:.0f} MiB free", room.number() / mebibyte);
            fine(text);
            if (room.number() < 1024 * mebibyte)
                flag(room.number() < 32 * mebibyte ? Grade::failed : Grade::warning, "", text,
                     "remove what old jobs left there, or enlarge it");
        }
        begin("remove-ipc", "shm-exhausted", "logind's setting was not found");
        if (node_["removes_ipc"].known()) fine("RemoveIPC=no");
        if (node_["removes_ipc"].integer() != 0)
            flag(Grade::warning, "", "logind removes a job's shared memory when its user logs out",
                 "set RemoveIPC=no in /etc/systemd/logind.conf");
    }

    void software() {
        begin("interfaces", "wrong-interface", "they could not be read");
        std::vector<std::string> names;
        for (const Document& interface : node_["interfaces"].items())
            names.push_back(interface["name"].text() + ' ' + interface["address"].text());
        if (!names.empty()) fine(list_text(names));
        if (names.empty() && node_["interfaces"].known())
            flag(Grade::warning, "", "no interface has an address that leads off this node",
                 "see ip address");
        begin("versions", "version-mismatch", "none could be read");
        std::vector<std::string> versions;
        for (const std::string& name : node_["versions"].keys())
            versions.push_back(name + ' ' + node_["versions"][name].text());
        if (node_["nccl"].known()) versions.push_back("NCCL " + node_["nccl"].text());
        if (!versions.empty()) fine(list_text(versions, 8));
    }

    const Document& node_;
    Expected expected_;
    NodeHealth health_;
    const char* cause_ = "";
};

std::string label_value(std::string_view text) {
    std::string safe;
    for (const char letter : printable(text)) {
        if (letter == '"' || letter == '\\') safe += '\\';
        safe += letter;
    }
    return safe;
}

}  // namespace

NodeHealth check_node(const Document& node, const Expected& expected) {
    return Examiner(node, expected).examine();
}

std::string_view word_for(Grade grade) {
    constexpr std::string_view words[] = {"not checked", "ok", "warning", "failed"};
    return words[static_cast<int>(grade)];
}

std::string prometheus_text(const NodeHealth& health, const Document& node, long long time) {
    std::string text =
        "# HELP nccl_diag_check 0 ok, 1 warning, 2 failed, -1 not checked.\n# TYPE nccl_diag_check gauge\n";
    for (const Check& check : health.checks)
        text +=
            fmt::format("nccl_diag_check{{check=\"{}\"}} {}\n", check.id, static_cast<int>(check.grade) - 1);
    text +=
        "# HELP nccl_diag_nic_events_total Drops, errors, pauses and retransmissions.\n"
        "# TYPE nccl_diag_nic_events_total counter\n";
    for (const std::string& name : node["counters"].keys()) {
        const std::size_t gap = name.find(' ');
        text += fmt::format("nccl_diag_nic_events_total{{device=\"{}\",counter=\"{}\"}} {}\n",
                            label_value(name.substr(0, gap)), label_value(name.substr(gap + 1)),
                            node["counters"][name].integer());
    }
    return text + fmt::format(
                      "# HELP nccl_diag_check_timestamp_seconds When the check ran.\n"
                      "# TYPE nccl_diag_check_timestamp_seconds gauge\n"
                      "nccl_diag_check_timestamp_seconds {}\n",
                      time);
}

}  // namespace nccl_diag::health
