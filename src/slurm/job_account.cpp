#include "slurm/job_account.h"

#include "slurm/client.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

std::optional<JobAccount> from_controller(const std::string& job) {
    const auto address = job_address(job);
    const std::string text = address ? run_slurm({"scontrol", "show", "job", *address}).output : "";
    if (!text.starts_with("JobId=")) return std::nullopt;
    const auto word = [&](std::string_view key) { return std::string(until(after(text, key), " \n")); };
    // A path has a line of its own, and may hold spaces.
    const auto path = [&](const std::string& key) { return first_line_of(after(text, "\n   " + key)); };
    JobAccount account{.source = "scontrol",
                       .id = word("JobId="),
                       .state = word("  JobState="),
                       .exit_code = word(" ExitCode="),
                       .end_time = word(" EndTime="),
                       .work_dir = path("WorkDir="),
                       .outputs = {path("StdOut="), path("StdErr=")}};
    if (account.state == "COMPLETING" && word(" Reason=") == "TimeLimit") account.state = "TIMEOUT";
    return account;
}

std::optional<JobAccount> from_accounting(const std::string& job) {
    const auto ask = [&](const std::string& fields, std::size_t columns, const std::string& option) {
        return table_rows(run_slurm({"sacct", "--allocations", "--parsable2", "--noheader", "--jobs=" + job,
                                     "--format=" + fields, option})
                              .output,
                          columns);
    };
    for (const auto& row : ask("JobID,JobIDRaw,State,ExitCode,End,WorkDir", 6, "--allusers")) {
        if (row[0] != job && row[1] != job) continue;
        // Accounting has the names of the output files only since Slurm 24.05.
        const auto outputs = ask("StdOut,StdErr", 2, "--expand-patterns");
        return JobAccount{.source = "sacct",
                          .id = row[1],
                          .state = std::string(until(row[2], " ")),
                          .exit_code = row[3],
                          .end_time = row[4],
                          .work_dir = row[5],
                          .outputs = outputs.size() == 1 ? outputs.front() : Strings()};
    }
    return std::nullopt;
}

}  // namespace

std::optional<JobAccount> job_account(const std::string& job) {
    std::optional<JobAccount> account = from_controller(job);
    return account ? account : from_accounting(job);
}

SlurmEnding slurm_ending(const std::string& step) {
    const auto address = job_address(std::string(until(step, ".")));
    const auto rows =
        table_rows(address ? job_field(*address, "State:|,Reason:|,PreemptTime").value_or("") : "", 3);
    if (rows.empty()) return SlurmEnding::unknown;
    const std::string &state = rows[0][0], &reason = rows[0][1], &preempted_at = rows[0][2];
    // A job is COMPLETING until its last process has gone, whatever its ending.
    if (state == "TIMEOUT" || reason == "TimeLimit") return SlurmEnding::time_limit;
    if (state == "PREEMPTED" || leading_int(preempted_at)) return SlurmEnding::preempted;
    return is_one_of(state, {"CANCELLED", "COMPLETING"}) ? SlurmEnding::cancelled : SlurmEnding::unknown;
}

}  // namespace nccl_diag
