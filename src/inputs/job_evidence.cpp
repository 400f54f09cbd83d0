#include "inputs/job_evidence.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <numeric>
#include <set>
#include <utility>

#include "diagnose/job_view.h"
#include "inputs/progress.h"
#include "logs/input/byte_source.h"
#include "logs/reader.h"
#include "store/saved.h"
#include "util/complain.h"
#include "util/growing_heap.h"
#include "util/transform.h"

namespace nccl_diag {
namespace {

constexpr int max_input_folder_depth = 5;
constexpr std::size_t max_saved_step_size = std::size_t{2} << 30;
constexpr std::size_t max_folder_entries = 500'000;
constexpr std::uint64_t min_large_input = 8 << 20;

struct InputFile {
    std::string path;
    bool found = false;  ///< In a folder, rather than named.
    std::uint64_t size = 0;
};

/// The saved step and the other files that the paths lead to.
class InputList {
  public:
    void add(const std::string& path) {
        std::error_code error;
        if (path == "-" || !std::filesystem::exists(path, error)) return add_file(path, false);
        const bool folder = std::filesystem::is_directory(path, error);
        if (add_step(path,
                     folder ? std::filesystem::path(path) : std::filesystem::absolute(path).parent_path()))
            return;
        folder ? add_folder(path, 0) : add_file(path, false);
    }

    std::optional<Evidence> step;
    std::vector<InputFile> files;

  private:
    /// False if it has been seen under another name.
    bool is_new(const std::filesystem::path& path) {
        std::error_code error;
        const auto real = std::filesystem::canonical(path, error);
        return seen_.insert(error ? path : real).second;
    }

    void add_file(const std::string& path, bool found) {
        std::error_code error;
        const std::uint64_t size = std::filesystem::file_size(path, error);
        if (is_new(path)) files.push_back({path, found, error ? 0 : size});
    }

    std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder) {
        std::error_code error;
        std::vector<std::filesystem::path> entries;
        for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
            if (++entries_seen_ > max_folder_entries)
                throw Refusal(fmt::format("{}: more than {} files, the limit; name the job's own",
                                          folder.string(), max_folder_entries));
            if (!entry.path().filename().string().starts_with('.')) entries.push_back(entry.path());
        }
        if (error) complain(fmt::format("{}: skipped: {}", folder.string(), error.message()));
        std::ranges::sort(entries);
        return entries;
    }

    /// A step's folder also holds what its agents kept of the flight recorder and of RAS.
    bool add_step(const std::string& path, const std::filesystem::path& folder) {
        std::optional<Evidence> saved = read_saved_step(
            path, [](const std::string& file) { return open_input(file)->read_all(max_saved_step_size); });
        if (!saved) return false;
        if (!is_new(folder)) return true;
        if (!step) {
            step = std::move(saved);
            step_path_ = path;
        } else if (!join_hosts(*step, std::move(*saved))) {
            throw Refusal(fmt::format("steps {} and {} are two runs: name one, or use --summary or diff",
                                      step_path_, path));
        }
        for (const auto& entry : entries_of(folder)) {
            const std::string name = entry.filename();
            if (name.starts_with("flight-recorder_") || name.starts_with("ras-")) add_file(entry, true);
        }
        return true;
    }

    void add_folder(const std::filesystem::path& folder, int depth) {
        if (!is_new(folder)) return;
        for (const auto& entry : entries_of(folder)) {
            std::error_code error;
            if (std::filesystem::is_regular_file(entry, error)) {
                add_file(entry, true);
            } else if (std::filesystem::is_directory(entry, error) && depth < max_input_folder_depth) {
                const bool is_step = std::filesystem::exists(entry / evidence_file_name, error) ||
                                     std::filesystem::exists(entry / packed_evidence_file_name, error);
                if (!is_step || !add_step(entry, entry)) add_folder(entry, depth + 1);
            }
        }
    }

    std::string step_path_;
    std::set<std::string> seen_;
    std::size_t entries_seen_ = 0;
};

/// The step knows its ranks' nodes better than any log.
void add_to_step(LogEvidence log_evidence, Evidence& step) {
    const JobView job(step);
    std::map<int, RankId> origins;
    for (const ProcRef id : job.ranks()) {
        if (const auto rank = job.at(id).rank) origins[*rank] = job.id_of(id);
    }
    const auto place = [&](RankId& origin) {
        origin.process.reset();
        if (origin.rank && origins.contains(*origin.rank)) origin = origins[*origin.rank];
    };
    for (FaultEvent& event : log_evidence.events) {
        place(event.origin);
    }
    for (CollectiveProgress& progress : log_evidence.progress_reports) {
        place(progress.origin);
    }
    log_evidence.key_lines.clear();
    log_evidence.world_size = static_cast<int>(origins.size());
    log_evidence.watched = true;
    step.log_evidence = std::move(log_evidence);
}

}  // namespace

Evidence read_inputs(const std::vector<std::string>& paths, const std::optional<JobAccount>& account) {
    InputList inputs;
    for (const std::string& path : paths) {
        inputs.add(path);
    }
    const auto sizes = transformed(inputs.files, &InputFile::size);
    const std::uint64_t total_size = std::reduce(sizes.begin(), sizes.end());
    std::optional<GrowingHeap> heap;
    if (total_size > min_large_input) heap.emplace();
    Progress progress(total_size);
    std::uint64_t done = 0;
    const bool alone = inputs.files.size() == 1 && !inputs.step && !account;
    std::vector<std::string> problems;
    LogReader reader({.problem = [&](const std::string& line) { problems.push_back(line); },
                      .progress = [&](std::uint64_t bytes) { progress.show(done + bytes); }});
    const auto report_problems = [&] {
        if (!problems.empty()) progress.clear();
        std::ranges::for_each(std::exchange(problems, {}), complain);
    };
    bool any_read = false;
    for (const InputFile& file : inputs.files) {
        const bool read = reader.read(file.path, file.found);
        if (!read && alone && !problems.empty()) throw Refusal(problems.back());
        any_read = any_read || read;
        report_problems();
        progress.show(done += file.size);
    }
    if (account) {
        reader.read_line(account->source, fmt::format("JobState={} ExitCode={} EndTime={}", account->state,
                                                      account->exit_code, account->end_time));
        any_read = true;
    }
    if (!any_read && inputs.step) return std::move(*inputs.step);
    if (!any_read) throw Refusal("found no saved step, log or dump to read");

    Evidence logged = reader.finish();
    report_problems();
    if (account && logged.step.empty()) logged.step = account->id;
    logged.log_evidence->still_runs =
        account && is_one_of(account->state, {"RUNNING", "SUSPENDED", "CONFIGURING"});
    if (!inputs.step) return logged;
    add_to_step(std::move(*logged.log_evidence), *inputs.step);
    return std::move(*inputs.step);
}

}  // namespace nccl_diag
