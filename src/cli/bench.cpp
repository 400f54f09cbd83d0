#include "cli/health_common.h"
#include "launcher/installation.h"
#include "report/commands/output.h"
#include "util/command.h"

namespace nccl_diag {
namespace {

struct BenchArguments {
    std::string operations = "all-reduce", sizes = "1K:256M", time, deadline = "120", net, tune, baseline,
                save;
    int iterations = 20, slow_below = 80;
    bool dry_run = false, json = false;
};

int run_bench(const BenchArguments& arguments) {
    bench::parse_collectives(arguments.operations);
    bench::parse_sizes(arguments.sizes);
    if (!arguments.baseline.empty()) bench::read_baseline(arguments.baseline);
    Settings settings;
    if (!arguments.net.empty()) set_key(settings, "net", arguments.net);
    if (!arguments.tune.empty()) set_key(settings, "tune", arguments.tune);
    const double seconds = arguments.time.empty() ? 0 : seconds_option("--time", arguments.time);
    Strings words{Installation::around("/proc/self/exe", "bin").bench()};
    const auto pass = [&](const char* name, const std::string& value) {
        words.insert(words.end(), {name, value});
    };
    pass("--operations", arguments.operations);
    pass("--sizes", arguments.sizes);
    pass("--iterations", std::to_string(arguments.iterations));
    pass("--time", std::to_string(seconds));
    pass("--deadline", std::to_string(seconds_option("--deadline", arguments.deadline)));
    pass("--net", word_of(settings.net));
    pass("--baseline", arguments.baseline);
    pass("--slow-below", std::to_string(arguments.slow_below));
    pass("--save", arguments.save);
    pass("--json", arguments.json ? "1" : "0");
    const env::Plan plan = plan_presets(settings);
    write_all(STDERR_FILENO, findings_text(plan.findings, Severity::warning));
    if (plan.refused) return status_found;
    std::vector<std::string> command{"env"};
    for (const auto& [name, variable] : plan.additions)
        command.push_back(name + '=' + variable.value);
    command.insert(command.end(), words.begin(), words.end());
    if (arguments.dry_run) return conclude(dry_run_output(arguments.json, {command}), {});

    for (const auto& [name, variable] : plan.additions)
        setenv(name.c_str(), variable.value.c_str(), 1);
    execv(words[0].c_str(), exec_arguments(words).data());
    throw Refusal("cannot run " + words[0] + ": " + std::strerror(errno) +
                  "; it is built only where CUDA 12 and NCCL 2.27 or later are installed");
}

}  // namespace

void add_bench(Commands& commands) {
    const auto given = std::make_shared<BenchArguments>();
    commands
        .add("bench", "Time and check NCCL's collectives, under srun or mpirun, or alone",
             [=] { return run_bench(*given); })
        .option("--op", "NAME,...", given->operations,
                "all-reduce (the default), all-gather, reduce-scatter, broadcast, all-to-all, send-receive "
                "or all")
        .option("--size", "SIZE,...", given->sizes, "Such as 1M,1G, or a range in steps of four (1K:256M)")
        .option("--iterations", "N", given->iterations, 1, 10'000, "Operations in a batch (20)")
        .option("--time", "SECONDS", given->time, "Repeat each size's batch for this long")
        .option("--net", "PRESET", given->net, "As the option's net=; the transport is then confirmed")
        .option("--tune", "PRESET", given->tune, "As the option's tune=")
        .option("--save", "FILE", given->save, "Save the result as a baseline")
        .option("--baseline", "FILE", given->baseline, "Compare with a saved result")
        .option("--slow-below", "PERCENT", given->slow_below, 0, 100, "Fail under this share of it (80)")
        .option("--deadline", "SECONDS", given->deadline, "Give up if init or a batch takes longer (120)")
        .flag("--dry-run", given->dry_run, "Print what would be run")
        .flag("--json", given->json, "Print JSON");
}

}  // namespace nccl_diag
