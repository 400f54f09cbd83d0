
#include <algorithm>
#include <filesystem>
#include <set>

#include "evidence/clocks.h"
#include "store/saved.h"
#include "util/complain.h"

namespace nccl_diag {
namespace {

Evidence read_evidence_file(const std::string& path, const ReadFile& read) try {
    return from_saved(read(path));
} catch (const std::runtime_error& error) {
    throw Refusal(path + ": " + error.what());
}

bool is_agents_file(const std::filesystem::path& path) {
    return path.filename().string().starts_with("task-") && path.extension() == ".json";
}

/// Adds what an agent saved by itself. Nodes share no clock, but agents save at the same age of a stall or at
/// the step's end, so their moments of saving are taken to be the same.
void add_own_evidence(Evidence own, Evidence& step) {
    for (Task& task : own.tasks) {
        if (task.id < 0 || task.id >= max_tasks) continue;
        shift_moments(task, step.now - own.now);
        while (std::ssize(step.tasks) <= task.id) {
            step.tasks.push_back({.id = static_cast<int>(step.tasks.size())});
        }
        Task& known = step.tasks[task.id];
        if (known.contact != Contact::live && known.contact != Contact::finished) known = std::move(task);
    }
}

}  // namespace

bool join_hosts(Evidence& step, Evidence other) {
    // The collector runs beside the first task, and only its evidence has the step's settings and verdicts.
    const auto first_seen = [](const Evidence& evidence) {
        return std::ranges::find_if(evidence.tasks,
                                    [](const Task& task) { return !task.processes.empty(); }) -
               evidence.tasks.begin();
    };
    if (first_seen(other) < first_seen(step)) std::swap(step, other);
    std::set<std::uint64_t> communicators;
    for (const Task& task : step.tasks) {
        for (const Process& process : task.processes) {
            for (const Communicator& comm : process.communicators)
                communicators.insert(comm.id);
        }
    }
    std::erase_if(other.tasks, [](const Task& task) { return task.processes.empty(); });
    bool shares_one = false;
    for (const Task& task : other.tasks) {
        if (task.id < std::ssize(step.tasks) && task.id >= 0 && !step.tasks[task.id].processes.empty())
            return false;
        for (const Process& process : task.processes) {
            for (const Communicator& comm : process.communicators)
                shares_one |= comm.id != 0 && communicators.contains(comm.id);
        }
    }
    if (shares_one) add_own_evidence(std::move(other), step);
    return shares_one;
}

std::optional<Evidence> read_saved_step(const std::string& path, const ReadFile& read) {
    namespace fs = std::filesystem;
    std::error_code error;
    fs::path folder = path;
    const fs::file_status status = fs::status(folder, error);
    if (error) throw Refusal(path + ": " + error.message());
    if (!fs::is_directory(status)) {
        const std::string name = folder.filename();
        const bool ours = is_evidence_file(name) || name == "report.json" || name == "report.txt" ||
                          name == "report.html" || is_agents_file(folder);
        if (!ours) return std::nullopt;
        folder = fs::absolute(folder).parent_path();
    }

    std::optional<Evidence> step;
    std::vector<std::string> agents_files;
    for (const auto& entry : fs::directory_iterator(folder, error)) {
        if (!entry.is_regular_file()) continue;
        if (is_evidence_file(entry.path().filename().string())) step = read_evidence_file(entry.path(), read);
        if (is_agents_file(entry.path())) agents_files.push_back(entry.path());
    }
    if (error) throw Refusal(folder.string() + ": " + error.message());
    std::ranges::sort(agents_files);
    const bool collected = step.has_value();
    for (const std::string& file : agents_files) {
        Evidence own = read_evidence_file(file, read);
        if (!step) step = Evidence{.step = own.step, .now = own.now, .over = true};
        if (!collected) step->over = step->over && own.over;
        add_own_evidence(std::move(own), *step);
    }
    return step;
}

}  // namespace nccl_diag
