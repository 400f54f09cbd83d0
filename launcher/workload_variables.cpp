// The part of watch_variables.h that the entry program has too, and which therefore uses no library.
#include <strings.h>

#include "launcher/watch_variables.h"

namespace nccl_diag {
namespace {

std::string with_entry(const std::string& list, const std::string& entry) {
    if (list.find(entry) != std::string::npos) return list;
    return list.empty() ? entry : list + ":" + entry;
}

}  // namespace

bool NcclWishes::leave_room_for_log() const {
    const auto is = [&](const char* level) { return debug && strcasecmp(debug->c_str(), level) == 0; };
    if (debug_file || is("trace") || is("abort")) return false;
    // Subsystems that were asleep below INFO could log every call.
    return !debug_subsystems || is("info");
}

Variables log_variables(const std::string& folder) {
    // NCCL ignores case, and this spelling tells our value from a later assignment.
    return {{"NCCL_DEBUG", "iNfO"}, {"NCCL_DEBUG_FILE", folder + "/%p.log"}};
}

Variables probe_variables(const std::string& probe, const Variables& user, const NcclWishes& wishes) {
    Variables added{{"NCCL_PROFILER_PLUGIN", probe}};
    if (wishes.profiler && *wishes.profiler != probe) added["NCCL_DIAG_USER_PROFILER"] = *wishes.profiler;
    // LD_PRELOAD has no way to quote its separators.
    if (probe.find_first_of(": ") != std::string::npos) return added;
    added["LD_PRELOAD"] = with_entry(variable_text(user, "LD_PRELOAD"), probe);
    // AddressSanitizer otherwise refuses to start behind any preloaded library.
    added["ASAN_OPTIONS"] = with_entry(variable_text(user, "ASAN_OPTIONS"), "verify_asan_link_order=0");
    return added;
}

}  // namespace nccl_diag
