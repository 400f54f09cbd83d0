#include <fmt/core.h>

#include "fabric/counters.h"
#include "inputs/read_lines.h"
#include "util/complain.h"

namespace nccl_diag::fabric {
namespace {

void read_counter_file(const std::string& path, Leaf& leaf) try {
    bool understood = false;
    const auto take = [&](std::string_view text, std::uint64_t number, bool /*cut*/) {
        try {
            understood |= leaf.read_line(text);
        } catch (const std::runtime_error& error) {
            throw Refusal(fmt::format("{}:{}: {}", path, number, error.what()));
        }
    };
    Progress progress(0);
    read_lines(path, take, &progress);
    progress.clear();
    if (!understood) complain(path + " has no counters or aliases");
} catch (const UnreadableInput& error) {
    throw Refusal("cannot read " + path + ": " + error.what());
}

void list_counter_files(std::vector<std::string>& files, const std::string& path, int depth) {
    const std::vector<std::string> names = folder_entries(path);
    if (names.empty()) files.push_back(path);
    for (const std::string& name : names) {
        if (depth > 0 && !name.starts_with('.') && !name.ends_with(".html"))
            list_counter_files(files, fmt::format("{}/{}", path, name), depth - 1);
    }
}

}  // namespace

std::map<std::string, Leaf> read_leaves(const std::vector<std::string>& paths) {
    std::vector<std::string> files;
    for (const std::string& path : paths)
        list_counter_files(files, path, 2);
    // In the order of time: "before" first, and "2" before "10".
    const auto order = [](const std::string& file) {
        const std::string name = file.substr(file.rfind('/') + 1);
        return std::tuple(!has_any(name, {"before", "start"}), file.size(), file);
    };
    std::ranges::sort(files, {}, order);
    files.erase(std::unique(files.begin(), files.end()), files.end());
    std::map<std::string, Leaf> leaves;
    const std::vector<std::string> names = leaves_of_files(files);
    for (std::size_t at = 0; at < files.size(); ++at)
        read_counter_file(files[at], leaves[names[at]]);
    std::erase_if(leaves, [](const auto& entry) { return entry.second.ports.empty(); });
    if (leaves.empty()) throw Refusal("found no output of bwm-ng -o csv, ifconfig or ip -s link");
    return leaves;
}

}  // namespace nccl_diag::fabric
