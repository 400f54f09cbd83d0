#include "compare/syslog_records.h"

#include <cstdlib>

#include "slurm/hostlist.h"
#include "util/strings.h"

namespace nccl_diag {

std::optional<RunRecord> parse_syslog_record(std::string_view line) {
    constexpr double max_gpu_hours = 1e9;
    const auto value = [&](std::string_view name) { return until(after(line, name), " \t\""); };
    const std::string hours(value(" gpu_hours="));
    if (hours.empty() || !has(line, " hosts=")) return std::nullopt;
    // `journalctl -o cat` leaves out the program's name.
    if (!has(line, "nccl-diag") && !line.starts_with("step=")) return std::nullopt;
    const std::string_view step = value("step=");
    const std::string_view cause = value(" cause=");
    char* end = nullptr;
    const double gpu_hours = std::strtod(hours.c_str(), &end);
    if (step.empty() || cause.empty() || end == hours.c_str() ||
        !(gpu_hours >= 0 && gpu_hours < max_gpu_hours))
        return std::nullopt;
    return RunRecord{
        .source = RunRecord::Source::syslog,
        .step = std::string(step),
        .findings = {{std::string(cause.substr(0, 40)), expand_hostlist(value(" hosts=")), gpu_hours}},
        .restarts = static_cast<int>(leading_int(value(" restarts=")).value_or(0))};
}

}  // namespace nccl_diag
