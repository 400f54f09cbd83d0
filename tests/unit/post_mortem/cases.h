#pragma once

#include <fmt/core.h>

#include <fstream>
#include <sstream>
#include <string>
#include <vector>

// Reads cases.txt.
namespace log_cases {

inline const std::string here = SOURCE_DIR "/tests/unit/post_mortem/";

using Files = std::vector<std::pair<std::string, std::string>>;

struct Case {
    std::string expected;
    std::string name;
    Files files;
    std::vector<std::string> said;
    std::vector<std::string> unsaid;
};

inline std::string content_of(const std::string& path) {
    std::ostringstream content;
    content << std::ifstream(path, std::ios::binary).rdbuf();
    return content.str();
}

inline std::string long_form(const std::string& brief) {
    std::string kind, a, b, c, d;
    std::istringstream(brief) >> kind >> a >> b >> c >> d;
    const std::string torch = "[E1118 20:32:23.955028747 ProcessGroupNCCL.cpp:629] ";
    if (kind == "timeout")
        return torch + fmt::format(
                           "[Rank {0}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum={1}, "
                           "OpType={2}, NumelIn={3}, NumelOut={3}, Timeout(ms)=600000) ran for 600012 "
                           "milliseconds before timing out.",
                           a, b, c, d);
    if (kind == "status")
        return torch +
               fmt::format(
                   "[PG ID {0} PG GUID {0} Rank {1}] Received a dump signal due to a collective timeout from "
                   "rank 0. Last enqueued NCCL work: {2}, last completed NCCL work: {3}.",
                   a, b, c, d);
    if (kind == "call")
        return fmt::format(
            "{}: opCount 0 sendbuff 0x7f00 recvbuff 0x7f00 count {} datatype 7 op 0 root 0 comm 0x55 "
            "[nranks=3] stream 0x66",
            a, b);
    if (kind == "destroy")
        return fmt::format("comm 0x55 rank {} nranks {} cudaDev 0 busId 1b000 - Destroy COMPLETE", a, b);
    return fmt::format(
        "ncclCommInitRank comm 0x55 rank {0} nranks {1} cudaDev 0 nvmlDev 0 busId 1b000 commId "
        "0x9ca74fa6e40df7f4 - Init {2}",
        a, b, kind == "start" ? "START" : "COMPLETE");
}

inline std::vector<Case> all_cases() {
    std::vector<Case> cases;
    std::ifstream file(here + "cases.txt");
    for (std::string line; std::getline(file, line);) {
        if (line.starts_with("=== ")) {
            const std::size_t bar = line.rfind(" | ");
            cases.push_back({line.substr(4, bar - 4), line.substr(bar + 3)});
            continue;
        }
        if (cases.empty() || line.empty()) continue;
        if (line.starts_with("+++ ") || line.starts_with("!!! ")) {
            (line.front() == '+' ? cases.back().said : cases.back().unsaid).push_back(line.substr(4));
            continue;
        }
        Files& files = cases.back().files;
        if (line.starts_with("--- ") || files.empty())
            files.emplace_back(line.starts_with("--- ") ? line.substr(4) : "job.log", "");
        if (const std::size_t open = line.find('{'); open != std::string::npos)
            line = line.substr(0, open) + long_form(line.substr(open + 1, line.size() - open - 2));
        if (!line.starts_with("--- ")) files.back().second += line + '\n';
    }
    return cases;
}

}  // namespace log_cases
