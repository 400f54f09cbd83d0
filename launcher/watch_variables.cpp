#include "launcher/watch_variables.h"

namespace nccl_diag {
namespace {

std::string with_entry(const std::string& list, const std::string& entry) {
    if (list.find(entry) != std::string::npos) return list;
    return list.empty() ? entry : list + ":" + entry;
}

}  // namespace

Variables preload_variables(const std::string& probe, const Variables& user) {
    // LD_PRELOAD has no way to quote its separators.
    if (probe.find_first_of(": ") != std::string::npos) return {};
    // glibc replaces ${PLATFORM} by the kind of processor, and so finds an empty library for a 32-bit
    // program. musl does not, and silently loads nothing. A shell that expands it to nothing leaves the
    // probe's own path.
    const std::string by_platform =
        probe.substr(0, probe.rfind('/')) + "/${PLATFORM}" + std::string(probe_file);
    // AddressSanitizer refuses to start behind any preloaded library unless it is told not to check.
    return {{"LD_PRELOAD", with_entry(variable_text(user, "LD_PRELOAD"), by_platform)},
            {"ASAN_OPTIONS", with_entry(variable_text(user, "ASAN_OPTIONS"), "verify_asan_link_order=0")}};
}

Variables profiler_variables(const std::string& probe, const Variables& configured) {
    Variables added{{"NCCL_PROFILER_PLUGIN", probe}};
    const auto own = configured.find("NCCL_PROFILER_PLUGIN");
    if (own != configured.end() && own->second != probe) added["NCCL_DIAG_USER_PROFILER"] = own->second;
    // From 2.29 NCCL miscounts the GPU's progress in broadcasts unless they stay broadcasts.
    if (!configured.contains("NCCL_ALLGATHERV_ENABLE")) added["NCCL_ALLGATHERV_ENABLE"] = "0";
    return added;
}

}  // namespace nccl_diag
