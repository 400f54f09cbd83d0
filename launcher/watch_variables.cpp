#include "launcher/watch_variables.h"

#include <sys/stat.h>
#include <unistd.h>

#include "env/environment.h"
#include "launcher/spawn.h"
#include "posix/files.h"
#include "settings/values.h"

namespace nccl_diag {
namespace {

void apply_config_file(env::Environment& environment, const std::string& path) {
    struct stat found {};
    // Reading a pipe would hold up the task, and take what was meant for NCCL.
    if (stat(path.c_str(), &found) != 0 || !S_ISREG(found.st_mode)) return;
    env::apply_config(environment, path, read_file(path, std::size_t{1} << 20).value_or(""));
}

std::string with_entry(const std::string& list, const std::string& entry) {
    if (list.find(entry) != std::string::npos) return list;
    return list.empty() ? entry : list + ":" + entry;
}

}  // namespace

NcclWishes NcclWishes::read(const Variables& user, const std::string& home) {
    env::Environment environment = env::environment_from(user);
    // Which library the task will load is not known yet, so every file that one might read counts.
    for (const bool rccl : {false, true}) {
        for (const std::string& folder : {home, variable_text(user, "HOME")}) {
            for (const auto& path : env::config_paths(environment, env::newest_known, folder, rccl)) {
                apply_config_file(environment, path);
            }
        }
    }
    return {.debug = env::value_of(environment, "NCCL_DEBUG"),
            .debug_subsystems = env::value_of(environment, "NCCL_DEBUG_SUBSYS"),
            .debug_file = env::value_of(environment, "NCCL_DEBUG_FILE"),
            .profiler = env::value_of(environment, "NCCL_PROFILER_PLUGIN")};
}

bool NcclWishes::leave_room_for_log() const {
    const std::string level = lower_case(debug.value_or(""));
    if (debug_file || level == "trace" || level == "abort") return false;
    // Subsystems that were asleep below INFO could log every call.
    return !debug_subsystems || level == "info";
}

Variables log_variables(const std::string& folder) {
    // NCCL ignores case, and this spelling tells our value from a later assignment.
    return {{"NCCL_DEBUG", "iNfO"}, {"NCCL_DEBUG_FILE", folder + "/%p.log"}};
}

std::string fresh_dump_pipe_stem(const Variables& user) {
    // PyTorch ends the job if it cannot make its pipe. This folder is also there in a container, and a name
    // that nobody can guess is not taken.
    if (user.contains(dump_pipe_variable) || access("/dev/shm", W_OK) != 0) return {};
    return "/dev/shm/nccl-diag." + random_hex(8) + ".";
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
