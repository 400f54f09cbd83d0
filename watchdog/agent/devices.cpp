#include "agent/devices.h"

#include <fmt/core.h>

#include <algorithm>

#include "events/kernel_log.h"
#include "host/fields.h"
#include "util/files.h"
#include "util/format.h"

namespace nccl_diag {

namespace {

/// A port's state and counters come from the adapter's firmware, which may not answer.
constexpr Seconds firmware_timeout = 1;

std::vector<VerbsPort> ports_that_answer(const std::string& root) {
    if (folder_entries(root + "/sys/class/infiniband").empty()) return {};
    using Ports = std::vector<VerbsPort>;
    return ChildReader<Ports>(firmware_timeout, [&] { return verbs_ports(root); }).wait().value_or(Ports{});
}

/// Whether NCCL's "mlx5_0:1/IB" is this port. It calls an adapter's direct path to the GPU "mlx5_0_dma".
bool names_port(std::string logged, const std::string& port) {
    constexpr std::string_view direct = "_dma";
    if (const std::size_t at = logged.find("_dma:"); at != std::string::npos) logged.erase(at, direct.size());
    return logged.substr(0, logged.find('/')) == port;
}

std::string adapter_of(const std::string& port) {
    return port.substr(0, port.rfind(':'));
}

}  // namespace

Devices::Devices(std::string root) : root_(std::move(root)), kernel_(root_) {
    for (const VerbsPort& port : ports_that_answer(root_)) {
        if (port.active()) active_ports_.insert(port.name);
        port_addresses_[port.name] = adapter_pci_address(adapter_of(port.name), root_);
    }
}

void Devices::note_log(const Process& process) {
    User& user = users_[process.pid];
    user.on_tcp = process.log.network == "Socket";
    user.logged_adapters = process.log.adapters;
    user.logged_gpus = process.log.gpus;
}

void Devices::note_open_files(const Process& process, const std::vector<OpenFile>& files) {
    note_log(process);
    User& user = users_[process.pid];
    if (user.on_tcp || !user.logged_adapters.empty()) return;
    for (const OpenFile& file : files) {
        if (auto adapter = verbs_adapter_of(file.target, root_); !adapter.empty())
            user.open_adapters.insert(std::move(adapter));
    }
}

void Devices::forget_all_but(const std::set<int>& pids) {
    std::erase_if(users_, [&](const auto& user) { return !pids.contains(user.first); });
}

std::set<std::string> Devices::ports_of(int pid) const {
    const auto found = users_.find(pid);
    std::set<std::string> ports;
    if (found == users_.end() || found->second.on_tcp) return ports;
    const User& user = found->second;
    for (const std::string& port : active_ports_) {
        const auto is_port = [&](const std::string& logged) { return names_port(logged, port); };
        if (user.logged_adapters.empty() ? user.open_adapters.contains(adapter_of(port))
                                         : std::ranges::any_of(user.logged_adapters, is_port))
            ports.insert(port);
    }
    return ports;
}

std::set<std::string> Devices::own_ports() const {
    std::set<std::string> ports;
    for (const auto& [pid, user] : users_) {
        ports.merge(ports_of(pid));
    }
    return ports;
}

std::set<std::string> Devices::own_gpus() const {
    std::set<std::string> gpus;
    for (const auto& [pid, user] : users_) {
        gpus.insert(user.logged_gpus.begin(), user.logged_gpus.end());
        gpus.insert(user.gpus_by_nvml.begin(), user.gpus_by_nvml.end());
    }
    return gpus;
}

/// Whether an event in the kernel's log, which is the whole node's, is about a device of this task.
bool Devices::is_own(const FaultEvent& event) const {
    if (event.kind == FaultKind::gpu_error) {
        const std::set<std::string> gpus = own_gpus();
        // An NVSwitch serves every GPU of the node.
        const bool any_gpu = event.device.empty() || event.quote.text.find("SXid") != std::string::npos;
        return any_gpu ? !gpus.empty() : gpus.contains(event.device);
    }
    return std::ranges::any_of(
        own_ports(), [&](const std::string& port) { return port_addresses_.at(port) == event.device; });
}

void Devices::add(FaultEvent event) {
    constexpr std::size_t max_events = 32;
    const auto same = [&](const FaultEvent& known) {
        return known.kind == event.kind && known.device == event.device && known.code == event.code;
    };
    if (events_.size() < max_events && std::ranges::none_of(events_, same))
        events_.push_back(std::move(event));
}

void Devices::read_kernel_log(Moment now) {
    constexpr std::size_t max_unclaimed = 64;
    for (const KernelMessage& message : kernel_.take()) {
        auto event = parse_kernel_line(message.text);
        if (!event) continue;
        event->at = std::min(message.at, now);
        if (unclaimed_.size() == max_unclaimed) unclaimed_.erase(unclaimed_.begin());
        unclaimed_.push_back(std::move(*event));
        if (is_own(unclaimed_.back())) claim_events();
    }
    claim_events();
}

void Devices::claim_events() {
    std::erase_if(unclaimed_, [&](const FaultEvent& event) {
        const bool own = is_own(event);
        if (own) add(event);
        return own;
    });
}

void Devices::check(Moment now) {
    read_kernel_log(now);
    count_drops(now);
    const std::set<std::string> own = own_ports();
    if (own.empty()) return;
    const auto ports = ports_that_answer(root_);
    // Asking again would leave one more child stuck in the driver.
    if (ports.empty()) active_ports_.clear();
    for (const VerbsPort& port : ports) {
        if (port.state.empty() || port.active() || !own.contains(port.name)) continue;
        add({.kind = FaultKind::port_down,
             .quote = {.text = fmt::format("port {} was active when the task began, and is now {}", port.name,
                                           port.state)},
             .at = now,
             .device = port.name});
    }
}

void Devices::count_drops(Moment now) {
    constexpr Seconds period = 2;
    constexpr std::size_t max_counters = 24;
    constexpr const char* device = "adapters";
    if (!count_at_ || now < *count_at_) return;
    const auto counters =
        ChildReader<NicCounters>(firmware_timeout, [&] { return read_nic_counters(root_); }).wait();
    count_at_.reset();
    if (!counters) return;
    count_at_ = now + period;
    if (!first_counters_) first_counters_ = counters;
    std::vector<std::string> risen;
    for (const auto& [name, rise] : risen_counters(*first_counters_, *counters))
        risen.push_back(fmt::format("{} +{}", name, rise));
    if (risen.empty()) return;
    std::erase_if(events_, [&](const FaultEvent& event) { return event.device == device; });
    add({.kind = FaultKind::warning,
         .quote = {.text = "the node's network counters rose: " + list_text(risen, max_counters)},
         .at = now,
         .device = device});
}

std::map<std::string, std::uint64_t> Devices::port_bytes() {
    const std::set<std::string> own = own_ports();
    if (own.empty()) return {};
    using Bytes = std::map<std::string, std::uint64_t>;
    ChildReader<Bytes> reader(firmware_timeout, [&] {
        Bytes bytes;
        for (const VerbsPort& port : verbs_ports(root_)) {
            if (own.contains(port.name)) bytes[port.name] = traffic_bytes(port);
        }
        return bytes;
    });
    const auto bytes = reader.wait();
    if (!bytes) active_ports_.clear();
    return bytes.value_or(Bytes{});
}

void Devices::take_gpu_reading(const std::vector<Gpu>& gpus, Moment now) {
    const std::set<std::string> ours = own_gpus();
    if (!first_gpus_) first_gpus_ = gpus;
    for (std::size_t index = 0; index < std::min(gpus.size(), first_gpus_->size()); ++index) {
        const Gpu& before = (*first_gpus_)[index];
        const Gpu& gpu = gpus[index];
        if (!ours.contains(before.address)) continue;
        FaultEvent event{.kind = FaultKind::gpu_error, .at = now, .device = before.address};
        if (gpu.lost && !before.lost) {
            event.quote.text = "NVML says that the GPU is lost";
        } else if (gpu.address == before.address && before.uncorrected_errors &&
                   gpu.uncorrected_errors > before.uncorrected_errors) {
            event.quote.text = fmt::format("uncorrected ECC errors rose from {} to {}",
                                           *before.uncorrected_errors, gpu.uncorrected_errors.value_or(0));
        }
        if (!event.quote.text.empty()) add(std::move(event));
    }
}

void Devices::read_gpus_again(Seconds allowed, Moment now) {
    if (!first_gpus_ || first_gpus_->empty() ||
        std::ranges::count(events_, FaultKind::gpu_error, &FaultEvent::kind) > 0)
        return;
    const auto reader = start_gpu_reading(0, allowed);
    if (const auto& result = reader->wait()) take_gpu_reading(parse_gpu_reading(*result), now);
}

void Devices::note_driver_hang(Moment now) {
    add({.kind = FaultKind::warning,
         .quote = {.text = "NVML did not answer in time, so GPU activity is unknown"},
         .at = now});
}

}  // namespace nccl_diag
