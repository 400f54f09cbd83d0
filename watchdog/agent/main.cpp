#include <fcntl.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "agent/agent.h"
#include "debug_log/debug_log.h"
#include "util/files.h"
#include "util/strings.h"

using namespace nccl_diag;

namespace {

/// Leaves the task's terminal, input and descriptors to the task.
void detach_from_task(const AgentOptions& options) {
    setpgid(0, 0);
    for (const std::string& name : folder_entries("/proc/self/fd")) {
        const int fd = std::stoi(name);
        const bool output = fd == STDOUT_FILENO || fd == STDERR_FILENO;
        if (!output && fd != options.ledger_fd && fd != options.exit_fd && fd != options.preflight_fd)
            close(fd);
    }
    for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
        if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR);
    }
    raise_open_file_limit();
    std::signal(SIGCHLD, SIG_DFL);  // If SIGCHLD were ignored, our children could not be waited for.
}

}  // namespace

int main(int argc, char** argv) try {
    AgentOptions options = parse_agent_options({argv + 1, argv + argc});
    options.key = getenv_text("NCCL_DIAG_KEY");
    unsetenv("NCCL_DIAG_KEY");
    options.dump_pipes = getenv_text("NCCL_DIAG_DUMP_PIPES");
    detach_from_task(options);
    start_debug_log("agent");
    Agent(std::move(options)).run();
    return 0;
} catch (const std::invalid_argument& error) {
    std::fprintf(stderr, "nccl-diag-agent: %s. It is started by srun --nccl-diag, not by hand.\n",
                 error.what());
    return 2;
} catch (const std::exception& error) {
    std::fprintf(stderr, "nccl-diag-agent: %s. This task goes on unwatched.\n", error.what());
    return 1;
}
