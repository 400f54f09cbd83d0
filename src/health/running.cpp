#include "health/running.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <system_error>

#include "util/clock.h"
#include "util/files.h"
#include "util/strings.h"

namespace nccl_diag::health {
namespace {

constexpr double ending_seconds = 5;
constexpr off_t max_output_length = off_t{16} << 20;

volatile std::sig_atomic_t interrupted = 0;

std::string end_of_file(const Descriptor& file) {
    struct stat facts {};
    fstat(file.get(), &facts);
    const off_t size = std::min(facts.st_size, max_output_length);
    std::string text(size, '\0');
    text.resize(std::max<ssize_t>(0, pread(file.get(), text.data(), size, facts.st_size - size)));
    return text;
}

[[noreturn]] void fail_with(int error, const std::string& what) {
    throw std::system_error(error, std::generic_category(), what);
}

}  // namespace

Running::Running(const std::vector<std::string>& argv, double seconds, const std::string& log,
                 const Descriptor& input)
    : output_(log.empty() ? memfd_create("stdout", MFD_CLOEXEC)
                          : open(log.c_str(), O_RDWR | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0600)),
      deadline_(monotonic_seconds() + seconds) {
    if (output_)
        errors_.reset(log.empty() ? memfd_create("stderr", MFD_CLOEXEC)
                                  : fcntl(output_.get(), F_DUPFD_CLOEXEC, 3));
    if (!errors_) fail_with(errno, "cannot keep the output of " + argv.front());
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    if (input)
        posix_spawn_file_actions_adddup2(&actions, input.get(), STDIN_FILENO);
    else
        posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, output_.get(), STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, errors_.get(), STDERR_FILENO);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    std::vector<char*> words(argv.size() + 1);
    for (std::size_t index = 0; index < argv.size(); ++index)
        words[index] = const_cast<char*>(argv[index].c_str());
    const int error = posix_spawnp(&pid_, words[0], &actions, &attributes, words.data(), environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) fail_with(error, "cannot run " + argv.front());
}

Running::~Running() {
    end();
    while (!finished())
        usleep(10'000);
}

void Running::end() {
    if (pid_ < 0 || ended_at_) return;
    ended_at_ = monotonic_seconds();
    kill(-pid_, SIGTERM);
}

bool Running::finished() {
    if (pid_ < 0) return true;
    const double now = monotonic_seconds();
    if (int raw = 0; status_ < 0 && waitpid(pid_, &raw, WNOHANG) == pid_)
        status_ = WIFEXITED(raw) ? WEXITSTATUS(raw) : 128 + WTERMSIG(raw);
    // A script that is ended leaves before its srun has cancelled the step.
    const bool gone = status_ >= 0 && (!ended_at_ || kill(-pid_, 0) != 0);
    const bool overdue = ended_at_ && now > *ended_at_ + ending_seconds;
    if (overdue && !gone) kill(-pid_, SIGKILL);
    if (gone || overdue) pid_ = -1;
    if (pid_ > 0 && !ended_at_ && now > deadline_) {
        timed_out_ = true;
        end();
    }
    return pid_ < 0;
}

std::string Running::output() const {
    return end_of_file(output_);
}

std::string Running::errors() const {
    return end_of_file(errors_);
}

void catch_interruptions() {
    for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) {
        // What nohup has turned off stays off.
        if (std::signal(number, [](int) { interrupted = 1; }) == SIG_IGN) std::signal(number, SIG_IGN);
    }
}

void pause_briefly() {
    usleep(20'000);
    if (interrupted != 0) throw std::runtime_error("interrupted");
}

std::string told_cause(const std::string& output) {
    std::string cause;
    for (const std::string_view line : pieces_of(output, "\r\n")) {
        const std::size_t open = line.rfind(" [");
        if (line.starts_with("nccl-diag: ") && line.ends_with(']') && open != std::string_view::npos)
            cause = line.substr(open + 2, line.size() - open - 3);
    }
    return cause;
}

std::string make_dated_folder(const std::string& parent) {
    for (std::size_t end = 0; end != std::string::npos;) {
        end = parent.find('/', end + 1);
        mkdir(parent.substr(0, end).c_str(), 0700);
    }
    for (std::time_t time = std::time(nullptr);; ++time) {
        std::array<char, 32> stamp{};
        std::tm parts{};
        std::strftime(stamp.data(), stamp.size(), "/%Y%m%dT%H%M%SZ", gmtime_r(&time, &parts));
        std::string folder = parent + stamp.data();
        if (mkdir(folder.c_str(), 0700) == 0) return folder;
        if (errno != EEXIST) fail_with(errno, "cannot make a folder in " + parent);
    }
}

std::string escaped_value(const std::string& path) {
    std::string text;
    for (const char letter : path) {
        if (letter == ',' || letter == '\\' || letter == ' ' || letter == '=') text += '\\';
        text += letter;
    }
    return text;
}

}  // namespace nccl_diag::health
