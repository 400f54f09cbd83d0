#include "collector/launch_record.h"

#include <fmt/core.h>
#include <pwd.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <ctime>
#include <mutex>

#include "collector/worker.h"
#include "evidence/secrets.h"
#include "posix/command.h"

namespace nccl_diag {
namespace {

constexpr Seconds git_limit = 10;
constexpr Seconds stop_limit = 0.1;

std::string own_user() {
    passwd entry{};
    passwd* found = nullptr;
    std::array<char, 16384> buffer{};
    getpwuid_r(getuid(), &entry, buffer.data(), buffer.size(), &found);
    return found != nullptr ? found->pw_name : "";
}

std::string working_folder() {
    std::array<char, PATH_MAX> folder{};
    return getcwd(folder.data(), folder.size()) != nullptr ? folder.data() : "";
}

/// Takes no lock in the user's repository, and starts no file monitor there.
CommandResult ask_git(std::initializer_list<std::string> question, const std::stop_token& stop) {
    std::vector<std::string> argv{"git", "--no-optional-locks", "-c", "core.fsmonitor=false"};
    argv.insert(argv.end(), question);
    return run_command(argv, git_limit, {}, stop);
}

/// FNV-1a, which unlike std::hash is the same in every build.
std::string digest_of(std::string_view text) {
    std::uint64_t hash = 0xcbf29ce484222325;
    for (const char letter : text) {
        hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001b3;
    }
    return text.empty() ? "" : fmt::format("{:016x}", hash);
}

}  // namespace

struct LaunchRecord::Shared {
    std::mutex mutex;
    Launch launch;

    template <class Field, class Value>
    void set(Field Launch::*field, Value value) {
        const std::lock_guard lock(mutex);
        launch.*field = std::move(value);
    }
};

LaunchRecord::LaunchRecord(const std::vector<std::string>& command) : shared_(std::make_shared<Shared>()) {
    shared_->launch = {.time = std::time(nullptr), .command = without_secrets(command)};
    done_ = Worker().post([shared = shared_, stop = stop_.get_token()] {
        shared->set(&Launch::folder, working_folder());
        if (const CommandResult head = ask_git({"rev-parse", "--verify", "-q", "HEAD"}, stop);
            head.succeeded()) {
            shared->set(&Launch::commit, head.output.substr(0, head.output.find('\n')));
            const CommandResult edits =
                ask_git({"diff-index", "--patch", "--no-ext-diff", "--no-textconv", "HEAD", "--"}, stop);
            if (edits.succeeded()) shared->set(&Launch::edits, digest_of(edits.output));
        }
        if (!stop.stop_requested()) shared->set(&Launch::user, own_user());
    });
}

void LaunchRecord::stop() {
    stop_.request_stop();
    is_done_within(done_, stop_limit);
}

Launch LaunchRecord::known(Seconds patience) const {
    is_done_within(done_, patience);
    const std::lock_guard lock(shared_->mutex);
    return shared_->launch;
}

}  // namespace nccl_diag
