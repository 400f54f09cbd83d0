#include <fmt/core.h>

#include <algorithm>

#include "cli/health_common.h"
#include "cli/progress.h"
#include "cli/subcommands.h"
#include "fabric/traffic.h"
#include "logs/input/lines.h"
#include "util/files.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

struct FabricArguments {
    std::vector<std::string> paths;
    fabric::Options options;
    std::string seconds, html;
    bool json = false;
};

struct CounterFile : LineSink {
    CounterFile(const std::string& path, fabric::Leaf& leaf)
        : path_(path), leaf_(leaf), source_(open_input(path)) {}

    /// Whether any of it was understood.
    bool read() {
        split_lines(*source_, *this);
        return understood_;
    }

    void line(std::string_view text, std::uint64_t number, bool /*cut*/) override try {
        understood_ |= leaf_.read_line(text);
    } catch (const std::runtime_error& error) {
        throw Refusal(fmt::format("{}:{}: {}", path_, number, error.what()));
    }
    void too_long(std::uint64_t /*number*/) override {}
    void progress() override { progress_.show(source_->consumed()); }

  private:
    std::string path_;
    fabric::Leaf& leaf_;
    std::unique_ptr<ByteSource> source_;
    Progress progress_{0};
    bool understood_ = false;
};

void list_counter_files(std::vector<std::string>& files, const std::string& path, int depth) {
    const std::vector<std::string> names = folder_entries(path);
    if (names.empty()) files.push_back(path);
    for (const std::string& name : names) {
        if (depth > 0 && !name.starts_with('.') && !name.ends_with(".html"))
            list_counter_files(files, fmt::format("{}/{}", path, name), depth - 1);
    }
}

std::map<std::string, fabric::Leaf> read_leaves(const std::vector<std::string>& paths) {
    std::vector<std::string> files;
    for (const std::string& path : paths)
        list_counter_files(files, path, 2);
    // In the order of time: "before" first, and "2" before "10".
    const auto order = [](const std::string& file) {
        const std::string name = file.substr(file.rfind('/') + 1);
        return std::tuple(name.find("before") == std::string::npos && name.find("start") == std::string::npos,
                          file.size(), file);
    };
    std::ranges::sort(files, {}, order);
    files.erase(std::unique(files.begin(), files.end()), files.end());
    std::map<std::string, fabric::Leaf> leaves;
    const std::vector<std::string> names = fabric::leaves_of_files(files);
    for (std::size_t at = 0; at < files.size(); ++at) {
        const std::string& file = files[at];
        try {
            if (!CounterFile(file, leaves[names[at]]).read()) complain(file + " has no counters or aliases");
        } catch (const UnreadableInput& error) {
            throw Refusal("cannot read " + file + ": " + error.what());
        }
    }
    std::erase_if(leaves, [](const auto& entry) { return entry.second.ports.empty(); });
    if (leaves.empty()) throw Refusal("found no output of bwm-ng -o csv, ifconfig or ip -s link");
    return leaves;
}

int run_fabric(FabricArguments arguments) {
    if (!arguments.seconds.empty())
        arguments.options.seconds = seconds_option("--seconds", arguments.seconds);
    const fabric::Traffic traffic = fabric::analyse(read_leaves(arguments.paths), arguments.options);
    if (!arguments.html.empty()) replace_file(arguments.html, fabric::traffic_page(traffic));
    return conclude(arguments.json, fabric::traffic_document(traffic), fabric::traffic_text(traffic),
                    traffic.findings);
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
        .option("--drops", "N", options.least_drops, 1, 1'000'000'000,
                "Report links with this many drops (100)")
        .flag("--json", given->json, "Print JSON");
}

}  // namespace nccl_diag
