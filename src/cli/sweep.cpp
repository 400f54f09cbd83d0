#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <cstring>

#include "bench/figures.h"
#include "cli/health_common.h"
#include "cli/subcommands.h"
#include "health/running.h"
#include "health/sweep_findings.h"
#include "health/sweep_report.h"
#include "launcher/installation.h"
#include "settings/settings.h"
#include "settings/values.h"
#include "slurm/hostlist.h"
#include "util/files.h"
#include "util/format.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

struct SweepArguments {
    health::SweepOptions options;
    std::string partition, nodelist, deadline = "120", time = "1h", dir = "nccl-diag/sweeps";
    int drain_percent = 10;
    bool drain = false, dry_run = false, json = false;
};

health::SweepOptions checked_options(const SweepArguments& arguments) {
    health::SweepOptions options = arguments.options;
    bench::parse_size(options.size);
    Settings settings;
    if (!options.net.empty()) set_key(settings, "net", options.net);
    if (!options.tune.empty()) set_key(settings, "tune", options.tune);
    constexpr std::string_view memories[] = {"host", "gpu"};
    if (!options.all_to_all.empty())
        options.all_to_all = memories[parse_word("--all-to-all", options.all_to_all, memories)];
    options.deadline = seconds_option("--deadline", arguments.deadline);
    options.minutes = static_cast<int>((seconds_option("--time", arguments.time) + 59.9) / 60);
    options.program = link_target("/proc/self/exe");
    options.tcp_program = Installation::around(options.program, "bin").tcp_tester();
    options.folder = arguments.dir;
    return options;
}

/// Nothing if there is no such file, as after a sweep that was interrupted. Throws Refusal with the reason.
std::optional<Document> saved_sweep(const std::string& path) {
    struct stat found {};
    if (stat(path.c_str(), &found) != 0) {
        if (errno == ENOENT || errno == ENOTDIR) return std::nullopt;
        throw Refusal(std::strerror(errno));
    }
    if (!S_ISREG(found.st_mode)) throw Refusal("it is not a plain file");
    const auto text = read_file(path, std::size_t{256} << 20);
    if (!text) throw Refusal(std::strerror(errno));
    auto saved = Document::parse(*text);
    if (!saved) throw Refusal("it is not JSON");
    if (!(*saved)["nodes"].known()) throw Refusal("it lists no nodes");
    return saved;
}

Document last_sweep(const std::string& dir) {
    const std::vector<std::string> names = folder_entries(dir);
    std::optional<Document> last;
    std::string path, newest_problem;
    int unreadable = 0;
    for (auto name = names.rbegin(); name != names.rend() && !last; ++name) {
        path = dir + '/' + *name + "/sweep.json";
        try {
            last = saved_sweep(path);
        } catch (const Refusal& reason) {
            if (unreadable++ == 0) newest_problem = fmt::format("cannot read {} ({})", path, reason.what());
        }
    }
    if (unreadable > 0) {
        const std::string more = unreadable > 1 ? ", nor " + count_text(unreadable - 1, "older one") : "";
        complain(
            fmt::format("{}{}; comparing with {}", newest_problem, more, last ? path : "no earlier sweep"));
    }
    return std::move(last).value_or(Document());
}

/// So many at once are more likely one fault that they share, so then none is drained.
std::vector<std::string> drain_bad_nodes(health::Sweep& sweep, int most_percent) {
    const auto reasons = health::nodes_to_drain(sweep.findings);
    std::vector<std::string> drained;
    if (100 * reasons.size() > most_percent * sweep.nodes.size()) {
        sweep.findings.push_back({.cause = "not-drained",
                                  .summary = fmt::format("none was drained: {} of {} nodes is more than {}%",
                                                         reasons.size(), sweep.nodes.size(), most_percent),
                                  .next = "drain them by hand, or raise --drain-most"});
        return drained;
    }
    for (const auto& [node, reason] : reasons) {
        const std::string problem = health::drain_node(node, reason);
        if (problem.empty())
            drained.push_back(node);
        else
            sweep.findings.push_back({"not-drained", fmt::format("{} was not drained: {}", node, problem),
                                      "draining needs a Slurm admin"});
    }
    return drained;
}

int run_sweep_command(const SweepArguments& arguments) {
    health::SweepOptions options = checked_options(arguments);
    const health::NodeChoice choice = health::choose_nodes(arguments.partition, arguments.nodelist);
    if (!choice.busy.empty())
        complain((choice.job.empty() ? "left out, as not idle: " : "left out, as not in this job: ") +
                 compress_hostlist(choice.busy));
    if (arguments.dry_run) {
        const int nodes = static_cast<int>(choice.nodes.size());
        return show_commands(
            arguments.json, health::first_commands(choice, options),
            fmt::format("# {}: a check on each, then {} of pairs and more for suspects. The first steps:\n",
                        count_text(nodes, "node"),
                        count_text(health::screening_rounds({nodes, options.all_pairs}).size(), "round")));
    }
    // Each step that runs holds two descriptors.
    if (rlimit files{};
        getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_cur < 2U * options.parallel + 64) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    const Document last = last_sweep(arguments.dir);
    options.folder = health::make_dated_folder(arguments.dir);
    health::catch_interruptions();
    health::Sweep sweep = health::run_sweep(choice, options, complain);
    const auto drained =
        arguments.drain ? drain_bad_nodes(sweep, arguments.drain_percent) : std::vector<std::string>{};

    std::string method = sweep.with_nccl ? "NCCL all-reduce of " + options.size : "TCP";
    for (const std::string& detail : {options.interface, options.net, options.tune})
        method += detail.empty() ? "" : ", " + detail;
    Document saved = health::sweep_document(sweep, method, last);
    saved.add("drained", drained).add("not_swept", choice.busy).add("folder", options.folder);
    replace_file(options.folder + "/sweep.json", saved.json());
    replace_file(options.folder + "/sweep.html", health::sweep_page(saved));
    const int status = conclude(arguments.json, saved, health::sweep_text(saved), sweep.findings);
    if (arguments.json) return status;
    print("\nHeat map: " + printable(options.folder) + "/sweep.html\n");
    if (!drained.empty()) print("Drained: " + compress_hostlist(drained) + '\n');
    if (!saved["suspects"].text().empty())
        print("Involved in a fault, but not proved bad: " + saved["suspects"].text() + '\n');
    if (!saved["exclude"].text().empty()) print("--exclude=" + saved["exclude"].text() + '\n');
    return status;
}

}  // namespace

void add_sweep(Commands& commands) {
    const auto given = std::make_shared<SweepArguments>();
    health::SweepOptions& options = given->options;
    commands
        .add("sweep", "Find the bad node, link or switch among idle nodes",
             [=] { return run_sweep_command(*given); })
        .option("--partition,-p", "NAME", given->partition, "Sweep its idle nodes")
        .option("--nodelist,-w", "NODES", given->nodelist,
                "Sweep those of them that are idle (in a job, the job's)")
        .option("--deadline", "SECONDS", given->deadline, "For each check and each pair (120)")
        .option("--time", "TIME", given->time, "The allocation's limit, such as 30m (1h)")
        .flag("--all-pairs", options.all_pairs, "Try every link, in as many rounds as there are nodes")
        .option("--all-to-all", "host|gpu", options.all_to_all,
                "Then load all links at once, from this memory")
        .option("--gpus-per-node", "N", options.gpus_per_node, 0, 1024,
                "Ranks on each node (its GPUs); 0 measures TCP")
        .option("--size", "SIZE", options.size, "Of each all-reduce (64M)")
        .option("--net", "PRESET", options.net, "As for bench")
        .option("--tune", "PRESET", options.tune, "As for bench")
        .option("--interface", "NAME", options.interface, "For TCP and NCCL's sockets")
        .option("--slow-below", "PERCENT", options.slow_percent, 0, 100,
                "A pair is slow under this share of the usual (70)")
        .option("--parallel", "N", options.parallel, 1, 4096, "The most steps at once (128)")
        .option("--dir", "DIR", given->dir, "Keeps each sweep, and is compared with (nccl-diag/sweeps)")
        .flag("--drain", given->drain, "Drain the nodes that are bad in themselves")
        .option("--drain-most", "PERCENT", given->drain_percent, 0, 100, "If more are bad, drain none (10)")
        .flag("--dry-run", given->dry_run, "Print what would be run")
        .flag("--json", given->json, "Print JSON");
}

}  // namespace nccl_diag
