#include "cli/summary.h"

#include "cli/command.h"
#include "cli/inputs.h"
#include "cli/job_inputs.h"
#include "cli/syslog_records.h"
#include "diagnose/diagnose.h"
#include "report/pseudonyms.h"
#include "report/summary_report.h"

namespace nccl_diag {
namespace {

bool says_nothing(const Evidence& evidence) {
    return evidence.tasks.empty() &&
           (!evidence.log_evidence ||
            (evidence.log_evidence->clues.empty() && evidence.log_evidence->progress_reports.empty()));
}

void read_job(const JobInputs& job, std::vector<RunRecord>& records) {
    std::vector<std::string> logs;
    for (const std::string& path : job.paths) {
        const bool is_syslog = !job.saved && read_syslog_records(path, records);
        // Standard input cannot be read a second time.
        if (!is_syslog && path == "-") throw Refusal("standard input holds no syslog record of nccl-diag's");
        if (!is_syslog) logs.push_back(path);
    }
    if (logs.empty()) return;
    const Evidence evidence = read_inputs(logs);
    if (!says_nothing(evidence)) records.push_back(record_of(evidence, diagnose(evidence)));
}

void redact_tally(RunSummary& tally) {
    Pseudonyms names;
    for (NodeSummary& node : tally.nodes) {
        names.add_host(node.host);
        node.host = names.redacted(node.host);
    }
    for (std::string& host : tally.exclude) {
        host = names.redacted(host);
    }
    for (std::string& path : tally.unreadable) {
        path = names.path(path);
    }
}

}  // namespace

int run_summary(const std::vector<std::string>& paths, bool json, bool redact) {
    std::vector<RunRecord> records;
    std::vector<std::string> unreadable;
    const auto leave_out = [&](const std::string& path, const std::string& why) {
        complain(why);
        unreadable.push_back(path);
    };
    for (const JobInputs& job : find_jobs(paths, leave_out)) {
        try {
            read_job(job, records);
        } catch (const Refusal& refusal) {
            leave_out(job.paths.front(), refusal.what());
        }
    }
    if (records.empty()) throw Refusal("found no saved step, job log or syslog record to count");
    RunSummary tally = summarise_runs(std::move(records));
    tally.unreadable = std::move(unreadable);
    if (redact) redact_tally(tally);
    print(json ? json_summary(tally) : text_summary(tally));
    return tally.all_healthy ? status_fine : status_found;
}

}  // namespace nccl_diag
