#pragma once

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "util/clock.h"
#include "util/descriptor.h"

/// Asks again and again, for at most `seconds`.
inline bool eventually(const std::function<bool()>& condition, double seconds = 20) {
    for (const double deadline = nccl_diag::monotonic_seconds() + seconds; !condition(); usleep(5000)) {
        if (nccl_diag::monotonic_seconds() > deadline) return false;
    }
    return true;
}

/// A real program in a process group of its own, which ends with the test. Its stdout is kept.
class Started {
  public:
    /// `prepare` runs in the child, before the exec.
    explicit Started(std::vector<std::string> command, const std::function<void()>& prepare = {}) {
        std::array<int, 2> ends{};
        if (pipe2(ends.data(), O_CLOEXEC) != 0) return;
        pipe_.reset(ends[0]);
        const nccl_diag::Descriptor write_end(ends[1]);
        fcntl(pipe_.get(), F_SETFL, O_NONBLOCK);
        pid_ = fork();
        if (pid_ != 0) return;
        setpgid(0, 0);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(write_end.get(), STDOUT_FILENO);
        if (prepare) prepare();
        std::vector<char*> words;
        words.reserve(command.size() + 1);
        for (std::string& word : command) {
            words.push_back(word.data());
        }
        words.push_back(nullptr);
        execvp(words[0], words.data());
        _exit(127);
    }
    Started(const Started&) = delete;
    Started& operator=(const Started&) = delete;
    ~Started() {
        if (pid_ <= 0) return;
        kill(-pid_, SIGKILL);
        if (status_) return;
        kill(pid_, SIGKILL);
        waitpid(pid_, nullptr, 0);
    }

    int pid() const { return pid_; }

    const std::string& output() {
        std::array<char, 4096> block{};
        for (ssize_t size = 0; (size = read(pipe_.get(), block.data(), block.size())) > 0;) {
            output_.append(block.data(), size);
        }
        return output_;
    }

    bool says(const std::string& text) {
        return eventually([&] { return output().find(text) != std::string::npos; });
    }

    /// Its wait status, if it has ended.
    std::optional<int> reap() {
        if (int status = 0; !status_ && waitpid(pid_, &status, WNOHANG) == pid_) status_ = status;
        return status_;
    }

  private:
    int pid_ = -1;
    nccl_diag::Descriptor pipe_;
    std::string output_;
    std::optional<int> status_;
};
