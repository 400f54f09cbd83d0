#include "util/command.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <optional>

#include "util/clock.h"
#include "util/descriptor.h"
#include "util/files.h"

namespace nccl_diag {
namespace {

/// Files in memory, unlike pipes, never make either side wait for the other.
struct Streams {
    Descriptor input{memfd_create("stdin", MFD_CLOEXEC)};
    Descriptor output{memfd_create("stdout", MFD_CLOEXEC)};
    Descriptor errors{memfd_create("stderr", MFD_CLOEXEC)};
};

std::string content_of(const Descriptor& file) {
    std::string content(std::clamp<off_t>(lseek(file.get(), 0, SEEK_END), 0, off_t{16} << 20), '\0');
    content.resize(std::max<ssize_t>(0, pread(file.get(), content.data(), content.size(), 0)));
    return content;
}

int spawn(pid_t& child, const std::vector<std::string>& argv, const Streams& streams) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, streams.input.get(), STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, streams.output.get(), STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, streams.errors.get(), STDERR_FILENO);

    sigset_t none;
    sigset_t all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);

    std::vector<char*> words;
    words.reserve(argv.size() + 1);
    for (const auto& word : argv) {
        words.push_back(const_cast<char*>(word.c_str()));
    }
    words.push_back(nullptr);
    const int error = posix_spawnp(&child, words[0], &actions, &attributes, words.data(), environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

std::optional<int> reap(pid_t child, double seconds, const std::stop_token& stop = {}) {
    const double deadline = monotonic_seconds() + seconds;
    do {
        int status = 0;
        if (waitpid(child, &status, WNOHANG) == child) return status;
        usleep(2000);
    } while (monotonic_seconds() < deadline && !stop.stop_requested());
    return std::nullopt;
}

}  // namespace

CommandResult run_command(const std::vector<std::string>& argv, double seconds, const std::string& input,
                          const std::stop_token& stop) {
    const Streams streams;
    write_all(streams.input.get(), input);
    lseek(streams.input.get(), 0, SEEK_SET);

    pid_t child = 0;
    if (const int error = spawn(child, argv, streams)) {
        return {.errors = "cannot run " + argv.front() + ": " + std::strerror(error)};
    }
    const auto status = reap(child, seconds, stop);
    if (!status) {
        kill(-child, SIGKILL);
        reap(child, 0.5);
        return {.output = content_of(streams.output), .errors = argv.front() + " did not finish in time"};
    }
    return {.status = WIFEXITED(*status) ? WEXITSTATUS(*status) : -1,
            .output = content_of(streams.output),
            .errors = content_of(streams.errors)};
}

}  // namespace nccl_diag
