#include "cli/syslog_records.h"

#include <cmath>
#include <cstdlib>

#include "cli/command.h"
#include "logs/input/lines.h"
#include "slurm/hostlist.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

constexpr double max_gpu_hours = 1e9;

/// The record follows whatever prefix a syslog gives it, or stands in the journal's JSON.
std::optional<RunRecord> parse_syslog_record(std::string_view line) {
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

class RecordSink final : public LineSink {
  public:
    explicit RecordSink(std::vector<RunRecord>& records) : records_(records) {}

    void line(std::string_view text, std::uint64_t /*number*/, bool /*cut*/) override {
        if (auto record = parse_syslog_record(text)) records_.push_back(std::move(*record));
    }
    void too_long(std::uint64_t /*number*/) override {}
    void progress() override {}

  private:
    std::vector<RunRecord>& records_;
};

}  // namespace

bool read_syslog_records(const std::string& path, std::vector<RunRecord>& records) {
    const std::size_t before = records.size();
    try {
        RecordSink sink(records);
        split_lines(*open_input(path), sink);
    } catch (const UnreadableInput& error) {
        // A file without records is read again as a log, which tells of the problem.
        if (records.size() > before) complain(path + ": " + error.what());
    }
    return records.size() > before;
}

}  // namespace nccl_diag
