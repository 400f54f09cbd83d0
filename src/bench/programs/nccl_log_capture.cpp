#include "bench/programs/nccl_log_capture.h"

#include <sys/mman.h>

#include <algorithm>
#include <numeric>

#include "logs/formats/nccl_log.h"
#include "util/files.h"
#include "util/strings.h"

namespace nccl_diag::bench {
namespace {

constexpr std::size_t max_log_length = std::size_t{256} << 20;

double rate_in(const std::string& path) {
    return std::max(0.0, std::strtod(file_text(path).c_str(), nullptr));
}

}  // namespace

NcclLogCapture::NcclLogCapture() : file_(memfd_create("nccl-log", MFD_CLOEXEC)) {
    // The watchdog asks for INFO too, but into a file.
    wanted_ = is_one_of(upper(getenv_text("NCCL_DEBUG")), {"INFO", "TRACE"}) &&
              getenv("NCCL_DEBUG_FILE") == nullptr;
    setenv("NCCL_DEBUG", "INFO", 1);
    setenv("NCCL_DEBUG_FILE", path().c_str(), 1);
    if (!wanted_) setenv("NCCL_DEBUG_SUBSYS", "INIT,NET,P2P,SHM", 1);
}

std::string NcclLogCapture::path() const {
    return "/proc/self/fd/" + std::to_string(file_.get());
}

Strings NcclLogCapture::whole_lines() const {
    Strings lines = split_fields(read_file(path(), max_log_length).value_or(""), '\n');
    lines.pop_back();
    return lines;
}

LogFacts NcclLogCapture::facts() const {
    Process process;
    for (const std::string& line : whole_lines()) {
        if (const auto parsed = parse_nccl_line(line)) absorb_nccl_line(process, *parsed, {});
    }
    return process.log;
}

void NcclLogCapture::forward() const {
    for (const std::string& line : whole_lines()) {
        if (wanted_ || has(line, " NCCL WARN ")) write_all(STDERR_FILENO, line + '\n');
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
