#include "bench/figures.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <stdexcept>

#include "util/format.h"
#include "util/strings.h"

namespace nccl_diag::bench {
namespace {

constexpr const char* collective_names[] = {"all-reduce", "all-gather", "reduce-scatter",
                                            "broadcast",  "all-to-all", "send-receive"};
constexpr std::string_view size_units = "kmg";
constexpr double max_size = 256.0 * (1 << 30);

std::string simplified(std::string_view text, std::string_view dropped) {
    std::string kept;
    for (const char letter : text) {
        if (dropped.find(letter) == std::string_view::npos)
            kept += static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    }
    return kept;
}

std::vector<std::string> between_commas(const std::string& text) {
    std::vector<std::string> parts;
    for (std::size_t start = 0; start <= text.size(); start += parts.back().size() + 1)
        parts.push_back(text.substr(start, text.find(',', start) - start));
    return parts;
}

double algorithm_rate(const Row& row) {
    return row.mean > 0 ? static_cast<double>(row.bytes) / row.mean / 1e9 : 0;
}

double best_bus_rate(const Measurement& measured) {
    double best = 0;
    for (const Row& row : measured.rows)
        best = std::max(best, algorithm_rate(row) * bus_factor(row.collective, measured.ranks));
    return best;
}

/// Whether a transport that NCCL logged is one that the preset means.
bool transport_fits(const std::string& net, const std::string& transport) {
    const bool remote = transport.starts_with("NET/");
    if (net == "ib") return transport != "NET/Socket";
    if (net == "socket") return !remote || transport == "NET/Socket";
    if (net == "nvlink" || net == "pcie") return remote || transport == "P2P";
    return net != "shm" || remote || transport == "SHM";
}

void compare_with_baseline(HealthFindings& findings, const Measurement& measured, const Document& baseline,
                           int slow_percent) {
    const bool alike = baseline["ranks"].integer() == measured.ranks &&
                       baseline["hosts"].items().size() == measured.hosts.size();
    bool compared = false;
    for (const Row& row : measured.rows) {
        for (const Document& old : baseline["rows"].items()) {
            const double before = old["algorithm_gb_per_s"].number();
            if (!alike || old["operation"].text() != name_of(row.collective) ||
                old["bytes"].number() != static_cast<double>(row.bytes) || before <= 0)
                continue;
            compared = true;
            const double percent = 100 * algorithm_rate(row) / before;
            if (percent >= slow_percent) continue;
            findings.push_back(
                {.cause = "below-baseline",
                 .summary = fmt::format("{} of {} runs at {:.0f}% of the baseline: {:.3g} GB/s, not {:.3g}",
                                        name_of(row.collective), size_text(row.bytes), percent,
                                        algorithm_rate(row), before),
                 .next = "`nccl-diag sweep` on these nodes tells which is slow",
                 .proved = false});
        }
    }
    if (compared) return;
    findings.push_back(
        {.cause = "unknown",
         .summary = "nothing was compared: the baseline has other operations, sizes, ranks or nodes",
         .next = "save one from a run of this shape with --save",
         .error = false});
}

}  // namespace

std::string name_of(Collective collective) {
    return collective_names[static_cast<int>(collective)];
}

std::vector<Collective> parse_collectives(const std::string& text) {
    std::vector<Collective> chosen;
    for (const std::string& part : between_commas(text)) {
        std::string word = simplified(part, " -_/");
        if (word == "sendrecv") word = "sendreceive";
        const std::size_t before = chosen.size();
        for (std::size_t index = 0; index < std::size(collective_names); ++index) {
            if (word == "all" || word == simplified(collective_names[index], "-"))
                chosen.push_back(static_cast<Collective>(index));
        }
        if (chosen.size() > before) continue;
        throw std::invalid_argument(
            "an operation must be all-reduce, all-gather, reduce-scatter, broadcast, "
            "all-to-all, send-receive or all, not '" +
            part.substr(0, 40) + "'");
    }
    return chosen;
}

std::uint64_t parse_size(const std::string& text) {
    const std::string word = simplified(text, " ");
    double size = 0;
    const char* end = word.data() + word.size();
    std::string_view unit(std::from_chars(word.data(), end, size, std::chars_format::fixed).ptr, end);
    if (const auto power = unit.empty() ? std::string_view::npos : size_units.find(unit[0]);
        power != std::string_view::npos) {
        size *= static_cast<double>(std::uint64_t{1} << 10 * (power + 1));
        unit.remove_prefix(unit.substr(1) == "ib" ? 2 : 1);
    }
    if ((unit.empty() || unit == "b") && size >= 4 && size <= max_size)
        return static_cast<std::uint64_t>(size);
    throw std::invalid_argument("a size must be from 4 to 256G, such as 4096, 1M or 1G, not '" +
                                text.substr(0, 40) + "'");
}

std::vector<std::uint64_t> parse_sizes(const std::string& text) {
    std::vector<std::uint64_t> sizes;
    for (const std::string& part : between_commas(text)) {
        const std::size_t colon = part.find_first_of(":-", 1);
        const std::uint64_t first = parse_size(part.substr(0, colon));
        const std::uint64_t last = colon == std::string::npos ? first : parse_size(part.substr(colon + 1));
        if (last < first) throw std::invalid_argument("a range of sizes must rise, unlike '" + part + "'");
        for (std::uint64_t size = first; size < last; size *= 4)
            sizes.push_back(size);
        sizes.push_back(last);
    }
    return sizes;
}

std::string size_text(std::uint64_t bytes) {
    std::size_t power = 0;
    for (; power < size_units.size() && bytes % 1024 == 0; ++power)
        bytes /= 1024;
    return std::to_string(bytes) + (power == 0 ? "" : std::string(1, "KMG"[power - 1]));
}

double bus_factor(Collective collective, int ranks) {
    if (collective == Collective::broadcast || collective == Collective::send_receive) return 1;
    return (collective == Collective::all_reduce ? 2.0 : 1.0) * (ranks - 1) / ranks;
}

std::string heading_text() {
    return "Operation             Size     mean us    least us   median us      99% us  algbw GB/s  busbw "
           "GB/s   Wrong\n";
}

std::string row_text(const Row& row, int ranks) {
    return fmt::format("{:<14}{:>12}{:>12.1f}{:>12.1f}{:>12.1f}{:>12.1f}{:>12.3f}{:>12.3f}{:>8}\n",
                       name_of(row.collective), size_text(row.bytes), row.mean * 1e6, row.least * 1e6,
                       row.median * 1e6, row.high * 1e6, algorithm_rate(row),
                       algorithm_rate(row) * bus_factor(row.collective, ranks), row.wrong);
}

std::string summary_text(const Measurement& measured) {
    if (measured.ranks == 1) return "\nOne rank uses no transport: these are copies within its GPU.\n";
    std::string text = "\nTransport: " +
                       (measured.transports.empty() ? "NCCL's log does not say"
                                                    : printable(list_text(measured.transports, 8))) +
                       '\n';
    if (measured.link_gigabits > 0) {
        text += fmt::format("The best bus bandwidth is {:.0f}% of the links' {:.0f} Gb/s per node.\n",
                            800 * best_bus_rate(measured) / measured.link_gigabits, measured.link_gigabits);
    }
    return text;
}

HealthFindings judge(const Measurement& measured, const std::string& net, const Document& baseline,
                     int slow_percent) {
    HealthFindings findings;
    // Those that saw wrong values need not have made them.
    if (!measured.wrong_on.empty()) {
        findings.push_back({"wrong-values", "wrong values arrived on " + list_text(measured.wrong_on),
                            "`nccl-diag sweep` on these nodes tells which one corrupts them"});
    }
    for (const std::string& transport : measured.transports) {
        if (transport_fits(net, transport)) continue;
        findings.push_back({"transport-mismatch",
                            fmt::format("{} was asked for, but NCCL used {}", net, transport),
                            "run `nccl-diag env` and `nccl-diag topo` on these nodes"});
    }
    if (baseline.known()) compare_with_baseline(findings, measured, baseline, slow_percent);
    return findings;
}

Document result_document(const Measurement& measured, const HealthFindings& findings) {
    Document rows = Document::list();
    for (const Row& row : measured.rows) {
        rows.push(Document::object(
            {{"operation", name_of(row.collective)},
             {"bytes", row.bytes},
             {"operations", row.operations},
             {"mean_us", row.mean * 1e6},
             {"least_us", row.least * 1e6},
             {"median_us", row.median * 1e6},
             {"p99_us", row.high * 1e6},
             {"algorithm_gb_per_s", algorithm_rate(row)},
             {"bus_gb_per_s", algorithm_rate(row) * bus_factor(row.collective, measured.ranks)},
             {"wrong", row.wrong}}));
    }
    Document result = findings_document(findings);
    result.add("ranks", measured.ranks).add("hosts", measured.hosts).add("nccl", measured.nccl);
    result.add("gpu", measured.gpu).add("transports", measured.transports);
    result.add("link_gigabits", measured.link_gigabits > 0 ? Document(measured.link_gigabits) : Document());
    return result.add("rows", rows);
}

}  // namespace nccl_diag::bench
