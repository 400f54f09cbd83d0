// Stands between a watched task and its container. Nobody runs it by hand. It has three uses:
//
// - With NCCL_DIAG_PROGRAM and a ContainerEnv, in Pyxis's container: sets the variables and runs the program.
// - With NCCL_DIAG_PROGRAM alone, outside: runs Apptainer, with the options that take a ContainerEnv in.
// - With --print and a ContainerEnv, in Apptainer's container: prints assignments for its shell.

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdio>
#include <cstring>

#include "launcher/entry/entry.h"
#include "util/command.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

std::string real_path(const std::string& path) {
    std::array<char, PATH_MAX> resolved{};
    return realpath(path.c_str(), resolved.data()) != nullptr ? resolved.data() : path;
}

/// Searches for a program as Slurm does for a task's.
std::string find_program(const std::string& name, const Variables& variables) {
    if (name.starts_with('/')) return name;
    if (name.starts_with('.')) return real_path(".") + "/" + name;
    for (const std::string& folder : split(variable_text(variables, "PATH"), ":")) {
        std::string path = std::string(folder).append("/").append(name);
        struct stat found {};
        if (stat(path.c_str(), &found) == 0 && !S_ISDIR(found.st_mode)) return path;
    }
    return name;
}

/// Returns only if it fails, with the status that Slurm would give.
int execute_command(const Invocation& invocation) {
    const std::vector<std::string> entries = entries_of(invocation.variables);
    execve(invocation.program.c_str(), exec_arguments(invocation.words).data(),
           exec_arguments(entries).data());
    const int error = errno;
    std::fprintf(stderr, "error: execve(): %s: %s\n", invocation.program.c_str(), std::strerror(error));
    return error;
}

void print_assignments(const Variables& before, const Variables& after) {
    for (const auto& [name, value] : before) {
        if (!after.contains(name)) std::printf("unset %s\n", name.c_str());
    }
    for (const auto& [name, value] : after) {
        if (before.contains(name) && before.at(name) == value) continue;
        std::string quoted;
        for (const char letter : value) {
            // Apptainer's shell would keep a backslash.
            quoted += letter == '\'' ? R"('"'"')" : std::string(1, letter);
        }
        std::printf("export %s='%s'\n", name.c_str(), quoted.c_str());
    }
}

int enter(const std::vector<std::string>& words) {
    const Variables received = variables_from(environ);
    const auto container = ContainerEnv::decoded(variable_text(received, container_env_variable));
    const Variables present =
        with_changes(received, {{container_env_variable, std::nullopt}, {program_variable, std::nullopt}});
    if (!received.contains(program_variable)) {
        if (!container || words.size() != 2 || words[1] != "--print") {
            std::fputs("nccl-diag-entry: it is started by nccl-diag, not by hand.\n", stderr);
            return 2;
        }
        print_assignments(received, variables_inside(*container, present));
        return 0;
    }
    Invocation next{find_program(received.at(program_variable), present), words, present};
    const std::string own_name = next.words.at(0);
    if (!is_apptainer(own_name)) next.words[0] = next.program;
    if (!container) {
        const std::string self = real_path("/proc/self/exe");
        if (const std::string real = real_path(next.program); is_apptainer(real)) next.program = real;
        return execute_command(prepare_apptainer(next, self.substr(0, self.rfind('/'))));
    }
    next.variables = variables_inside(*container, present);
    close(container->probe_fd);
    if (own_name.starts_with("/proc/self/fd/")) close(std::atoi(&own_name[own_name.rfind('/') + 1]));
    return execute_command(next);
}

}  // namespace
}  // namespace nccl_diag

int main(int argc, char** argv) try {
    return nccl_diag::enter({argv, argv + argc});
} catch (const std::exception& error) {
    std::fprintf(stderr, "nccl-diag-entry: %s\n", error.what());
    return 1;
}
