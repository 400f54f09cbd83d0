#include <fcntl.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "agent/agent.h"
#include "debug_log/debug_log.h"
#include "util/files.h"
#include "util/strings.h"

namespace {

/// Leaves the task's terminal, input and descriptors to the task.
void detach_from_task(const nccl_diag::AgentOptions& options) {
    setpgid(0, 0);
    for (const std::string& name : nccl_diag::folder_entries("/proc/self/fd")) {
        const int fd = std::stoi(name);
        const bool output = fd == STDOUT_FILENO || fd == STDERR_FILENO;
        if (!output && fd != options.ledger_fd && fd != options.exit_fd && fd != options.preflight_fd)
            close(fd);
    }
    for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
        if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR);
    }
    rlimit files{};
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    std::signal(SIGCHLD, SIG_DFL);  // If SIGCHLD were ignored, our children could not be waited for.
}

}  // namespace

int main(int argc, char** argv) try {
    nccl_diag::AgentOptions options = nccl_diag::parse_agent_options({argv + 1, argv + argc});
    if (const char* key = std::getenv("NCCL_DIAG_KEY")) options.key = key;
    unsetenv("NCCL_DIAG_KEY");
    if (const char* stem = std::getenv("NCCL_DIAG_DUMP_PIPES")) options.dump_pipes = stem;
    detach_from_task(options);
    nccl_diag::start_debug_log("agent");
    nccl_diag::Agent(std::move(options)).run();
    return 0;
} catch (const std::invalid_argument& error) {
    std::fprintf(stderr, "nccl-diag-agent: %s. It is started by srun --nccl-diag, not by hand.\n",
                 error.what());
    return 2;
} catch (const std::exception& error) {
    std::fprintf(stderr, "nccl-diag-agent: %s. This task goes on unwatched.\n", error.what());
    return 1;
}
