#include "launcher/spawn.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <system_error>

#include "util/command.h"

namespace nccl_diag {
namespace {

/// Shared with the new process, which runs in our memory until it executes or exits.
struct Execution {
    std::vector<char*> argv;
    std::vector<char*> environment;
    std::vector<int> descriptors;
    SpawnAs spawn_as;
    /// The intermediate process of an orphan has the upper half, and its child the lower.
    std::vector<char> stack = std::vector<char>(std::size_t{256} << 10);
    int error = 0;
    pid_t pid = -1;
};

bool renumber(std::vector<int>& descriptors) {
    const int end = first_passed_descriptor + static_cast<int>(descriptors.size());
    // All descriptors move out of the way first, since one may have the number that another is to get.
    for (int& fd : descriptors) {
        fd = fcntl(fd, F_DUPFD, end);
    }
    int number = first_passed_descriptor;
    for (const int fd : descriptors) {
        if (dup2(fd, number++) < 0) return false;
    }
    closefrom(end);
    return true;
}

bool open_null_as(int number) {
    close(number);
    return open("/dev/null", O_RDWR) == number;
}

bool detach() {
    sigset_t none;
    sigemptyset(&none);
    return open_null_as(STDOUT_FILENO) && setsid() >= 0 && sigprocmask(SIG_SETMASK, &none, nullptr) == 0;
}

int execute(void* argument) {
    auto& launch = *static_cast<Execution*>(argument);
    if (renumber(launch.descriptors) && open_null_as(STDIN_FILENO) &&
        (launch.spawn_as != SpawnAs::detached_child || detach())) {
        execve(launch.argv[0], launch.argv.data(), launch.environment.data());
    }
    launch.error = errno;
    _exit(127);
}

/// Does what posix_spawn does, which cannot make a sibling.
pid_t clone_and_wait(int (*function)(void*), char* stack_top, int flags, Execution& launch) {
    const pid_t pid = clone(function, stack_top, CLONE_VM | CLONE_VFORK | SIGCHLD | flags, &launch);
    if (pid < 0) launch.error = errno;
    return pid;
}

/// Runs in an intermediate process, whose exit makes the program an orphan.
int execute_in_child(void* argument) {
    auto& launch = *static_cast<Execution*>(argument);
    launch.pid = clone_and_wait(execute, launch.stack.data() + launch.stack.size() / 2, 0, launch);
    _exit(0);
}

}  // namespace

pid_t spawn_program(const std::vector<std::string>& argv, const Variables& environment,
                    const std::vector<int>& descriptors, SpawnAs spawn_as) {
    const std::vector<std::string> entries = entries_of(environment);
    Execution launch{exec_arguments(argv), exec_arguments(entries), descriptors, spawn_as};

    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const bool orphan = spawn_as == SpawnAs::orphan;
    const pid_t pid =
        clone_and_wait(orphan ? execute_in_child : execute, launch.stack.data() + launch.stack.size(),
                       spawn_as == SpawnAs::sibling ? CLONE_PARENT : 0, launch);
    const int error = launch.error;
    if (pid > 0 && (orphan || (error != 0 && spawn_as == SpawnAs::detached_child))) waitpid(pid, nullptr, 0);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);

    if (error == 0) return orphan ? launch.pid : pid;
    throw std::system_error(error, std::generic_category(), "cannot run " + argv.front());
}

std::pair<Descriptor, Descriptor> socket_pair() {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
        throw_system_error("socketpair");
    return {Descriptor(ends[0]), Descriptor(ends[1])};
}

std::string random_hex(std::size_t bytes) {
    std::vector<unsigned char> random(bytes);
    if (getentropy(random.data(), random.size()) != 0) throw_system_error("getentropy");
    return fmt::format("{:02x}", fmt::join(random, ""));
}

void throw_system_error(const std::string& what) {
    throw std::system_error(errno, std::generic_category(), what);
}

}  // namespace nccl_diag
