#include "cli/health_common.h"

namespace nccl_diag {
namespace {

struct FabricArguments {
    std::vector<std::string> paths;
    fabric::Options options;
    std::string seconds, html;
    bool json = false;
};

int run_fabric(FabricArguments arguments) {
    if (!arguments.seconds.empty())
        arguments.options.seconds = seconds_option("--seconds", arguments.seconds);
    const fabric::Traffic traffic = fabric::analyse(fabric::read_leaves(arguments.paths), arguments.options);
    if (!arguments.html.empty()) replace_file(arguments.html, traffic_page(traffic));
    return conclude(arguments.json ? traffic_json(traffic) : traffic_text(traffic), traffic.findings);
}

}  // namespace

void add_fabric(Commands& commands) {
    const auto given = std::make_shared<FabricArguments>();
    fabric::Options& options = given->options;
    commands
        .add("fabric", "From leaf switches' counters: does ECMP spread the load, and where are the drops?",
             [=] { return run_fabric(*given); })
        .arguments("PATH", given->paths, "Files or folders, each named after its leaf")
        .option("--html", "FILE", given->html, "Draw the up and down graphs")
        .option("--spines", "PATTERN", options.spines,
                "The neighbours or ports that are spines, such as 'sp*'")
        .option("--seconds", "SECONDS", given->seconds, "The interval, if the files do not say")
        .option("--flows", "N", options.flows, 0, 1'000'000, "Flows into each leaf (the fewest that fit)")
        .option("--threshold", "PERCENT", options.threshold_percent, 0, 100,
                "Hide links under this share of the busiest (1)")
        .option("--drops", "N", options.min_drops, 1, 1'000'000'000,
                "Report links with this many drops (100)")
        .flag("--json", given->json, "Print JSON");
}

}  // namespace nccl_diag
