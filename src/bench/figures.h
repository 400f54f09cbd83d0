#pragma once

#include <cstdint>
#include <optional>

#include "evidence/finding.h"
#include "util/fields.h"

// The benchmark's arithmetic and judgement, which need no GPU. Bad values throw std::invalid_argument.
namespace nccl_diag::bench {

enum class Collective { all_reduce, all_gather, reduce_scatter, broadcast, all_to_all, send_receive };
NCCL_DIAG_NAMES(Collective, "all-reduce", "all-gather", "reduce-scatter", "broadcast", "all-to-all",
                "send-receive")

/// "all-reduce,sendrecv", or "all". Case, '-', '_' and '/' do not count.
std::vector<Collective> parse_collectives(const std::string& text);

/// "4096", "1M", "1.5 GiB": in powers of 1024, as nccl-tests has them.
std::uint64_t parse_size(const std::string& text);

/// Sizes and ranges between commas. "1M:1G" goes in steps of four.
std::vector<std::uint64_t> parse_sizes(const std::string& text);

std::string size_text(std::uint64_t bytes);

/// What the algorithm's bandwidth is multiplied by to give the bus's, as in nccl-tests.
double bus_factor(Collective collective, int ranks);

/// One operation at one size. Times are in seconds, and the slowest rank's.
struct Row {
    Collective collective = Collective::all_reduce;
    std::uint64_t bytes = 0;
    std::uint64_t operations = 0;
    double mean = 0, min = 0, median = 0, p99 = 0;
    std::uint64_t wrong = 0;

    // In GB/s.
    double algorithm_rate() const { return mean > 0 ? static_cast<double>(bytes) / mean / 1e9 : 0; }
    double bus_rate(int ranks) const { return algorithm_rate() * bus_factor(collective, ranks); }
};

struct Measurement {
    int ranks = 1;
    std::string nccl, gpu;
    std::vector<Row> rows;
    std::vector<std::string> hosts, wrong_on;
    std::vector<std::string> transports;  ///< Of all ranks: "P2P", "NET/IB/GDRDMA".
    double link_gigabits = 0;             ///< What the slowest node's ranks can use; 0 if unknown.
};

/// What is read back from a row of `bench --json`.
struct SavedRow {
    std::string operation;
    std::uint64_t bytes = 0, wrong = 0;
    double algorithm_gb_per_s = 0, bus_gb_per_s = 0;
};

struct Baseline {
    int ranks = 0;
    std::vector<std::string> hosts;
    std::vector<SavedRow> rows;
};

#define F NCCL_DIAG_FIELD
NCCL_DIAG_FIELDS(SavedRow, F(operation), F(bytes), F(wrong), F(algorithm_gb_per_s), F(bus_gb_per_s))
NCCL_DIAG_FIELDS(Baseline, F(ranks), F(hosts), F(rows))
#undef F

/// Reads a file that `bench --save` wrote.
Baseline read_baseline(const std::string& path);

/// `net` is the preset that was asked for.
Findings judge(const Measurement& measured, const std::string& net, const std::optional<Baseline>& baseline,
               int slow_percent);

}  // namespace nccl_diag::bench
