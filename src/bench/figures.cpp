#include "bench/figures.h"

#include <fmt/core.h>

#include <charconv>
#include <stdexcept>

#include "util/files.h"
#include "util/format.h"
#include "util/json.h"
#include "util/strings.h"

namespace nccl_diag::bench {
namespace {

constexpr std::string_view size_units = "kmg";
constexpr double max_size = 256.0 * (1 << 30);

std::string simplified(std::string_view text, std::string_view dropped) {
    return lower(join(split(text, dropped), ""));
}

/// Whether a transport that NCCL logged is one that the preset means.
bool transport_fits(const std::string& net, const std::string& transport) {
    const bool remote = transport.starts_with("NET/");
    if (net == "ib") return transport != "NET/Socket";
    if (net == "socket") return !remote || transport == "NET/Socket";
    if (net == "nvlink" || net == "pcie") return remote || transport == "P2P";
    return net != "shm" || remote || transport == "SHM";
}

void compare_with_baseline(Findings& findings, const Measurement& measured, const Baseline& baseline,
                           int slow_percent) {
    const bool alike = baseline.ranks == measured.ranks && baseline.hosts.size() == measured.hosts.size();
    bool compared = false;
    for (const Row& row : measured.rows) {
        for (const SavedRow& old : baseline.rows) {
            const double before = old.algorithm_gb_per_s;
            if (!alike || old.operation != enum_name(row.collective) || old.bytes != row.bytes || before <= 0)
                continue;
            compared = true;
            const double percent = 100 * row.algorithm_rate() / before;
            if (percent >= slow_percent) continue;
            findings.push_back(
                {.severity = Severity::error,
                 .summary = fmt::format("{} of {} runs at {:.0f}% of the baseline: {:.3g} GB/s, not {:.3g}",
                                        enum_name(row.collective), size_text(row.bytes), percent,
                                        row.algorithm_rate(), before),
                 .next = "`nccl-diag sweep` on these nodes tells which is slow",
                 .cause = "below-baseline",
                 .proved = false});
        }
    }
    if (compared) return;
    findings.push_back(
        {.severity = Severity::warning,
         .summary = "nothing was compared: the baseline has other operations, sizes, ranks or nodes",
         .next = "save one from a run of this shape with --save",
         .cause = "unknown"});
}

}  // namespace

std::vector<Collective> parse_collectives(const std::string& text) {
    constexpr auto names = names_of(Collective{});
    std::vector<Collective> chosen;
    for (const std::string& part : split_fields(text, ',')) {
        std::string word = simplified(part, " -_/");
        if (word == "sendrecv") word = "sendreceive";
        const std::size_t before = chosen.size();
        for (std::size_t index = 0; index < names.size(); ++index) {
            if (word == "all" || word == simplified(names[index], "-"))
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
    for (const std::string& part : split_fields(text, ',')) {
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

Baseline read_baseline(const std::string& path) {
    const auto text = read_plain_file(path, std::size_t{16} << 20);
    if (!text) throw std::invalid_argument("cannot read the baseline " + path);
    const auto saved = parse_json<Baseline>(*text);
    if (!saved || saved->rows.empty())
        throw std::invalid_argument(path + " is not a baseline, as it " +
                                    (saved ? "has no rows" : "is not valid JSON") +
                                    ": make one with `nccl-diag bench --save`");
    return *saved;
}

Findings judge(const Measurement& measured, const std::string& net, const std::optional<Baseline>& baseline,
               int slow_percent) {
    Findings findings;
    // No host is blamed, since those that received wrong values need not have corrupted them.
    if (!measured.wrong_on.empty()) {
        findings.push_back({.severity = Severity::error,
                            .summary = "wrong values arrived on " + list_text(measured.wrong_on),
                            .next = "`nccl-diag sweep` on these nodes tells which one corrupts them",
                            .cause = "wrong-values"});
    }
    for (const std::string& transport : measured.transports) {
        if (transport_fits(net, transport)) continue;
        findings.push_back({.severity = Severity::error,
                            .summary = fmt::format("{} was asked for, but NCCL used {}", net, transport),
                            .next = "run `nccl-diag env` and `nccl-diag topo` on these nodes",
                            .cause = "transport-mismatch"});
    }
    if (baseline) compare_with_baseline(findings, measured, *baseline, slow_percent);
    return findings;
}

}  // namespace nccl_diag::bench
