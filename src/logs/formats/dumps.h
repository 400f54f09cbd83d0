#pragma once

#include <string_view>

#include "logs/assemble/parse_state.h"
#include "logs/input/values.h"

namespace nccl_diag::logs {

/// Reads a dump of PyTorch's flight recorder, whose rank is the number that ends the file's name. Throws
/// UnreadableInput if it is none.
void read_flight_record(ParseState& parsed, Value dump);

/// Reads what NCCL_TOPO_DUMP_FILE writes.
void read_topology(ParseState& parsed, std::string_view xml);

}  // namespace nccl_diag::logs
