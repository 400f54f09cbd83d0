#include "launcher/entry/probe_place.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <system_error>

#include "launcher/watch_variables.h"
#include "util/command.h"
#include "util/files.h"

namespace nccl_diag {
namespace {

#if defined(__aarch64__)
constexpr const char* glibc_loader = "/lib/ld-linux-aarch64.so.1";
constexpr const char* platforms[] = {"aarch64"};
#else
constexpr const char* glibc_loader = "/lib64/ld-linux-x86-64.so.2";
constexpr const char* platforms[] = {"x86_64", "haswell", "xeon_phi"};
#endif
constexpr double trial_timeout = 10;

bool runs_quietly(const std::vector<std::string>& command) {
    // If it were ignored, the trial could not be waited for. The task inherits what we found.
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

bool is_same_file(const std::string& path, int fd) {
    struct stat named {};
    struct stat opened {};
    return stat(path.c_str(), &named) == 0 && fstat(fd, &opened) == 0 && named.st_dev == opened.st_dev &&
           named.st_ino == opened.st_ino;
}

/// Lays it out as it is installed, since LD_PRELOAD names it through a folder for the kind of processor.
bool copy_probe(const ContainerEnv& container) try {
    const auto content = read_file("/proc/self/fd/" + std::to_string(container.probe_fd));
    rlimit file_size{};
    if (!content || getrlimit(RLIMIT_FSIZE, &file_size) != 0 || file_size.rlim_cur < content->size())
        return false;
    const std::string file(probe_file);
    const auto in_new_folder = [&](const char* platform) {
        const std::string folder = container.copy_folder + "/" + platform;
        make_private_folder(folder);
        return folder + file;
    };
    make_private_folder(container.copy_folder);
    replace_file(container.copy_folder + file, *content);
    for (const char* platform : platforms) {
        std::filesystem::create_symlink(".." + file, in_new_folder(platform));
    }
    if (container.empty_32_bit_library.empty()) return true;
    for (const char* platform : {"i586", "i686"}) {
        replace_file(in_new_folder(platform), container.empty_32_bit_library);
    }
    return true;
} catch (const std::system_error&) {
    return false;
}

}  // namespace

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

}  // namespace nccl_diag
