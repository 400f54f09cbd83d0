// Files between dividers, each with its name on its first line.
#include "logs_target.h"

#include <algorithm>

#include "../unit/post_mortem/cases.h"
#include "events/kernel_log.h"
#include "logs/formats/nccl_log.h"
#include "logs/reader.h"
#include "scratch_folder.h"
#include "shown.h"
#include "util/strings.h"

namespace nccl_diag::fuzz {
namespace {

/// Whatever the input says, this is a file in the present folder.
std::string file_name_from(std::string_view line) {
    std::string name(line.substr(0, 64));
    std::ranges::replace_if(
        name, [](char letter) { return letter == '/' || letter == '\0'; }, '_');
    return name.find_first_not_of(".-") == std::string::npos ? "log" : name;
}

/// As an agent reads NCCL's log and the kernel's while the job runs.
void follow_lines(std::string_view text) {
    Process process;
    for (; !text.empty(); text = after(text, "\n")) {
        const Exact line(until(text, "\n"));
        if (const auto parsed = parse_nccl_line(line.view())) absorb_nccl_line(process, *parsed, {});
        parse_kernel_line(line.view());
    }
}

Input run_logs(std::string_view input) {
    follow_lines(input);
    return diagnose_and_show(evidence_in_logs(input), input.size());
}

std::vector<std::string> logs_seeds() {
    std::vector<std::string> seeds;
    for (const log_cases::Case& one : log_cases::all_cases()) {
        std::vector<std::string> files;
        for (const auto& [name, content] : one.files) {
            files.push_back(fmt::format("{}\n{}", name, content));
        }
        seeds.push_back(joined(files));
    }
    const auto recorded = [](const std::string& name) {
        return name + '\n' + log_cases::content_of(log_cases::here + "recordings/" + name);
    };
    for (const char* name : {"never-calls-init.log", "ras-behind.txt", "ras-killed.txt"}) {
        seeds.push_back(recorded(name));
    }
    seeds.push_back(
        joined<std::string>({recorded("stacks/native-stack.1.txt"), recorded("stacks/native-stack.2.txt")}));
    seeds.emplace_back(R"(ras
{"communicators_count": 1, "communicators": [{"hash": "0x1", "size": 3, "missing_ranks": [{"rank": 2}], "ranks": [
{"rank": 0, "pid": 5, "collective_counts": {"AllReduce": 9}}, {"rank": 1, "collective_counts": {"AllReduce": 8}}]}]})");
    seeds.emplace_back(R"(trace_1
{"entries": [{"process_group": ["0", "default_pg"], "collective_seq_id": 4, "profiling_name": "nccl:all_reduce",
"input_sizes": [[8]], "state": "scheduled"}], "pg_config": {"0": {"ranks": "[0, 1, 2]"}}})");
    seeds.emplace_back(R"(topo.xml
<system version="1"><pci busid="0000:10:00.0" link_width="16"><gpu sm="80"><nvlink count="12"/></gpu></pci>
<pci busid="0000:11:00.0" link_width="8"><gpu sm="80"><nvlink count="10"/></gpu></pci>)");
    using namespace std::string_view_literals;
    // The same two letters as UTF-16, which is refused, and as gzip and zstd.
    for (const std::string_view packed :
         {"\xff\xfex\0\n\0"sv,
          "\x1f\x8b\x08\0\0\0\0\0\0\x03\x01\x02\0\xfd\xffx\n\x1f\x08\xea\x46\x02\0\0\0"sv,
          "\x28\xb5\x2f\xfd\x20\x02\x11\0\0x\n"sv}) {
        seeds.push_back(fmt::format("packed\n{}", packed));
    }
    return seeds;
}

std::string_view some_line(std::string_view text, Random& random) {
    const std::size_t start = text.rfind('\n', random() % text.size()) + 1;
    return text.substr(start, std::min(text.find('\n', start), text.size() - 1) + 1 - start);
}

/// Whole lines come and go, since coverage gives no lead through a regular expression.
std::optional<std::string> mutate_logs(std::string_view input, Random& random) {
    static const std::vector<std::string> seeds = logs_seeds();
    if (input.empty() || random() % 2 == 0) return std::nullopt;
    const std::string_view old = some_line(input, random);
    const std::string_view source = random() % 2 == 0 ? input : seeds[random() % seeds.size()];
    const std::string_view fresh = random() % 4 == 0 ? "" : some_line(source, random);
    return std::string(input).replace(old.data() - input.data(), random() % 2 == 0 ? 0 : old.size(), fresh);
}

}  // namespace

Evidence evidence_in_logs(std::string_view input) {
    const ScratchFolder folder;
    LogReader reader({[](const std::string&) {}, [](std::uint64_t) {}});
    for (const std::string_view part : parts_of(input)) {
        const std::string name = file_name_from(until(part, "\n"));
        std::ofstream(name, std::ios::binary) << after(part, "\n");
        reader.read(name);
    }
    return reader.finish();
}

const Target logs_target{"logs", run_logs, logs_seeds, mutate_logs};

}  // namespace nccl_diag::fuzz
