#include "launcher/entry/entry.h"

#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <system_error>

#include "env/environment.h"
#include "launcher/watch_variables.h"
#include "util/command.h"
#include "util/files.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

#if defined(__aarch64__)
constexpr const char* glibc_loader = "/lib/ld-linux-aarch64.so.1";
#else
constexpr const char* glibc_loader = "/lib64/ld-linux-x86-64.so.2";
#endif
constexpr double trial_timeout = 10;

bool runs_quietly(const std::vector<std::string>& command) {
    // With SIGCHLD ignored we could not wait for the command. It is restored, since the task inherits it.
    const auto before = std::signal(SIGCHLD, SIG_DFL);
    const CommandResult result = run_command(command, trial_timeout);
    std::signal(SIGCHLD, before);
    return result.succeeded() && result.errors.empty();
}

/// Under a glibc before 2.17, a preloaded probe would keep every program from starting.
bool loads(const std::string& probe, const Variables& inside) {
    clearenv();
    setenv("LD_LIBRARY_PATH", variable_text(inside, "LD_LIBRARY_PATH").c_str(), 1);
    if (!runs_quietly({glibc_loader, "--list", probe})) return false;
    setenv("LD_PRELOAD", variable_text(preload_variables(probe, {}), "LD_PRELOAD").c_str(), 1);
    return access("/bin/sh", X_OK) != 0 || runs_quietly({"/bin/sh", "-c", ":"});
}

/// Copies the probe with its installed layout, since LD_PRELOAD names it through a ${PLATFORM} folder.
bool copy_probe(const ContainerEnv& container) try {
    const auto content = read_file("/proc/self/fd/" + std::to_string(container.probe_fd));
    rlimit file_size{};
    if (!content || getrlimit(RLIMIT_FSIZE, &file_size) != 0 || file_size.rlim_cur < content->size())
        return false;
    const std::string file(probe_file);
    const auto in_new_folder = [&](const std::string& platform) {
        const std::string folder = container.copy_folder + "/" + platform;
        make_private_folder(folder);
        return folder + file;
    };
    make_private_folder(container.copy_folder);
    replace_file(container.copy_folder + file, *content);
    for (const std::string& platform : split(PROBE_PLATFORMS, " ")) {
        std::filesystem::create_symlink(".." + file, in_new_folder(platform));
    }
    if (container.empty_32_bit_library.empty()) return true;
    for (const std::string& platform : split(PROBE_32_BIT_PLATFORMS, " ")) {
        replace_file(in_new_folder(platform), container.empty_32_bit_library);
    }
    return true;
} catch (const std::system_error&) {
    return false;
}

/// Adds the profiler settings of the image's NCCL config files, which our variables would otherwise override.
Variables with_configured_profiler(Variables inside) {
    const std::string named = variable_text(inside, "NCCL_CONF_FILE"), home = variable_text(inside, "HOME");
    std::string lines = "\n";
    for (const std::string& path :
         {named.empty() ? home + "/.nccl.conf" : named, std::string("/etc/nccl.conf"), home + "/.rccl.conf",
          std::string("/etc/rccl.conf")}) {
        lines += read_plain_file(path, env::max_config_file_length).value_or("") + "\n";
    }
    for (const std::string name : {"NCCL_PROFILER_PLUGIN", "NCCL_ALLGATHERV_ENABLE"}) {
        const std::string start = "\n" + name + "=";
        if (has(lines, start)) inside.emplace(name, until(after(lines, start), "\n"));
    }
    return inside;
}

/// A path from which this container's programs load the probe without an error message, or empty. It may make
/// a copy, and leaves our own environment changed.
std::string place_probe(const ContainerEnv& container, const Variables& inside) {
    if (container.probe.empty()) return {};
    if (container.copy_folder.empty() || is_same_file(container.probe, container.probe_fd))
        return loads(container.probe, inside) ? container.probe : "";
    std::string copy = container.copy_folder + std::string(probe_file);
    if (copy_probe(container) && loads(copy, inside)) return copy;
    std::error_code ignored;
    std::filesystem::remove_all(container.copy_folder, ignored);
    return {};
}

}  // namespace

Variables without_probe(Variables variables) {
    std::string list = variable_text(variables, "LD_PRELOAD");
    if (list.find(probe_file) == std::string::npos) return variables;
    for (std::size_t at = 0; (at = list.find(probe_file)) != std::string::npos;) {
        const std::size_t separator = list.find_last_of(": ", at), end = at + probe_file.size();
        // One of the separators beside it goes too.
        separator == std::string::npos ? list.erase(0, end + 1) : list.erase(separator, end - separator);
    }
    return with_changes(std::move(variables),
                        {{"LD_PRELOAD", list.empty() ? std::nullopt : std::optional(list)}});
}

Variables variables_inside(const ContainerEnv& container, const Variables& present) {
    const Variables inside = without_probe(with_changes(present, undo_changes(present)));
    Variables added = container.settings;
    if (const std::string probe = place_probe(container, inside); !probe.empty()) {
        added.merge(preload_variables(probe, inside));
        if (container.as_profiler) added.merge(profiler_variables(probe, with_configured_profiler(inside)));
    }
    if (!container.dump_pipes.empty() && !inside.contains(dump_pipe_variable) &&
        access("/dev/shm", W_OK) == 0)
        added[dump_pipe_variable] = container.dump_pipes;
    return with_changes(inside, undoable_changes(inside, added));
}

}  // namespace nccl_diag
