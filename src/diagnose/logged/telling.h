#pragma once

#include "diagnose/logged/log_index.h"

namespace nccl_diag::logged {

/// One for each rank, and one for each host on which no rank is known.
std::vector<Culprit> culprits_of(const LineOrigins& origins);
LineOrigins hosts_of(LineOrigins origins);

/// "rank 2 on n3", "ranks 4-7", "n3", or `nobody` if nothing is known of them.
std::string name_of(const LineOrigins& origins, std::string_view nobody = "a rank");

/// Adds "job.log:12: rank 2 on n3: ..." to the details, unless it is there already.
void cite(Verdict& verdict, const Quote& quote, const LineOrigin& origin = {});
/// Cites the first few, each from another speaker or with other words.
void cite(Verdict& verdict, const Clues& clues, std::size_t most = 3);
/// Says where the party's stack is, if there is one.
void cite_stack(Verdict& verdict, const Party& party);

/// What to set so that the next hang shows more.
std::vector<std::string> ways_to_capture_more();

}  // namespace nccl_diag::logged
