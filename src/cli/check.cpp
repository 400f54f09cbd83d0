#include <fmt/core.h>

#include <ctime>

#include "cli/health_common.h"

namespace nccl_diag {
namespace {

struct CheckArguments {
    health::Expected expected;
    std::string root, prometheus, deadline = "1.8";
    bool brief = false, json = false;
};

int run_check(const CheckArguments& arguments) {
    const health::NodeInfo node =
        health::read_node(arguments.root, seconds_option("--deadline", arguments.deadline));
    const health::CheckResults found = check_node(node, arguments.expected);
    try {
        // The exporter runs as another user.
        if (!arguments.prometheus.empty())
            replace_file(arguments.prometheus, prometheus_text(found, node.counters, std::time(nullptr)),
                         0644);
    } catch (const std::exception& error) {
        // The exit status decides whether the node is drained, so this failure must not change it.
        complain(fmt::format("the metrics were not saved in {}: {}", arguments.prometheus, error.what()));
    }
    if (arguments.json) return conclude(checks_json(found, &node), found.findings);
    return conclude(arguments.brief ? checks_brief(found) : checks_text(found, node.name), found.findings);
}

}  // namespace

void add_check(Commands& commands) {
    const auto given = std::make_shared<CheckArguments>();
    commands.add("check", "Check this node's GPUs, adapters and limits", [=] { return run_check(*given); })
        .option("--gpus", "N", given->expected.gpus, 0, 1024, "Fail with fewer GPUs")
        .option("--ports", "N", given->expected.ports, 0, 1024, "Fail with fewer active RDMA ports")
        .option("--rate", "GBIT", given->expected.gigabits, 0, 100'000, "Fail with slower RDMA ports")
        .option("--deadline", "SECONDS", given->deadline, "How long the devices have to answer (1.8)")
        .option("--prometheus", "FILE", given->prometheus, "Also write metrics for node_exporter")
        .option("--root", "DIR", given->root, "Read /sys, /proc, /etc and /dev under DIR")
        .flag("--brief", given->brief, "Print only the failures, on one line: a reason for draining")
        .flag("--json", given->json, "Print JSON");
}

}  // namespace nccl_diag
