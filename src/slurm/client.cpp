#include "slurm/client.h"

#include <unistd.h>

#include <string_view>

namespace nccl_diag {
namespace {

constexpr double command_seconds = 20;

bool changes_a_command(std::string_view variable) {
    return variable.starts_with("SQUEUE_") || variable.starts_with("SINFO_") ||
           variable.starts_with("SCANCEL_") || variable.starts_with("SCONTROL_");
}

std::vector<std::string> cut_at(const std::string& text, char separator) {
    std::vector<std::string> parts;
    for (std::size_t start = 0; start <= text.size(); start += parts.back().size() + 1) {
        parts.push_back(text.substr(start, text.find(separator, start) - start));
    }
    return parts;
}

CommandResult list_job(const std::string& job, const std::string& format) {
    return run_slurm({"squeue", "--noheader", "--states=all", "--jobs=" + job, "--Format=" + format});
}

}  // namespace

CommandResult run_slurm(const std::vector<std::string>& argv, const std::string& input) {
    std::vector<std::string> words{"env", "--block-signal=TERM"};
    for (char** entry = environ; *entry != nullptr; ++entry) {
        const std::string variable = *entry;
        if (changes_a_command(variable)) words.push_back("--unset=" + variable.substr(0, variable.find('=')));
    }
    words.insert(words.end(), argv.begin(), argv.end());
    return run_command(words, command_seconds, input);
}

std::string slurm_failure(const std::string& command, const CommandResult& result) {
    if (result.succeeded()) return {};
    return command + " failed: " + result.errors.substr(0, result.errors.find('\n'));
}

std::vector<std::vector<std::string>> table_rows(const std::string& output, std::size_t columns) {
    std::vector<std::vector<std::string>> rows;
    for (const auto& line : cut_at(output, '\n')) {
        if (auto fields = cut_at(line, '|'); fields.size() == columns) rows.push_back(std::move(fields));
    }
    return rows;
}

std::optional<std::string> job_address(const std::string& job) {
    if (job.empty() || job.find_first_not_of("0123456789_") != std::string::npos) return std::nullopt;
    for (const auto& row : table_rows(list_job(job, "JobID:|,JobArrayID:").output, 2)) {
        if (row[0] == job || row[1] == job) return row[1].find('_') == std::string::npos ? job : row[1];
    }
    return std::nullopt;
}

std::optional<std::string> job_field(const std::string& address, const std::string& field) {
    // The leader of a heterogeneous job is listed first, and then its other components.
    const std::string end = "<end-of-field>";
    const std::string output = list_job(address, field + ":" + end).output;
    if (output.find(end + "\n") == std::string::npos) return std::nullopt;
    const std::string value = output.substr(0, output.find(end + "\n"));
    return value == "(null)" ? "" : value;
}

std::string unlisted_job(const std::string& job) {
    return "squeue does not list job " + job;
}

}  // namespace nccl_diag
