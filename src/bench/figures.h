#pragma once

#include <cstdint>

#include "present/findings.h"

// The benchmark's arithmetic and judgement, which need no GPU. Bad values throw std::invalid_argument.
namespace nccl_diag::bench {

enum class Collective { all_reduce, all_gather, reduce_scatter, broadcast, all_to_all, send_receive };

std::string name_of(Collective collective);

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
    double mean = 0, least = 0, median = 0, high = 0;  ///< `high` is the 99th percentile.
    std::uint64_t wrong = 0;
};

struct Measurement {
    int ranks = 1;
    std::string nccl, gpu;
    std::vector<Row> rows;
    std::vector<std::string> hosts, wrong_on;
    std::vector<std::string> transports;  ///< Of all ranks: "P2P", "NET/IB/GDRDMA".
    double link_gigabits = 0;             ///< What the slowest node's ranks can use; 0 if unknown.
};

std::string heading_text();
std::string row_text(const Row& row, int ranks);
std::string summary_text(const Measurement& measured);

/// `net` is the preset that was asked for. `baseline` is an earlier result, or null.
HealthFindings judge(const Measurement& measured, const std::string& net, const Document& baseline,
                     int slow_percent);

Document result_document(const Measurement& measured, const HealthFindings& findings);

}  // namespace nccl_diag::bench
