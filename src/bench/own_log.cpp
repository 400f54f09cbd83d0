#include "bench/own_log.h"

#include <strings.h>
#include <sys/mman.h>

#include <algorithm>
#include <numeric>

#include "logs/formats/nccl_log.h"
#include "util/files.h"
#include "util/strings.h"

namespace nccl_diag::bench {
namespace {

constexpr std::size_t max_own_log_length = std::size_t{256} << 20;

std::vector<std::string_view> whole_lines(std::string_view text) {
    std::vector<std::string_view> lines;
    for (; has(text, "\n"); text = after(text, "\n"))
        lines.push_back(until(text, "\n"));
    return lines;
}

double rate_in(const std::string& path) {
    return std::max(0.0, std::strtod(read_file(path).value_or("").c_str(), nullptr));
}

}  // namespace

OwnLog::OwnLog() : file_(memfd_create("nccl-log", MFD_CLOEXEC)) {
    const char* level = getenv("NCCL_DEBUG");
    // The watchdog asks for INFO too, but into a file.
    wanted_ = level != nullptr && getenv("NCCL_DEBUG_FILE") == nullptr &&
              (strcasecmp(level, "INFO") == 0 || strcasecmp(level, "TRACE") == 0);
    setenv("NCCL_DEBUG", "INFO", 1);
    setenv("NCCL_DEBUG_FILE", path().c_str(), 1);
    if (!wanted_) setenv("NCCL_DEBUG_SUBSYS", "INIT,NET,P2P,SHM", 1);
}

std::string OwnLog::path() const {
    return "/proc/self/fd/" + std::to_string(file_.get());
}

LogFacts OwnLog::facts() const {
    Process process;
    const std::string text = read_file(path(), max_own_log_length).value_or("");
    for (const std::string_view line : whole_lines(text)) {
        if (const auto parsed = parse_nccl_line(line)) absorb_nccl_line(process, *parsed, {});
    }
    return process.log;
}

void OwnLog::pass_on() const {
    const std::string text = read_file(path(), max_own_log_length).value_or("");
    for (const std::string_view line : whole_lines(text)) {
        if (wanted_ || has(line, " NCCL WARN ")) write_all(STDERR_FILENO, std::string(line) + '\n');
    }
}

double link_gigabits(const LogFacts& log, std::size_t ranks) {
    if (log.network == "Socket") return rate_in("/sys/class/net/" + log.interface + "/speed") / 1000;
    std::vector<double> rates;
    for (const std::string& adapter : log.adapters) {
        std::string path = "/sys/class/infiniband/";
        path.append(until(adapter, ":")).append("/ports/").append(until(after(adapter, ":"), "/"));
        rates.push_back(rate_in(path + "/rate"));
    }
    std::ranges::sort(rates, std::greater());
    rates.resize(std::min(rates.size(), ranks));
    return std::accumulate(rates.begin(), rates.end(), 0.0);
}

}  // namespace nccl_diag::bench
