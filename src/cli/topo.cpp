#include <unistd.h>

#include "cli/health_common.h"
#include "cli/subcommands.h"
#include "health/topology.h"
#include "launcher/injection.h"
#include "present/table.h"

namespace nccl_diag {
namespace {

struct TopoArguments {
    std::string log, host, root, deadline = "10";
    bool json = false;
};

health::LoggedRoutes read_routes(const TopoArguments& arguments) try {
    health::LoggedRoutes logged(arguments.host.substr(0, arguments.host.find('.')));
    if (arguments.log.empty()) return logged;
    split_lines(*open_input(arguments.log), logged);
    if (!logged.routes.empty()) return logged;
    throw Refusal(arguments.log + " shows no connection" + (logged.host.empty() ? "" : " on " + logged.host) +
                  "; NCCL logs them with NCCL_DEBUG=INFO");
} catch (const UnreadableInput& error) {
    throw Refusal("cannot read " + arguments.log + ": " + error.what());
}

std::string matrix_text(const std::vector<health::Device>& devices, Document& listed) {
    TableRows rows{{""}};
    for (const health::Device& device : devices) {
        rows.front().push_back(device.name);
        std::vector<std::string> row{device.name};
        Document distances = Document::object();
        for (const health::Device& other : devices) {
            row.push_back(health::distance_text(device, other));
            distances.add(other.name, row.back());
        }
        row.insert(row.end(), {device.numa ? std::to_string(*device.numa) : "?", device.address});
        rows.push_back(row);
        listed.push(Document::object({{"name", device.name},
                                      {"kind", device.kind},
                                      {"address", device.address},
                                      {"numa", device.numa ? Document(*device.numa) : Document()},
                                      {"distances", distances}}));
    }
    if (devices.empty()) return "No GPU or adapter was found on this node.\n";
    rows.front().insert(rows.front().end(), {"NUMA", "Address"});
    return table_text(rows) +
           "\nNVn: n NVLinks.  PIX: one PCIe switch.  PXB: several.  PHB: through a CPU.  SYS: across NUMA "
           "nodes.\n";
}

int run_topo(const TopoArguments& arguments) {
    const health::LoggedRoutes logged = read_routes(arguments);
    const Document node = read_node_for(arguments.root, arguments.deadline);
    for (const Document& subject : node["unanswered"].items())
        complain(subject.text() + " did not answer in time, so the matrix may be incomplete");
    Variables variables;
    const Variables own = variables_from(environ);
    for (const auto& [name, variable] : with_config_files(own, variable_text(own, "HOME")))
        variables[name] = variable.value;
    const health::Routes found = health::routes_of(node, variables, logged);

    Document devices = Document::list(), routes = Document::list();
    std::string text = matrix_text(health::devices_of(node), devices);
    TableRows rows{
        {"From", "To", "Distance", "Should take", arguments.log.empty() ? "" : "Took on " + logged.host}};
    for (const health::Route& route : found.routes) {
        rows.push_back({route.from, route.to, route.distance, route.expected, route.logged});
        routes.push(Document::object({{"from", route.from},
                                      {"to", route.to},
                                      {"distance", route.distance},
                                      {"expected", route.expected},
                                      {"logged", route.logged}}));
    }
    if (rows.size() > 1) text += '\n' + table_text(rows);
    return conclude(arguments.json,
                    findings_document(found.findings).add("devices", devices).add("routes", routes), text,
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
