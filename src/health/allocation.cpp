#include "health/allocation.h"

#include <set>
#include <stdexcept>

#include "slurm/client.h"
#include "slurm/hostlist.h"
#include "util/strings.h"
#include "util/transform.h"

namespace nccl_diag::health {

std::map<std::string, std::string> leaves_by_node(const std::string& topology) {
    std::map<std::string, std::string> leaves;
    for (const std::string_view line : pieces_of(topology, "\n")) {
        if (!has(line, " Level=0 ")) continue;
        for (const std::string& node : expand_hostlist(until(after(line, " Nodes="), " ")))
            leaves.emplace(node, until(after(line, "SwitchName="), " "));
    }
    return leaves;
}

NodeChoice choose_nodes(const std::string& partition, const std::string& nodelist) {
    NodeChoice choice{.partition = partition, .job = getenv_text("SLURM_JOB_ID")};
    const bool in_job = !choice.job.empty();
    if (!in_job && partition.empty() && nodelist.empty())
        throw std::runtime_error("name the nodes with --partition or --nodelist, or run it inside a job");
    const auto named = expand_hostlist(nodelist), held = expand_hostlist(getenv_text("SLURM_JOB_NODELIST"));
    if (named.empty() && !nodelist.empty())
        throw std::runtime_error("--nodelist must be like gpu[01-16], not " + nodelist);
    const std::set<std::string> wanted(named.begin(), named.end()), ours(held.begin(), held.end());

    const auto leaves = leaves_by_node(run_slurm({"scontrol", "show", "topology"}).output);
    std::set<std::string> seen;
    std::map<std::string, std::vector<SweptNode>> by_leaf;
    std::map<std::string, std::size_t> idle_in;
    const CommandResult listed =
        run_slurm({"sinfo", "--all", "--noheader", "--Node", "--format=%N|%t|%o|%R"});
    if (!listed.succeeded()) throw std::runtime_error(slurm_failure("sinfo", listed));
    for (const auto& row : table_rows(listed.output, 4)) {
        const std::string& name = row[0];
        if ((!partition.empty() && row[3] != partition) || (!wanted.empty() && !wanted.contains(name)))
            continue;
        const bool usable =
            in_job ? ours.contains(name) : row[1] == "idle" || row[1] == "idle-" || row[1] == "plnd";
        if (usable) ++idle_in[row[3]];
        if (!seen.insert(name).second) continue;
        const std::string leaf = leaves.contains(name) ? leaves.at(name) : "";
        if (usable) by_leaf[leaf].push_back({name, row[2], leaf});
        if (!usable && (!in_job || !wanted.empty())) choice.busy.push_back(name);
    }
    for (const std::string& name : wanted) {
        if (!seen.contains(name))
            throw std::runtime_error("Slurm has no node " + name +
                                     (partition.empty() ? "" : " in " + partition));
    }
    if (seen.empty()) throw std::runtime_error("Slurm has no nodes in a partition " + partition);
    for (const auto& [leaf, nodes] : by_leaf)
        choice.nodes.insert(choice.nodes.end(), nodes.begin(), nodes.end());
    if (choice.nodes.empty())
        throw std::runtime_error(in_job ? "none of those nodes is in this job"
                                        : "none of those nodes is idle");
    for (const auto& [name, count] : idle_in) {
        if (partition.empty() && count == choice.nodes.size())
            choice.partition += (choice.partition.empty() ? "" : ",") + name;
    }
    if (!in_job && choice.partition.empty()) throw std::runtime_error("no partition has all of those nodes");
    return choice;
}

std::vector<std::string> allocation_command(const NodeChoice& choice, int minutes) {
    const Strings names = transformed(choice.nodes, &SweptNode::name);
    return {"salloc",
            "--no-shell",
            "--no-kill",
            "--exclusive",
            "--mem=0",
            "--immediate=60",
            "--job-name=nccl-diag-sweep",
            "--time=" + std::to_string(minutes),
            "--partition=" + choice.partition,
            "--nodes=" + std::to_string(names.size()),
            "--nodelist=" + compress_hostlist(names)};
}

Allocation::Allocation(const NodeChoice& choice, int minutes) : job_(choice.job), own_(job_.empty()) {
    if (!own_) return;
    constexpr double salloc_timeout = 180;
    const CommandResult result = run_command(allocation_command(choice, minutes), salloc_timeout);
    job_ = until(after(result.errors, "Granted job allocation "), "\r\n");
    if (job_.empty())
        throw std::runtime_error("salloc did not get the nodes: " + std::string(trimmed(result.errors)));
}

Allocation::~Allocation() {
    if (own_) run_slurm({"scancel", job_});
}

bool Allocation::alive() const {
    return job_field(job_, "State") == "RUNNING";
}

std::string drain_node(const std::string& node, const std::string& reason) {
    return slurm_failure(
        "scontrol", run_slurm({"scontrol", "update", "NodeName=" + node, "State=DRAIN", "Reason=" + reason}));
}

}  // namespace nccl_diag::health
