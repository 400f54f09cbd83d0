#include "logs/formats/reading.h"

namespace nccl_diag::logs {
namespace {

constexpr std::size_t max_dumped_threads = 64;
constexpr std::size_t max_dumped_frames = 128;
/// Past this many processes only the main thread is kept.
constexpr std::size_t processes_with_all_threads = 256;

/// Without return type, template arguments or parameters.
std::string plain_function(std::string_view text) {
    constexpr std::string_view anonymous = "(anonymous namespace)::";
    std::string name;
    for (int depth = 0; !text.empty(); text.remove_prefix(1)) {
        if (text.starts_with(anonymous)) text.remove_prefix(anonymous.size());
        if (text.empty()) break;
        const char letter = text.front();
        depth += letter == '<' ? 1 : 0;
        if (depth == 0 &&
            (letter == '(' || text.starts_with(" [") || text.starts_with(" (") || text.starts_with(" - ")))
            break;
        if (depth == 0) name += letter;
        if (depth == 0 && letter == ' ') name.clear();
        depth -= letter == '>' && depth > 0 ? 1 : 0;
    }
    return name == "??" ? "" : name.substr(0, 128);
}

void begin_process(LogLine& line, const Groups& groups) {
    line.state.in_stacks = line.parsed.stacks.size() < max_logged_ranks;
    if (!line.state.in_stacks) return;
    line.parsed.stacks.push_back({.pid = groups.number(1).value_or(0),
                                  .number = number_in_name(line.parsed.files.back()),
                                  .file = line.parsed.file(),
                                  .line = line.number});
}

void begin_thread(LogLine& line, int tid, std::string_view name, bool busy) {
    if (!line.state.in_stacks) return;
    PendingStacks& process = line.parsed.stacks.back();
    const std::size_t room = line.parsed.stacks.size() > processes_with_all_threads ? 1 : max_dumped_threads;
    const bool main = tid == process.pid || name == "MainThread";
    // A thread that is left out still needs a place for its frames to go.
    if (process.threads.size() > room) process.threads.pop_back();
    process.threads.push_back(
        {.tid = tid, .name = std::string(name.substr(0, 64)), .main = main, .busy = busy});
}

void add_frame(LogLine& line, Frame frame) {
    if (!line.state.in_stacks || line.parsed.stacks.back().threads.empty()) return;
    auto& frames = line.parsed.stacks.back().threads.back().frames.edit();
    if (frames.size() < max_dumped_frames) frames.insert(frames.begin(), std::move(frame));
}

void read_python_frame(LogLine& line, const Groups& groups) {
    // py-spy shortens a package's path, by which the user's own frames are told from it.
    const bool library = groups[2].starts_with("torch/");
    add_frame(line, {.function = std::string(groups[1].substr(0, 128)),
                     .file = (library ? "site-packages/" : "") + std::string(groups[2].substr(0, 256)),
                     .line = groups.number(3).value_or(0),
                     .python = true});
}

}  // namespace

/// eu-stack's and py-spy's.
constinit const LineRules stack_rules = {
    {R"(^PID (\d+) - (?:process|core))", begin_process},
    {R"(^Process (\d+): \S)", begin_process},
    {R"(^TID (\d+):)",
     [](LogLine& line, const Groups& groups) {
         begin_thread(line, groups.number(1).value_or(0), {}, false);
     }},
    {R"re(^Thread (\w+) \((active|idle)[^)]*\)(?:: "(.*)")?)re",
     [](LogLine& line, const Groups& groups) {
         begin_thread(line, groups.number(1).value_or(0), groups[3], groups[2] == "active");
     }},
    {R"(^#\d+ +0x[0-9a-f]+(?: - 1)? *(.*))",
     [](LogLine& line, const Groups& groups) { add_frame(line, {.function = plain_function(groups[1])}); }},
    {R"(^    (\S+) \((\S+\.py):(\d+)\)$)", read_python_frame},
};

}  // namespace nccl_diag::logs
