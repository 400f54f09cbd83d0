#include "report/commands/bench.h"

#include <fmt/core.h>

#include "report/commands/findings.h"
#include "util/format.h"
#include "util/strings.h"

namespace nccl_diag::bench {

std::string heading_text(const Measurement& measured) {
    return fmt::format(
        "{}, NCCL {} on {}\n\n"
        "Operation             Size     mean us    least us   median us      99% us  algbw GB/s  busbw GB/s  "
        " Wrong\n",
        count_text(measured.ranks, "rank"), measured.nccl, measured.gpu);
}

std::string row_text(const Row& row, int ranks) {
    return fmt::format("{:<14}{:>12}{:>12.1f}{:>12.1f}{:>12.1f}{:>12.1f}{:>12.3f}{:>12.3f}{:>8}\n",
                       enum_name(row.collective), size_text(row.bytes), row.mean * 1e6, row.min * 1e6,
                       row.median * 1e6, row.p99 * 1e6, row.algorithm_rate(), row.bus_rate(ranks), row.wrong);
}

std::string summary_text(const Measurement& measured, const Findings& findings) {
    if (measured.ranks == 1)
        return "\nOne rank uses no transport: these are copies within its GPU.\n" +
               health_findings_text(findings);
    const std::string transports = printable(list_text(measured.transports, 8));
    std::string text = "\nTransport: " + (transports.empty() ? "NCCL's log does not say" : transports) + '\n';
    if (measured.link_gigabits > 0) {
        double best = 0;
        for (const Row& row : measured.rows)
            best = std::max(best, row.bus_rate(measured.ranks));
        text += fmt::format("The best bus bandwidth is {:.0f}% of the links' {:.0f} Gb/s per node.\n",
                            800 * best / measured.link_gigabits, measured.link_gigabits);
    }
    return text + health_findings_text(findings);
}

std::string result_json(const Measurement& measured, const Findings& findings) {
    OrderedJson rows = OrderedJson::array();
    for (const Row& row : measured.rows) {
        rows.push_back({{"operation", enum_name(row.collective)},
                        {"bytes", row.bytes},
                        {"operations", row.operations},
                        {"mean_us", row.mean * 1e6},
                        {"least_us", row.min * 1e6},
                        {"median_us", row.median * 1e6},
                        {"p99_us", row.p99 * 1e6},
                        {"algorithm_gb_per_s", row.algorithm_rate()},
                        {"bus_gb_per_s", row.bus_rate(measured.ranks)},
                        {"wrong", row.wrong}});
    }
    return health_json(
        findings,
        {{"ranks", measured.ranks},
         {"hosts", measured.hosts},
         {"nccl", measured.nccl},
         {"gpu", measured.gpu},
         {"transports", measured.transports},
         {"link_gigabits", measured.link_gigabits > 0 ? OrderedJson(measured.link_gigabits) : OrderedJson()},
         {"rows", rows}});
}

std::string tcp_json(double gb_per_s, std::uint64_t wrong_blocks) {
    return health_json({}, {{"gb_per_s", gb_per_s}, {"wrong", wrong_blocks}});
}

}  // namespace nccl_diag::bench
