#include "launcher/spawn.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <system_error>

namespace nccl_diag {
namespace {

/// Shared with the new process, which runs in our memory until it executes or exits.
struct Execution {
    std::vector<char*> argv;
    std::vector<char*> environment;
    std::vector<int> descriptors;
    Kinship kinship;
    int error = 0;
};

bool renumber(std::vector<int>& descriptors) {
    const int end = first_passed_descriptor + static_cast<int>(descriptors.size());
    // All move out of the way first: one may have the number that another is to get.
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
        (launch.kinship == Kinship::sibling || detach())) {
        execve(launch.argv[0], launch.argv.data(), launch.environment.data());
    }
    launch.error = errno;
    _exit(127);
}

}  // namespace

std::vector<char*> pointers_to(const std::vector<std::string>& words) {
    std::vector<char*> pointers;
    pointers.reserve(words.size() + 1);
    for (const auto& word : words) {
        pointers.push_back(const_cast<char*>(word.c_str()));
    }
    pointers.push_back(nullptr);
    return pointers;
}

pid_t spawn_program(const std::vector<std::string>& argv, const Variables& environment,
                    const std::vector<int>& descriptors, Kinship kinship) {
    const std::vector<std::string> entries = entries_of(environment);
    Execution launch{pointers_to(argv), pointers_to(entries), descriptors, kinship};
    std::vector<char> stack(std::size_t{128} << 10);

    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    // What posix_spawn does, but that cannot make a sibling.
    const int flags = CLONE_VM | CLONE_VFORK | SIGCHLD | (kinship == Kinship::sibling ? CLONE_PARENT : 0);
    const pid_t pid = clone(execute, stack.data() + stack.size(), flags, &launch);
    const int error = pid < 0 ? errno : launch.error;
    pthread_sigmask(SIG_SETMASK, &before, nullptr);

    if (error == 0) return pid;
    if (pid > 0 && kinship == Kinship::detached_child) waitpid(pid, nullptr, 0);
    throw std::system_error(error, std::generic_category(), "cannot run " + argv.front());
}

std::string random_hex(std::size_t bytes) {
    std::vector<unsigned char> random(bytes);
    if (getentropy(random.data(), random.size()) != 0) throw_system_error("getentropy");
    std::string digits;
    for (const unsigned byte : random) {
        digits += fmt::format("{:02x}", byte);
    }
    return digits;
}

void throw_system_error(const std::string& what) {
    throw std::system_error(errno, std::generic_category(), what);
}

}  // namespace nccl_diag
