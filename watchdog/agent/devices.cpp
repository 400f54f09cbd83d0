#include "agent/devices.h"

#include <fmt/core.h>

#include <algorithm>

#include "evidence/wording.h"
#include "host/child.h"
#include "host/text.h"
#include "host/verbs.h"
#include "logs/kernel_log.h"
#include "posix/counted_texts.h"

namespace nccl_diag {

namespace {

/// A port's state and counters come from the adapter's firmware, which may not answer.
constexpr Seconds patience = 1;

std::vector<VerbsPort> ports_that_answer(const std::string& root) {
    if (folder_entries(root + "/sys/class/infiniband").empty()) return {};
    Child child(patience, [&] {
        std::string text;
        for (const VerbsPort& port : verbs_ports(root))
            text += counted_texts({port.name, port.state});
        return text;
    });
    child.wait();
    const auto texts = uncounted_texts(child.result().value_or(""));
    std::vector<VerbsPort> ports;
    for (std::size_t at = 0; at + 1 < texts.size(); at += 2)
        ports.push_back({.name = texts[at], .state = texts[at + 1]});
    return ports;
}

}  // namespace

Devices::Devices(std::string root) : root_(std::move(root)), kernel_(root_) {
    for (const VerbsPort& port : ports_that_answer(root_)) {
        if (port.active()) active_ports_.insert(port.name);
    }
}

void Devices::add(Event event) {
    constexpr std::size_t most_events = 32;
    const auto same = [&](const Event& known) {
        return known.kind == event.kind && known.device == event.device && known.code == event.code;
    };
    if (events_.size() < most_events && std::ranges::none_of(events_, same))
        events_.push_back(std::move(event));
}

void Devices::check(Moment now) {
    for (const KernelMessage& message : kernel_.take()) {
        auto event = parse_kernel_line(message.text);
        if (!event) continue;
        event->at = std::min(message.at, now);
        add(std::move(*event));
    }
    count_drops(now);
    if (active_ports_.empty()) return;
    const auto ports = ports_that_answer(root_);
    // Asking again would leave one more child stuck in the driver.
    if (ports.empty()) active_ports_.clear();
    for (const VerbsPort& port : ports) {
        if (port.state.empty() || port.active() || !active_ports_.contains(port.name)) continue;
        add({.kind = EventKind::port_down,
             .at = now,
             .text =
                 fmt::format("port {} was active when the task began, and is now {}", port.name, port.state),
             .device = port.name});
    }
}

void Devices::count_drops(Moment now) {
    constexpr Seconds period = 2;
    constexpr std::size_t most_counters = 24;
    constexpr const char* device = "adapters";
    if (!count_at_ || now < *count_at_) return;
    Child child(patience, [&] {
        std::string text;
        for (const auto& [name, value] : read_nic_counters(root_))
            text += counted_texts({name, std::to_string(value)});
        return text;
    });
    child.wait();
    count_at_.reset();
    if (!child.result()) return;
    count_at_ = now + period;
    const auto texts = uncounted_texts(*child.result());
    NicCounters counters;
    for (std::size_t at = 0; at + 1 < texts.size(); at += 2)
        counters[texts[at]] = leading_number(texts[at + 1]).value_or(0);
    if (!first_counters_) first_counters_ = counters;
    std::vector<std::string> risen;
    for (const auto& [name, rise] : risen_counters(*first_counters_, counters))
        risen.push_back(fmt::format("{} +{}", name, rise));
    if (risen.empty()) return;
    std::erase_if(events_, [&](const Event& event) { return event.device == device; });
    add({.kind = EventKind::warning,
         .at = now,
         .text = "the node's network counters rose: " + list_text(risen, most_counters),
         .device = device});
}

std::optional<std::uint64_t> Devices::verbs_bytes() {
    if (active_ports_.empty()) return std::nullopt;
    Child child(patience, [&] {
        std::uint64_t total = 0;
        for (const VerbsPort& port : verbs_ports(root_)) {
            if (port.active()) total += traffic_bytes(port);
        }
        return std::to_string(total);
    });
    child.wait();
    if (!child.result()) active_ports_.clear();
    return leading_number(child.result().value_or(""));
}

void Devices::take_gpu_reading(const std::vector<Gpu>& gpus, const std::set<std::string>& ours, Moment now) {
    if (!first_gpus_) first_gpus_ = gpus;
    for (std::size_t index = 0; index < std::min(gpus.size(), first_gpus_->size()); ++index) {
        const Gpu& before = (*first_gpus_)[index];
        const Gpu& gpu = gpus[index];
        if (!ours.contains(before.address)) continue;
        Event event{.kind = EventKind::gpu_error, .at = now, .device = before.address};
        if (gpu.lost && !before.lost) {
            event.text = "NVML says that the GPU is lost";
        } else if (gpu.address == before.address && before.uncorrected_errors &&
                   gpu.uncorrected_errors > before.uncorrected_errors) {
            event.text = fmt::format("uncorrected ECC errors rose from {} to {}", *before.uncorrected_errors,
                                     gpu.uncorrected_errors.value_or(0));
        }
        if (!event.text.empty()) add(std::move(event));
    }
}

void Devices::note_driver_hang(Moment now) {
    add({.kind = EventKind::warning,
         .at = now,
         .text = "NVML did not answer in time, so GPU activity is unknown"});
}

}  // namespace nccl_diag
