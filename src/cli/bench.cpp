#include <unistd.h>

#include <cstring>

#include "bench/figures.h"
#include "cli/env_output.h"
#include "cli/health_common.h"
#include "cli/subcommands.h"
#include "env/preflight/preflight.h"
#include "env/spelling.h"
#include "launcher/injection.h"
#include "launcher/installation.h"
#include "util/files.h"

namespace nccl_diag {
namespace {

struct BenchArguments {
    std::string operations = "all-reduce", sizes = "1K:256M", time, deadline = "120", net, tune, baseline,
                save;
    int iterations = 20, slow_below = 80;
    bool dry_run = false, json = false;
};

void require_baseline(const std::string& path) {
    const auto text = read_plain_file(path, std::size_t{16} << 20);
    if (!text) throw Refusal("cannot read the baseline " + path);
    const auto saved = Document::parse(*text);
    if (!saved || (*saved)["rows"].items().empty())
        throw Refusal(path + " is not a baseline, as it " + (saved ? "has no rows" : "is not valid JSON") +
                      ": make one with `nccl-diag bench --save`");
}

env::Plan plan_presets(const Settings& settings) {
    if (settings.net == Net::unset && settings.tune == Tune::unset) return {};
    const Variables own = variables_from(environ);
    Workload workload{.environment = env::environment_from(environ),
                      .wishes = wishes_of(settings, {}),
                      .job = job_of(own, variable_number(own, "OMPI_COMM_WORLD_SIZE").value_or(1),
                                    variable_number(own, "OMPI_COMM_WORLD_LOCAL_SIZE").value_or(1)),
                      .home = variable_text(own, "HOME")};
    find_release(workload);
    env::Plan plan = run_preflight(workload).plan;
    write_all(STDERR_FILENO, findings_text(plan.findings, env::Severity::warning));
    return plan;
}

int run_bench(const BenchArguments& arguments) {
    bench::parse_collectives(arguments.operations);
    bench::parse_sizes(arguments.sizes);
    if (!arguments.baseline.empty()) require_baseline(arguments.baseline);
    Settings settings;
    if (!arguments.net.empty()) set_key(settings, "net", arguments.net);
    if (!arguments.tune.empty()) set_key(settings, "tune", arguments.tune);
    std::vector<std::string> words{
        Installation::around("/proc/self/exe", "bin").bench(),
        "--operations",
        arguments.operations,
        "--sizes",
        arguments.sizes,
        "--iterations",
        std::to_string(arguments.iterations),
        "--time",
        std::to_string(arguments.time.empty() ? 0 : seconds_option("--time", arguments.time)),
        "--deadline",
        std::to_string(seconds_option("--deadline", arguments.deadline)),
        "--net",
        word_of(settings.net),
        "--baseline",
        arguments.baseline,
        "--slow-below",
        std::to_string(arguments.slow_below),
        "--save",
        arguments.save,
        "--json",
        arguments.json ? "1" : "0"};
    const env::Plan plan = plan_presets(settings);
    if (plan.refused) return status_found;
    std::vector<std::string> command{"env"};
    for (const auto& [name, variable] : plan.additions)
        command.push_back(name + '=' + variable.value);
    command.insert(command.end(), words.begin(), words.end());
    if (arguments.dry_run) return show_commands(arguments.json, {command}, "");

    for (const auto& [name, variable] : plan.additions)
        setenv(name.c_str(), variable.value.c_str(), 1);
    std::vector<char*> argv(words.size() + 1);
    for (std::size_t index = 0; index < words.size(); ++index)
        argv[index] = words[index].data();
    execv(argv[0], argv.data());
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
