#include <algorithm>

#include "env/review.h"
#include "util/format.h"

namespace nccl_diag::env {
namespace {

void check_network_name(Review& review) {
    constexpr std::string_view net = "NCCL_NET";
    if (!review.is_set(net) || review.is_computed(net)) return;
    const std::string value = review.text(net);
    const std::string plain = upper(unquoted(value));
    const auto fail = [&](std::string_view why, std::string_view fix) {
        review.add(Severity::error, net, fmt::format("{}, so init fails", why), fix);
    };
    if (plain.empty()) return fail("NCCL looks for a network with an empty name", review.unset(net));
    if (is_one_of(plain, {"TCP", "SOCKETS", "ETHERNET", "ETH", "IP"}))
        return fail("NCCL calls that network Socket", review.set(net, "Socket"));
    if (is_one_of(plain, {"INFINIBAND", "ROCE", "RDMA", "VERBS"}))
        return fail("NCCL calls that network IB", review.set(net, "IB"));
    if (unquoted(value) != value)
        return fail("no network has quotes or blanks around its name", review.set(net, unquoted(value)));
    if (plain == "IB" && review.is_on("NCCL_IB_DISABLE"))
        return fail("NCCL_IB_DISABLE turns that network off", review.unset("NCCL_IB_DISABLE"));
    if (!review.wants_plugin_network()) return;
    if (upper(review.text("NCCL_NET_PLUGIN")) == "NONE")
        return fail("only a plugin can provide that network, and NCCL_NET_PLUGIN is none",
                    review.unset("NCCL_NET_PLUGIN"));
    // A plugin may call its network anything, so these names get a warning and not an error.
    const bool is_socket = is_one_typo_from(plain, "SOCKET") || starts_with_any(plain, {"ETH", "ENS", "ENP"});
    const bool is_verbs = starts_with_any(plain, {"MLX", "IB0", "IBVERBS", "ROCEV"});
    if (is_socket || is_verbs || intended_number(plain) ||
        is_one_of(plain, {"AUTO", "NONE", "NVLINK", "SHM", "P2P"}) || has(plain, ","))
        review.warn(net,
                    "it must name one network: IB, Socket or a plugin's. With no such network init fails",
                    is_socket || is_verbs ? review.set(net, is_socket ? "Socket" : "IB") : review.unset(net));
}

void check_transports(Review& review) {
    if (review.is_on("NCCL_IB_DISABLE") && !review.text("NCCL_IB_HCA").empty() &&
        !review.wants_plugin_network())
        review.warn("NCCL_IB_DISABLE", "it turns off the adapters that NCCL_IB_HCA selects",
                    review.unset("NCCL_IB_DISABLE"));
    const bool no_p2p = review.integer("NCCL_P2P_DISABLE") == 1;
    if (no_p2p && !is_one_of(review.text("NCCL_P2P_LEVEL"), {"", "LOC", "0"}))
        review.warn("NCCL_P2P_LEVEL", "it has no effect, as NCCL_P2P_DISABLE=1 wins",
                    review.unset("NCCL_P2P_DISABLE"));
    if (!no_p2p || review.environment.find("NCCL_P2P_DISABLE")->second.source == Source::preset) return;
    const bool nvlink = review.host != nullptr && review.host->nvlink == true;
    review.add(nvlink ? Severity::warning : Severity::note, "NCCL_P2P_DISABLE",
               fmt::format("GPUs of one node will exchange data through {}{}",
                           review.integer("NCCL_SHM_DISABLE") == 1 ? "the network" : "host memory",
                           nvlink ? ", although they have NVLink" : ""),
               review.unset("NCCL_P2P_DISABLE"));
}

void check_limits(Review& review) {
    for (const std::string what : {"NCHANNELS", "NRINGS", "CTAS", "P2P_NCHANNELS"}) {
        const auto min_count = review.integer("NCCL_MIN_" + what).value_or(0);
        const auto max_count = review.integer("NCCL_MAX_" + what).value_or(0);
        if (max_count > 0 && min_count > max_count)
            review.warn(
                "NCCL_MIN_" + what,
                fmt::format("it is above NCCL_MAX_{}={}, and NCCL can obey only one", what, max_count),
                review.set("NCCL_MIN_" + what, std::to_string(max_count)));
    }
    const auto threads = std::clamp(review.integer("NCCL_SOCKET_NTHREADS").value_or(1), 1LL, 16LL);
    if (review.integer("NCCL_NSOCKS_PERTHREAD").value_or(1) > 64 / threads)
        review.warn("NCCL_NSOCKS_PERTHREAD",
                    fmt::format("with {} threads that is more than 64 sockets, so NCCL uses {} a thread",
                                threads, 64 / threads),
                    review.set("NCCL_NSOCKS_PERTHREAD", std::to_string(64 / threads)));
}

void check_gpu_sharing(Review& review) {
    constexpr std::string_view visible = "CUDA_VISIBLE_DEVICES";
    auto devices = split(review.text(visible), ",");
    std::ranges::sort(devices);
    if (const auto twice = std::ranges::adjacent_find(devices); twice != devices.end()) {
        const std::string message =
            fmt::format("it lists {} twice, and NCCL needs a GPU for each rank", *twice);
        devices.erase(std::unique(devices.begin(), devices.end()), devices.end());
        review.warn(visible, message, review.set(visible, join(devices, ",")), Cause::duplicate_gpu);
    }
    const int present = review.host != nullptr && !review.job.elsewhere
                            ? review.host->nvidia_gpus + review.host->amd_gpus
                            : 0;
    const int gpus = review.job.gpus_per_node.value_or(present);
    const int tasks = review.job.tasks_per_node.value_or(0);
    if (gpus > 0 && tasks > gpus && !review.is_on("NCCL_MULTI_RANK_GPU_ENABLE") &&
        !review.is_set("NCCL_HOSTID"))
        review.warn("",
                    fmt::format("{} tasks on a node share {}, and NCCL refuses two ranks on one", tasks,
                                count_text(gpus, "GPU")),
                    fmt::format("--ntasks-per-node={}", gpus), Cause::duplicate_gpu);
}

bool is_switched_on(const std::string& value) {
    return parse_integer(value).value.value_or(0) != 0 || starts_with_any(upper(value), {"T", "Y", "DEBUG"});
}

/// Whether NCCL_DEBUG or NCCL_DEBUG_LEVELS asks for any of these levels.
bool logs_at(const Review& review, std::initializer_list<std::string_view> levels) {
    if (is_one_of(upper(review.text("NCCL_DEBUG")), levels)) return true;
    if (!find_entry("NCCL_DEBUG_LEVELS")->is_read_by(review.nccl)) return false;
    const std::string added = upper(review.text("NCCL_DEBUG_LEVELS"));
    const Strings words = split(added, "^, ");
    return std::ranges::any_of(levels, [&](std::string_view level) {
        const bool named = std::ranges::count(words, level) + std::ranges::count(words, "ALL") != 0;
        return named != added.starts_with('^');
    });
}

bool is_level_computed(const Review& review) {
    return review.is_computed("NCCL_DEBUG") || review.is_computed("NCCL_DEBUG_LEVELS");
}

void check_log_file(Review& review) {
    constexpr std::string_view file = "NCCL_DEBUG_FILE";
    const std::string path = review.text(file);
    if (path.empty() || path.starts_with("/dev/") || path.starts_with("/proc/self/")) return;
    if (!logs_at(review, {"WARN", "ATTN", "INFO", "ABORT", "TRACE"}) && !is_level_computed(review))
        review.note(file, "it is used only if NCCL_DEBUG is WARN or above", review.set("NCCL_DEBUG", "WARN"));
    else if (!has(path, "%p") &&
             (review.job.tasks_per_node > 1 || (review.spans_nodes() && !has(path, "%h"))))
        review.warn(file, "processes that open the same file overwrite each other's log",
                    review.set(file, path + ".%h.%p"));
}

bool logs_every_call(const std::string& subsystems) {
    const auto words = split(upper(subsystems), "^,");
    const bool named = std::ranges::count(words, "COLL") + std::ranges::count(words, "ALL") != 0;
    return named != subsystems.starts_with('^');
}

/// The list with COLL left out, and its other words kept where it has any.
std::string without_collectives(const std::string& subsystems) {
    if (subsystems.starts_with('^')) return subsystems + ",COLL";
    Strings words = split(upper(subsystems), ",");
    std::erase(words, "COLL");
    return words.empty() || std::ranges::count(words, "ALL") != 0 ? "INIT,ENV,NET,GRAPH" : join(words, ",");
}

}  // namespace

void check_conflicts(Review& review) {
    check_network_name(review);
    check_transports(review);
    check_limits(review);
    check_gpu_sharing(review);
    if (is_switched_on(review.text("TORCH_NCCL_BLOCKING_WAIT")) &&
        review.is_on("TORCH_NCCL_ASYNC_ERROR_HANDLING"))
        review.warn("TORCH_NCCL_ASYNC_ERROR_HANDLING",
                    "it has no effect, as TORCH_NCCL_BLOCKING_WAIT turns PyTorch's watchdog off",
                    review.unset("TORCH_NCCL_BLOCKING_WAIT"));
}

void check_debugging(Review& review) {
    const Severity severity = review.job.what_if ? Severity::note : Severity::warning;
    const auto left_on = [&](std::string_view name, std::string_view cost, std::string_view fix) {
        review.add(severity, name, fmt::format("a debugging switch is on: {}", cost), fix);
    };
    for (const Entry& entry : catalogue()) {
        if (entry.role == Role::debug && is_switched_on(review.text(entry.name)))
            left_on(entry.name, entry.remark, review.unset(entry.name));
    }
    if (upper(review.text("TORCH_DISTRIBUTED_DEBUG")) == "DETAIL")
        left_on("TORCH_DISTRIBUTED_DEBUG", "PyTorch adds a barrier and a check to every collective",
                review.unset("TORCH_DISTRIBUTED_DEBUG"));
    if (upper(review.text("NCCL_DEBUG")) == "TRACE")
        left_on("NCCL_DEBUG", "NCCL may trace every call", review.set("NCCL_DEBUG", "INFO"));
    const bool logs_info = logs_at(review, {"INFO", "ABORT", "TRACE"});
    if (logs_info && logs_every_call(review.text("NCCL_DEBUG_SUBSYS")))
        review.add(
            severity, "NCCL_DEBUG_SUBSYS",
            "NCCL logs a line for every collective. Keep that while you look for a hang, since the lines "
            "show which rank fell behind; otherwise it only costs time and disk space",
            review.set("NCCL_DEBUG_SUBSYS", without_collectives(review.text("NCCL_DEBUG_SUBSYS"))));
    if (!review.text("NCCL_DEBUG_SUBSYS").empty() && !logs_info && !is_level_computed(review))
        review.note("NCCL_DEBUG_SUBSYS", "it chooses among the lines of NCCL_DEBUG=INFO, which is not set",
                    review.set("NCCL_DEBUG", "INFO"));
    check_log_file(review);
}

}  // namespace nccl_diag::env
