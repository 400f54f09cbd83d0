#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/command.h"
#include "diagnose/diagnose.h"
#include "inputs/job_evidence.h"
#include "inputs/job_files.h"
#include "report/commands/redaction.h"
#include "report/comparison_report.h"
#include "report/html.h"
#include "report/json.h"
#include "report/overview.h"
#include "report/redact.h"
#include "report/text.h"
#include "settings/site.h"
#include "util/descriptor.h"
#include "util/files.h"

namespace nccl_diag {
namespace {

struct ReportArguments {
    std::vector<std::string> paths;
    std::string html;
    bool json = false;
    bool redact = false;
    bool summary = false;
};

/// `report --html *.out` would take the first log for the page's name.
void refuse_to_overwrite(const std::string& path) {
    struct stat status {};
    if (path.ends_with(".html") || path.ends_with(".htm") || path == "-" || stat(path.c_str(), &status) != 0)
        return;
    if (S_ISREG(status.st_mode) && status.st_size > 0 && !path.starts_with("/dev/"))
        throw Refusal("--html would overwrite " + path +
                      ": name the page to write, as in --html report.html");
}

void write_page(const std::string& path, const std::string& page) {
    const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
    if (!file || !write_all(file.get(), page))
        throw Refusal("cannot write " + path + ": " + std::strerror(errno));
}

int run_summary(const ReportArguments& arguments) {
    RunSummary summary = summarise_jobs(arguments.paths);
    if (arguments.redact) redact_summary(summary);
    print(arguments.json ? json_summary(summary) : text_summary(summary));
    return summary.all_healthy ? status_fine : status_found;
}

Evidence read_job(std::vector<std::string> paths) {
    const auto id = std::ranges::find_if(paths, is_job_id);
    if (id == paths.end()) return read_inputs(paths);
    if (std::ranges::count_if(paths, is_job_id) > 1) throw Refusal("name one job at a time");
    const JobFiles job = find_job_files(*id, load_site(default_site_path).defaults.dir);
    paths.insert(paths.erase(id), job.paths.begin(), job.paths.end());
    return read_inputs(paths, job.account);
}

int run_report(ReportArguments arguments) {
    if (arguments.paths.empty()) {
        if (isatty(STDIN_FILENO) != 0)
            throw Refusal("name a job, its log or a step's folder, as in `nccl-diag report slurm-4211.out`");
        arguments.paths = {"-"};
    }
    if (arguments.summary && !arguments.html.empty())
        throw Refusal("--html shows one job, and cannot go with --summary");
    if (arguments.html == "-" && arguments.json) throw Refusal("--html - and --json cannot share the output");
    if (arguments.summary) return run_summary(arguments);
    refuse_to_overwrite(arguments.html);

    // It is never freed, since for a large job that would take as long as the rules do.
    static Evidence* kept = nullptr;
    Evidence& evidence = *(kept = new Evidence(read_job(arguments.paths)));
    Diagnosis diagnosis = diagnose(evidence);
    if (arguments.redact) {
        Pseudonyms names;
        learn_names(evidence, diagnosis, names);
        learn_own_names(names);
        redact(evidence, diagnosis, names);
    }
    const int status = diagnosis.verdict.cause == Cause::healthy ? status_fine : status_found;
    if (!arguments.html.empty()) {
        const std::string page = html_report(evidence, diagnosis, overview_of(evidence, diagnosis));
        if (arguments.html == "-") {
            print(page);
            return status;
        }
        write_page(arguments.html, page);
    }
    print(arguments.json
              ? json_report(evidence, diagnosis)
              : text_report(evidence, diagnosis, {.report_path = arguments.redact ? "" : arguments.html}));
    return status;
}

}  // namespace

void add_report(Commands& commands) {
    const auto arguments = std::make_shared<ReportArguments>();
    commands
        .add("report", "Post-mortem of a job, a saved step, plain logs or dumps",
             [=] { return run_report(*arguments); })
        .arguments(
            "PATH", arguments->paths,
            "A job's id, a step's folder, logs, dumps or folders of them; - or none for standard input",
            false)
        .flag("--json", arguments->json, "Print JSON")
        .option("--html", "FILE", arguments->html, "Also write a self-contained page; - prints it instead")
        .flag("--redact", arguments->redact, "Replace hosts, addresses, users and paths, for a public report")
        .flag("--summary", arguments->summary,
              "Count causes, GPU hours and nodes over many jobs or syslog records");
}

}  // namespace nccl_diag
