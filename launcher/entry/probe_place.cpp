#include "launcher/entry/probe_place.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <system_error>

#include "posix/command.h"
#include "posix/files.h"

namespace nccl_diag {
namespace {

#if defined(__aarch64__)
constexpr const char* glibc_loader = "/lib/ld-linux-aarch64.so.1";
#else
constexpr const char* glibc_loader = "/lib64/ld-linux-x86-64.so.2";
#endif
constexpr double trial_limit = 10;

bool runs_quietly(const std::vector<std::string>& command) {
    // If it were ignored, the trial could not be waited for. The task inherits what we found.
    const auto before = std::signal(SIGCHLD, SIG_DFL);
    const CommandResult result = run_command(command, trial_limit);
    std::signal(SIGCHLD, before);
    return result.succeeded() && result.errors.empty();
}

/// Under musl or a glibc before 2.17, a preloaded probe would keep every program from starting.
bool loads(const std::string& probe, const Variables& inside) {
    clearenv();
    setenv("LD_LIBRARY_PATH", variable_text(inside, "LD_LIBRARY_PATH").c_str(), 1);
    if (!runs_quietly({glibc_loader, "--list", probe})) return false;
    // An image may have glibc only for some of its programs.
    setenv("LD_PRELOAD", probe.c_str(), 1);
    return access("/bin/sh", X_OK) != 0 || runs_quietly({"/bin/sh", "-c", ":"});
}

bool is_same_file(const std::string& path, int fd) {
    struct stat named {};
    struct stat opened {};
    return stat(path.c_str(), &named) == 0 && fstat(fd, &opened) == 0 && named.st_dev == opened.st_dev &&
           named.st_ino == opened.st_ino;
}

bool copy_probe(int fd, const std::string& folder, const std::string& path) try {
    const auto content = read_file("/proc/self/fd/" + std::to_string(fd));
    rlimit file_size{};
    if (!content || getrlimit(RLIMIT_FSIZE, &file_size) != 0 || file_size.rlim_cur < content->size())
        return false;
    make_private_folder(folder);
    replace_file(path, *content);
    return true;
} catch (const std::system_error&) {
    return false;
}

}  // namespace

std::string place_probe(const Passage& passage, const Variables& inside) {
    if (passage.probe.empty()) return {};
    if (passage.copy_folder.empty() || is_same_file(passage.probe, passage.probe_fd))
        return loads(passage.probe, inside) ? passage.probe : "";
    std::string copy = passage.copy_folder + std::string(probe_file);
    if (copy_probe(passage.probe_fd, passage.copy_folder, copy) && loads(copy, inside)) return copy;
    unlink(copy.c_str());
    rmdir(passage.copy_folder.c_str());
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
