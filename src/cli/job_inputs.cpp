#include "cli/job_inputs.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "store/saved.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

using Path = std::filesystem::path;

constexpr int max_folder_depth = 8;

std::string unpacked_name(const Path& path) {
    const bool packed = path.extension() == ".gz" || path.extension() == ".zst";
    return packed ? path.stem() : path.filename();
}

bool is_step_file(const Path& path) {
    const std::string name = path.filename();
    return is_evidence_file(name) || (name.starts_with("task-") && name.ends_with(".json"));
}

/// What a folder of jobs holds besides their output: scripts, checkpoints, data.
bool may_be_output(const Path& path) {
    const std::string name = unpacked_name(path);
    const std::string type = Path(name).extension();
    // PBS and Grid Engine write "train.o4211", and logrotate "syslog.1".
    const bool numbered = type.size() > 1 && is_digit(type.back()) && type != ".h5" && type != ".mp4";
    return type.empty() || numbered ||
           std::set<std::string>{".out", ".err", ".log", ".txt", ".stdout", ".stderr", ".xml"}.contains(type);
}

/// One rank's or node's share of a job, by its name.
bool is_part_of_a_job(const Path& path) {
    const std::string name = unpacked_name(path);
    if (name.starts_with("slurm-")) return false;
    const auto begins = [&](auto... starts) { return (name.starts_with(starts) || ...); };
    const auto numbered = [&](std::string_view word) {
        const auto rest = after(name, word);
        return begins(word) && leading_int(rest.substr(std::min(rest.find_first_not_of("-_."), rest.size())));
    };
    return has_any(name, {"-stack", "flight-recorder", "trace_rank", "dmesg"}) || name.ends_with(".xml") ||
           begins("nccl.", "nccl_debug", "nccl-debug", "ras-", "ras.", "kern.") || numbered("rank") ||
           numbered("node") || numbered("worker") || numbered("task");
}

/// "slurm-4211.out" and "slurm-4211.err.gz" are one job's.
std::string job_name(const Path& path) {
    const Path name = unpacked_name(path);
    const std::string type = name.extension();
    const bool stream = type == ".out" || type == ".err" || type == ".stdout" || type == ".stderr";
    const std::string stem = stream ? name.stem() : name;
    const bool bare_stream = std::set<std::string>{"stdout", "stderr", "out", "err"}.contains(name.stem());
    return path.parent_path() / (bare_stream ? "" : stem);
}

void group_files(const std::vector<Path>& files, std::vector<JobInputs>& jobs) {
    std::map<std::string, JobInputs> named;
    std::map<Path, JobInputs> parts;
    for (const Path& file : files) {
        (is_part_of_a_job(file) ? parts[file.parent_path()] : named[job_name(file)]).paths.push_back(file);
    }
    std::multimap<Path, JobInputs*> in_folder;
    for (auto& [name, job] : named) {
        in_folder.emplace(Path(job.paths.front()).parent_path(), &job);
    }
    for (auto& [folder, loose] : parts) {
        // Among several jobs, nothing says whose they are.
        if (in_folder.count(folder) == 0) jobs.push_back(loose);
        if (in_folder.count(folder) == 1)
            std::ranges::copy(loose.paths, std::back_inserter(in_folder.find(folder)->second->paths));
    }
    for (auto& [name, job] : named) {
        jobs.push_back(std::move(job));
    }
}

struct JobSearch {
    const LeaveOut& leave_out;
    std::set<Path> visited;
    std::vector<Path> files;
    std::vector<JobInputs> jobs;

    void visit(const Path& path, int depth) {
        std::error_code error;
        const bool folder = std::filesystem::is_directory(path, error);
        if (error) return leave_out(path, path.string() + ": " + error.message());
        const Path real = std::filesystem::canonical(path, error);
        if (!visited.insert(error ? path : real).second) return;
        if (folder) return visit_folder(path, depth);
        if (is_step_file(path) || path.filename() == "report.json") return jobs.push_back({{path}, true});
        if (depth == 0 || (std::filesystem::is_regular_file(path, error) && may_be_output(path)))
            files.push_back(path);
    }

    void visit_folder(const Path& folder, int depth) {
        std::error_code error;
        std::set<Path> entries;
        for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
            if (!entry.path().filename().string().starts_with('.')) entries.insert(entry.path());
        }
        if (error) return leave_out(folder, folder.string() + ": " + error.message());
        if (std::ranges::any_of(entries, is_step_file)) return jobs.push_back({{folder}, true});
        if (depth == max_folder_depth) return;
        for (const Path& entry : entries) {
            if (entry.filename() != "report.json") visit(entry, depth + 1);
        }
    }
};

}  // namespace

std::vector<JobInputs> find_jobs(const std::vector<std::string>& paths, const LeaveOut& leave_out) {
    JobSearch search{leave_out};
    for (const std::string& path : paths) {
        if (path == "-") {
            search.jobs.push_back({{path}});
        } else {
            search.visit(path, 0);
        }
    }
    group_files(search.files, search.jobs);
    return std::move(search.jobs);
}

}  // namespace nccl_diag
