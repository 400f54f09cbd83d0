#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>

#include "collector/collector.h"
#include "debug_log/debug_log.h"
#include "util/clock.h"
#include "util/counted_texts.h"
#include "util/files.h"
#include "util/named_arguments.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

/// The launcher sends each task's node on a line, and then an empty one.
std::vector<std::string> read_task_nodes(int fd) {
    const double deadline = monotonic_seconds() + 10;
    std::string lines = "\n";
    std::array<char, 16384> block;
    while (wait_until(fd, POLLIN, deadline)) {
        const ssize_t size = read(fd, block.data(), block.size());
        if (size <= 0) break;
        lines.append(block.data(), size);
        if (const std::size_t end = lines.find("\n\n"); end != std::string::npos)
            return split(lines.substr(0, end), "\n");
    }
    throw std::runtime_error("the launcher did not list the step's tasks");
}

CollectorOptions read_options(const std::vector<std::string>& arguments) {
    NamedArguments given(arguments);
    CollectorOptions options;
    options.listen_fd = given.number("--listen-fd", 0);
    options.control_fd = given.number("--control-fd", 0);
    options.step = given.text("--step");
    options.settings = parse_settings(given.text("--settings"));
    options.kill_wait = given.number("--kill-wait", 0);
    options.linger = given.number("--linger", 0, 0);
    options.linger_after_failure = given.number("--linger-after-failure", 0, 0);
    given.refuse_the_rest();
    options.key = getenv_text("NCCL_DIAG_KEY");
    if (options.key.empty()) throw std::invalid_argument("NCCL_DIAG_KEY is required");
    options.command = uncounted_texts(getenv_text("NCCL_DIAG_COMMAND"));
    unsetenv("NCCL_DIAG_KEY");
    unsetenv("NCCL_DIAG_COMMAND");
    // Slurm's commands and the user's hook must not keep the step's sockets open.
    for (const int fd : {options.listen_fd, options.control_fd}) {
        fcntl(fd, F_SETFD, FD_CLOEXEC);
    }
    options.task_nodes = read_task_nodes(options.control_fd);
    return options;
}

/// The collector survives every signal that is sent to its job, to go on watching or to write its report. It
/// uses a handler, since the programs that it runs would inherit SIG_IGN.
void survive_signals() {
    struct sigaction nothing {};
    nothing.sa_sigaction = [](int signal, siginfo_t* info, void*) {
        // A real fault would recur for ever if we returned from it, so it gets its default action.
        const bool is_fault = signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE;
        if (is_fault && info->si_code > 0) std::signal(signal, SIG_DFL);
    };
    nothing.sa_flags = SA_RESTART | SA_SIGINFO;
    for (int signal = 1; signal <= SIGRTMAX; ++signal) {
        struct sigaction present {};
        const bool has_handler = sigaction(signal, nullptr, &present) == 0 && present.sa_handler != SIG_DFL &&
                                 present.sa_handler != SIG_IGN;
        if (!has_handler && signal != SIGCONT) sigaction(signal, &nothing, nullptr);
    }
    std::signal(SIGTTOU, SIG_IGN);
    std::signal(SIGCHLD, SIG_DFL);
}

/// Exits without destructors, since a file system may block a worker thread for ever.
[[noreturn]] void leave(int status) {
    release_stderr();
    std::_Exit(status);
}

}  // namespace
}  // namespace nccl_diag

int main(int argc, char** argv) {
    using namespace nccl_diag;
    int status = 1;
    try {
        survive_signals();
        raise_open_file_limit();  // Each task takes a connection.
        CollectorOptions options = read_options({argv + 1, argv + argc});
        start_debug_log("collector");
        Collector collector(std::move(options));
        collector.run();
        leave(0);
    } catch (const std::invalid_argument& error) {
        print_directly(std::string(error.what()) +
                       ". The collector is started by srun --nccl-diag, not by hand");
        status = 2;
    } catch (const std::exception& error) {
        print_directly(std::string("the step goes on unwatched: ") + error.what());
    }
    leave(status);
}
