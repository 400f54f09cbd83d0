#include "report/commands/demo.h"

#include "cli/health_common.h"
#include "diagnose/diagnose.h"
#include "inputs/job_evidence.h"
#include "launcher/installation.h"
#include "report/html.h"
#include "report/overview.h"
#include "report/text.h"

namespace nccl_diag {
namespace {

struct DemoArguments {
    std::string wait = "25";
    bool recorded = false;
};

int run_demo(const DemoArguments& arguments) {
    const double timeout = seconds_option("--wait", arguments.wait);
    const std::string folder = demo::make_job_folder();
    print(demo_introduction(file_text(folder + "/" + demo::job_file_name)));
    const demo::Run run =
        arguments.recorded
            ? demo::Run{}
            : demo::run_job(folder, timeout, [](const std::string& gpu) { print(demo_start_text(gpu)); });
    if (!run.step) print(demo_recording_text(run, folder, timeout));

    const std::string recording = Installation::around("/proc/self/exe", "bin").demo() + "/evidence.json";
    const Evidence evidence = run.step ? *run.step : read_inputs({recording});
    const Diagnosis diagnosis = diagnose(evidence);
    const std::string page = folder + "/report.html";
    replace_file(page, html_report(evidence, diagnosis, overview_of(evidence, diagnosis)));
    print(text_report(evidence, diagnosis, {.report_path = page}) + demo_closing_text());
    return status_fine;
}

}  // namespace

void add_demo(Commands& commands) {
    const auto given = std::make_shared<DemoArguments>();
    commands
        .add("demo",
             "Show a hang being caught: on real NCCL if there are a GPU and PyTorch, or else a recording",
             [=] { return run_demo(*given); })
        .option("--wait", "TIME", given->wait,
                "For the job's verdict, before the recording is shown instead (25)")
        .flag("--recorded", given->recorded, "Show the recording, and use no GPU");
}

}  // namespace nccl_diag
