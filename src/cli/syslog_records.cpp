#include "cli/syslog_records.h"

#include <cmath>
#include <cstdlib>
#include <fstream>

#include "logs/scan.h"
#include "slurm/hostlist.h"

namespace nccl_diag {
namespace {

constexpr double most_gpu_hours = 1e9;

/// The record follows whatever prefix a syslog gives it, or stands in the journal's JSON.
std::optional<RunRecord> parse_syslog_record(std::string_view line) {
    const auto value = [&](std::string_view name) { return scan::until(scan::after(line, name), " \t\""); };
    const std::string hours(value(" gpu_hours="));
    if (hours.empty() || !scan::has(line, " hosts=")) return std::nullopt;
    // `journalctl -o cat` leaves out the program's name.
    if (!scan::has(line, "nccl-diag") && !line.starts_with("step=")) return std::nullopt;
    const std::string_view step = value("step=");
    const std::string_view cause = value(" cause=");
    char* end = nullptr;
    const double gpu_hours = std::strtod(hours.c_str(), &end);
    if (step.empty() || cause.empty() || end == hours.c_str() ||
        !(gpu_hours >= 0 && gpu_hours < most_gpu_hours))
        return std::nullopt;
    return RunRecord{
        .source = RunRecord::Source::syslog,
        .step = std::string(step),
        .findings = {{std::string(cause.substr(0, 40)), expand_hostlist(value(" hosts=")), gpu_hours}}};
}

}  // namespace

bool read_syslog_records(const std::string& path, std::vector<RunRecord>& records) {
    const std::size_t before = records.size();
    std::ifstream file(path == "-" ? "/dev/stdin" : path);
    for (std::string line; std::getline(file, line);) {
        if (auto record = parse_syslog_record(line)) records.push_back(std::move(*record));
    }
    return records.size() > before;
}

}  // namespace nccl_diag
