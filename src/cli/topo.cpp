#include "cli/health_common.h"
#include "launcher/injection.h"

namespace nccl_diag {
namespace {

struct TopoArguments {
    std::string log, host, root, deadline = "10";
    bool json = false;
};

int run_topo(const TopoArguments& arguments) {
    const health::LoggedRoutes logged = health::read_logged_routes(arguments.log, arguments.host);
    const health::NodeInfo node =
        health::read_node(arguments.root, seconds_option("--deadline", arguments.deadline));
    for (const std::string& subject : node.unanswered)
        complain(subject + " did not answer in time, so the matrix may be incomplete");
    Variables variables;
    const Variables own = variables_from(environ);
    for (const auto& [name, variable] : with_config_files(own, variable_text(own, "HOME")))
        variables[name] = variable.value;
    const health::Routes found = health::routes_of(node, variables, logged);
    const std::vector<health::Device> devices = devices_of(node);
    const auto log_host = arguments.log.empty() ? std::nullopt : std::optional(logged.host);
    return conclude(arguments.json ? topology_json(devices, found) : topology_text(devices, found, log_host),
                    found.findings);
}

}  // namespace

void add_topo(Commands& commands) {
    const auto given = std::make_shared<TopoArguments>();
    commands
        .add("topo", "How this node's GPUs and adapters are joined, and the paths that NCCL takes",
             [=] { return run_topo(*given); })
        .argument("LOG", given->log, "A log made with NCCL_DEBUG=INFO on a node like this one", false)
        .option("--host", "NAME", given->host, "Whose lines to read in the log (the first host's)")
        .option("--deadline", "SECONDS", given->deadline, "How long the devices have to answer (10)")
        .option("--root", "DIR", given->root, "Read /sys under DIR")
        .flag("--json", given->json, "Print JSON");
}

}  // namespace nccl_diag
