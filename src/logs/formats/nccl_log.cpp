#include "logs/formats/nccl_log.h"

#include <fmt/format.h>

#include <charconv>
#include <utility>

#include "events/classify.h"
#include "events/kept_events.h"
#include "logs/formats/nccl_communicators.h"
#include "logs/formats/quick_text.h"

namespace nccl_diag {
namespace {

constexpr std::size_t max_fact_length = 128;
constexpr std::size_t max_fact_list_length = 64;
constexpr int nccl_in_progress = 7;

bool set_fact(std::string& fact, std::string_view value) {
    value = value.substr(0, max_fact_length);
    if (value.empty() || fact == value) return false;
    fact = value;
    return true;
}

bool add_fact(std::vector<std::string>& facts, std::string_view value) {
    value = value.substr(0, max_fact_length);
    if (value.empty() || facts.size() >= max_fact_list_length) return false;
    if (std::find(facts.begin(), facts.end(), value) != facts.end()) return false;
    facts.emplace_back(value);
    return true;
}

/// For the lines that begin another communicator's init.
bool restart_at(LogFacts& log, InitStage stage) {
    return std::exchange(log.stage, stage) != stage;
}

/// Never goes back: NCCL also connects, on first use, after init is complete.
bool advance_to(LogFacts& log, InitStage stage) {
    if (log.stage >= stage) return false;
    log.stage = stage;
    if (stage > InitStage::rendezvous) forget_retries(log.events);
    return true;
}

bool absorb_version(LogFacts& log, std::string_view message) {
    auto version = after(message, " version ");
    if (version.starts_with(": ")) version.remove_prefix(2);
    return leading_int(version) && set_fact(log.version, until(version, " "));
}

/// Reads "eth0:10.0.0.1<0>", which old releases number and follow with the other candidates.
bool absorb_interface(LogFacts& log, std::string_view text) {
    if (text.starts_with("[0]")) text.remove_prefix(3);
    bool changed = advance_to(log, InitStage::interface_chosen);
    text = until(text, " ");
    if (!has(text, "<")) return changed;
    text = until(text, "<%");
    // An alias such as "eth0:1" has a colon of its own, and so has an IPv6 address.
    const auto colon = has(text.substr(text.rfind(':') + 1), ".") ? text.rfind(':') : text.find(':');
    if (colon == std::string_view::npos) return changed;
    changed |= set_fact(log.interface, text.substr(0, colon));
    changed |= set_fact(log.address, text.substr(colon + 1));
    return changed;
}

/// `route` is "NET/IB/0(3)/GDRDMA", "P2P/CUMEM/read", "SHM/direct/direct" or "direct shared memory".
bool absorb_link(LogFacts& log, std::string_view route) {
    bool changed = advance_to(log, InitStage::connecting);
    if (route.starts_with("direct shared memory")) route = "SHM";
    const auto transport = until(route, "/ ");
    if (transport != "NET" && transport != "COLLNET") return add_fact(log.links, transport) || changed;
    const auto network = until(after(route, "/"), "/");
    // Releases before 2.6 name their network nowhere else.
    if (transport == "NET" && log.network.empty()) changed |= set_fact(log.network, network);
    fmt::memory_buffer link;
    fmt::format_to(std::back_inserter(link), "{}/{}{}", transport, network,
                   has(route, "/GDRDMA") ? "/GDRDMA" : "");
    return add_fact(log.links, {link.data(), link.size()}) || changed;
}

std::string pci_address(std::uint64_t bus_id) {
    return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", bus_id >> 20, (bus_id >> 12) & 0xff, (bus_id >> 4) & 0xff,
                       bus_id & 0xf);
}

/// Up to 2.22, "Init START" is logged after the rendezvous rather than before it.
bool starts_after_rendezvous(const LogFacts& log, const Milestone& start) {
    const auto minor = leading_int(after(log.version, "."));
    return minor ? log.version.starts_with("2.") && *minor <= 22 : start.call.empty();
}

bool absorb_milestone(Process& process, const Milestone& milestone, Moment now) {
    LogFacts& log = process.log;
    bool changed = record_milestone(process, milestone, now);
    // The line that ends an init with an id repeats the GPU of the one that began it.
    const bool repeats =
        milestone.id != 0 && milestone.state == CommunicatorState::ready && !log.gpus.empty();
    if (milestone.bus_id && !repeats) changed |= add_fact(log.gpus, pci_address(*milestone.bus_id));
    if (milestone.state == CommunicatorState::ready) changed |= advance_to(log, InitStage::complete);
    if (milestone.state == CommunicatorState::initialising) {
        changed |= restart_at(log, InitStage::rendezvous);
        if (starts_after_rendezvous(log, milestone)) changed |= advance_to(log, InitStage::topology);
    }
    return changed;
}

/// The stage of init that a message shows, for those that say nothing else; otherwise InitStage::none.
InitStage stage_shown_by(std::string_view message) {
    if (begins(message, "Channel ", "Ring ", "CollNet ", "Coll ", "Trees ", "P2P Chunksize"))
        return InitStage::channels;
    if (begins(message, "Connected ")) return InitStage::connecting;
    if (begins(message, "Bootstrap timings")) return InitStage::topology;
    if (begins(message, "comm ", "[Rank ") && has(message, " nNodes ")) return InitStage::topology;
    return begins(message, "NET/Socket : Using [0]") ? InitStage::network_chosen : InitStage::none;
}

bool absorb_event(LogFacts& log, const NcclLine& line, Moment now) {
    auto event = classify_nccl_message(line.message, line.level == NcclLine::Level::warn, line.source());
    if (!event) return false;
    event->at = now;
    const bool of_own_gpu = event->kind == FaultKind::gpu_error || event->kind == FaultKind::gpu_full;
    if (of_own_gpu && log.gpus.size() == 1) event->device = log.gpus.front();
    return keep_event(log.events, std::move(*event));
}

/// Reads "[0]mlx5_0:1/IB [1]mlx5_2:1/IB ; OOB ...", or "[0]={[0] mlx5_2:1/RoCE, [1] mlx5_3:1/RoCE} ...".
bool absorb_adapters(LogFacts& log, std::string_view list) {
    bool changed = advance_to(log, InitStage::network_chosen);
    for (list = until(list, ";"); has(list, "]");) {
        list = trimmed(after(list, "]"));
        if (const auto name = until(list, " ,}["); has(name, ":")) changed |= add_fact(log.adapters, name);
    }
    return changed;
}

/// 13020 is 13.2.
bool absorb_driver(LogFacts& log, std::string_view text) {
    const auto number = leading_int(text);
    return number &&
           set_fact(log.versions["CUDA driver"], fmt::format("{}.{}", *number / 1000, *number % 1000 / 10));
}

bool absorb_plugin(LogFacts& log, const char* name, std::string_view version) {
    return !version.empty() && set_fact(log.versions[name], version);
}

/// Reads "total 0.52 (kernels 0.31, alloc 0.05, bootstrap 0.01, ...)".
bool absorb_timings(LogFacts& log, std::string_view text) {
    constexpr std::size_t max_timings = 16;
    Seconds total = 0;
    const std::string_view figure = after(text, " ");
    std::from_chars(figure.begin(), figure.end(), total, std::chars_format::fixed);
    if (!log.init_seconds.empty() && total <= log.init_seconds["total"]) return false;
    std::map<std::string, Seconds> timings;
    for (; !text.empty() && timings.size() < max_timings;
         text = after(text, timings.size() == 1 ? "(" : ", ")) {
        const auto digits = after(text, " ");
        Seconds seconds = 0;
        std::from_chars(digits.begin(), digits.end(), seconds, std::chars_format::fixed);
        if (!(seconds >= 0 && seconds < 1e9)) return false;
        timings[std::string(until(text, " ").substr(0, max_fact_length))] = seconds;
    }

    log.init_seconds = std::move(timings);
    return true;
}

/// Records when the present stage began. A step back starts another communicator's init, and so a new list.
void time_stage(LogFacts& log, Moment now) {
    if (!log.stages.empty() && log.stages.back().stage > log.stage) log.stages.clear();
    if (log.stage != InitStage::none && (log.stages.empty() || log.stages.back().stage != log.stage))
        log.stages.push_back({log.stage, now});
}

bool absorb_info(Process& process, const NcclLine& line, Moment now) {
    LogFacts& log = process.log;
    const auto message = line.message;
    if (const std::string_view route = route_in(message); !route.empty()) return absorb_link(log, route);
    if (const InitStage stage = stage_shown_by(message); stage != InitStage::none)
        return advance_to(log, stage);
    if (begins(message, "comm ", "ncclComm", "[Rank ")) {
        const auto milestone = parse_milestone(message);
        return milestone && absorb_milestone(process, *milestone, now);
    }
    if (begins(message, "Bootstrap : Using ", "Bootstrap: Using "))
        return absorb_interface(log, after(message, "Using "));
    if (begins(message, "NCCL version ", "RCCL version ")) return absorb_version(log, message);
    if (begins(message, "Using network ")) {
        const bool changed = set_fact(log.network, after(message, "Using network "));
        return restart_at(log, InitStage::network_chosen) || changed;
    }
    if (begins(message, "NET/IB : Using [0]")) return absorb_adapters(log, message);
    if (begins(message, "Init timings") && has(message, " total "))
        return absorb_timings(log, message.substr(message.find(" total ") + 1));
    if (begins(message, "cudaDriverVersion ")) return absorb_driver(log, after(message, " "));
    if (begins(message, "NET/Plugin: Loaded net plugin "))
        return absorb_plugin(log, "net plugin", after(message, "net plugin "));
    if (begins(message, "NET/OFI Initializing aws-ofi-nccl ", "NET/OFI Using aws-ofi-nccl "))
        return absorb_plugin(log, "aws-ofi-nccl", after(message, "aws-ofi-nccl "));
    if (begins(message, "NET/OFI Using Libfabric version "))
        return absorb_plugin(log, "Libfabric", after(message, "version "));
    if (log.channels == 0 && after(message, " ").starts_with("coll channels"))
        return (log.channels = leading_int(message).value_or(0)) != 0;
    if (begins(message, "init.cc:")) {
        const int error = leading_int(after(message, " -> ")).value_or(0);
        return error != 0 && error != nccl_in_progress && record_failed_init(process, error, now);
    }
    return begins(message, "socket", "ncclOsSocket", "Call to connect") && absorb_event(log, line, now);
}

}  // namespace

std::string_view route_in(std::string_view message) {
    if (!begins(message, "Channel ", "Ring ", "CollNet ", "Coll ")) return {};
    const std::size_t via = find_literal(message, "via ");
    return via == std::string_view::npos ? std::string_view() : message.substr(via + 4);
}

bool follow_later_init(std::string_view message, InitStage& stage) {
    const InitStage shown = stage_shown_by(message);
    // The start or end of a communicator, and a failure, are news in any init.
    if (shown == InitStage::none &&
        begins(message, "comm ", "nccl", "[Rank ", "init.cc:", "socket", "Call to "))
        return false;
    stage = begins(message, "Using network ") ? InitStage::network_chosen : std::max(stage, shown);
    return true;
}

bool absorb_nccl_line(Process& process, const NcclLine& line, Moment now) {
    switch (line.level) {
        case NcclLine::Level::info:
            if (!absorb_info(process, line, now)) return false;
            time_stage(process.log, now);
            return true;
        case NcclLine::Level::warn:
            return absorb_event(process.log, line, now);
        case NcclLine::Level::version:
            return absorb_version(process.log, line.message);
        // The rules take an event for a reason to fail, and NCCL goes on after these.
        case NcclLine::Level::attention:
        case NcclLine::Level::trace:
            break;
    }
    return false;
}

}  // namespace nccl_diag
