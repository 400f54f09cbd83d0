#include "diagnose/setup_traits.h"

#include <fmt/format.h>

#include <set>
#include "diagnose/setups.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

bool names_the_run(std::string_view variable) {
    return variable.starts_with("NCCL_DIAG") || variable.ends_with("_DUMP_FILE") ||
           variable.ends_with("_TEMP_FILE") ||
           is_one_of(variable, {"NCCL_DEBUG_FILE", "NCCL_COMM_ID", "NCCL_RAS_ADDR", "NCCL_HOSTID",
                                "TORCH_NCCL_DEBUG_INFO_PIPE_FILE"});
}

/// What the watchdog sets for its own sake, in its own spelling.
bool is_watchdogs(std::string_view variable, std::string_view value) {
    return (variable == "NCCL_DEBUG" && value == "iNfO") || value.ends_with("libnccl-diag-probe.so");
}

std::string as_set(const std::vector<std::string>& items) {
    return fmt::format("{}", fmt::join(std::set(items.begin(), items.end()), " "));
}

}  // namespace

std::map<TraitName, std::string> setup_traits(const RankProcess& proc) {
    std::map<TraitName, std::string> traits;
    const auto add = [&](Aspect aspect, const std::string& name, const std::string& value) {
        if (!value.empty()) traits.emplace(TraitName(aspect, name), value);
    };
    const auto add_settings = [&](const std::map<std::string, std::string>& variables) {
        for (const auto& [name, value] : variables) {
            if (names_the_run(name) || is_watchdogs(name, value)) continue;
            add(name.ends_with("_VISIBLE_DEVICES") ? Aspect::topology : Aspect::settings, name,
                value.empty() ? "(empty)" : value);
        }
    };
    add_settings(proc.process->environment.all());
    if (const ProcessSetup* setup = checked_setup(proc)) add_settings(setup->unrecorded);

    const LogFacts& log = proc.process->log;
    add(Aspect::versions, "NCCL", log.version);
    for (const auto* versions : {&log.versions, &proc.task->versions}) {
        for (const auto& [name, version] : *versions) {
            add(Aspect::versions, name, version);
        }
    }
    add(Aspect::transports, "network", log.network);
    add(Aspect::transports, "interface", log.interface);
    add(Aspect::transports, "links", as_set(log.links));
    add(Aspect::topology, "adapters", as_set(log.adapters));
    add(Aspect::topology, "GPU addresses", as_set(log.gpus));
    if (log.channels != 0) add(Aspect::topology, "channels", std::to_string(log.channels));
    for (const auto& [name, value] : proc.task->hardware) {
        add(Aspect::topology, name, value);
    }
    return traits;
}

bool is_each_ranks_own(const TraitName& name) {
    return is_one_of(name.second, {"GPU addresses", "links"}) || name.second.ends_with("_VISIBLE_DEVICES");
}

bool has_all_settings(const RankProcess& proc) {
    return (proc.process->probed && !proc.process->environment.empty()) || checked_setup(proc) != nullptr;
}

bool would_show(const RankProcess& proc, const std::string& variable) {
    if (has_all_settings(proc)) return true;
    if (!variable.starts_with("NCCL_") && !variable.starts_with("RCCL_")) return false;
    // Never logged, or only by a communicator's first rank.
    if (variable.starts_with("NCCL_DEBUG")) return false;
    if (is_one_of(variable, {"NCCL_ALGO", "NCCL_PROTO"}) && proc.rank != 0) return false;
    const bool read_early =
        is_one_of(variable, {"NCCL_SOCKET_IFNAME", "NCCL_SOCKET_FAMILY", "NCCL_IB_DISABLE", "NCCL_IB_HCA"});
    const LogFacts& log = proc.process->log;
    // Without its first lines the log is only an excerpt.
    return !log.network.empty() &&
           log.stage >= (read_early ? InitStage::network_chosen : InitStage::complete);
}

}  // namespace nccl_diag
