#include <fmt/core.h>

#include <ctime>

#include "cli/health_common.h"
#include "cli/subcommands.h"
#include "health/checks.h"
#include "util/complain.h"
#include "util/files.h"
#include "util/format.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

struct CheckArguments {
    health::Expected expected;
    std::string root, prometheus, deadline = "1.8";
    bool brief = false, json = false;
};

int run_check(const CheckArguments& arguments) {
    const Document node = read_node_for(arguments.root, arguments.deadline);
    const health::NodeHealth found = health::check_node(node, arguments.expected);
    std::vector<std::string> failures;
    for (const health::Check& check : found.checks) {
        if (check.grade == health::Grade::failed) failures.push_back(check.text);
    }
    try {
        // The exporter runs as another user.
        if (!arguments.prometheus.empty())
            replace_file(arguments.prometheus, health::prometheus_text(found, node, std::time(nullptr)),
                         0644);
    } catch (const std::exception& error) {
        // The status decides whether the node is drained, so it speaks of the node alone.
        complain(fmt::format("the metrics were not saved in {}: {}", arguments.prometheus, error.what()));
    }
    if (arguments.brief && !arguments.json) {
        if (failures.empty()) return status_fine;
        print("nccl-diag: " + printable(list_text(failures)) + '\n');
        return status_found;
    }
    return conclude(arguments.json, checks_document(found).add("node", node),
                    checks_text(found, node["name"].text()), found.findings);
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
