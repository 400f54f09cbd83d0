#pragma once

#include "bench/figures.h"

namespace nccl_diag::bench {

// The table is printed piece by piece, as each row is measured.
std::string heading_text(const Measurement& measured);
std::string row_text(const Row& row, int ranks);
std::string summary_text(const Measurement& measured, const Findings& findings);

/// Also the form of a baseline.
std::string result_json(const Measurement& measured, const Findings& findings);

/// What the TCP test prints for a sweep.
std::string tcp_json(double gb_per_s, std::uint64_t wrong_blocks);

}  // namespace nccl_diag::bench
