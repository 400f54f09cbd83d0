#include "health/trial_jobs.h"

#include <sys/stat.h>
#include <unistd.h>

#include <fmt/chrono.h>
#include <csignal>
#include <filesystem>

#include "evidence/verdict.h"
#include "launcher/variables.h"
#include "util/files.h"
#include "util/json.h"
#include "util/strings.h"

namespace nccl_diag::health {
namespace {

volatile std::sig_atomic_t interrupted = 0;

}  // namespace

void catch_interruptions() {
    for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) {
        // A signal that nohup has set to be ignored stays ignored.
        if (std::signal(number, [](int) { interrupted = 1; }) == SIG_IGN) std::signal(number, SIG_IGN);
    }
}

void pause_briefly() {
    usleep(20'000);
    if (interrupted != 0) throw std::runtime_error("interrupted");
}

void leave_enclosing_launch(bool local) {
    change_own_environment(undo_changes(variables_from(environ)));
    for (const auto& [name, value] : variables_from(environ)) {
        const bool of_launcher = starts_with_any(name, {"SLURM_", "OMPI_", "PMI"});
        if (name.starts_with("NCCL_DEBUG") || (local && of_launcher)) unsetenv(name.c_str());
    }
}

std::string reported_cause(const std::string& dir) {
    std::map<std::filesystem::file_time_type, std::string> causes;
    for (const std::string& step : folder_entries(dir)) {
        const auto path = std::filesystem::path(dir) / step / "report.json";
        auto report =
            nlohmann::json::parse(read_plain_file(path, std::size_t{256} << 20).value_or(""), nullptr, false);
        std::string cause;
        if (report.is_object() && report["verdict"].is_object())
            read_fields(report["verdict"]["cause"], cause);
        std::error_code error;
        if (!is_one_of(cause, {"", id_of(Cause::healthy), id_of(Cause::unknown)}))
            causes[std::filesystem::last_write_time(path, error)] = cause;
    }
    return causes.empty() ? "" : causes.rbegin()->second;
}

std::string make_dated_folder(const std::string& parent, unsigned mode) {
    for (std::size_t end = 0; end != std::string::npos;) {
        end = parent.find('/', end + 1);
        mkdir(parent.substr(0, end).c_str(), mode);
    }
    for (std::time_t time = std::time(nullptr);; ++time) {
        std::string folder = fmt::format("{}/{:%Y%m%dT%H%M%SZ}", parent, fmt::gmtime(time));
        if (mkdir(folder.c_str(), mode) == 0) return folder;
        if (errno != EEXIST)
            throw std::system_error(errno, std::generic_category(), "cannot make a folder in " + parent);
    }
}

std::string dir_setting(const std::string& path) {
    return "dir=" + backslash_escaped(path, ",\\ =");
}

}  // namespace nccl_diag::health
