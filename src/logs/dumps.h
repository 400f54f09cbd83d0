#pragma once

#include <string_view>

#include "logs/casebook.h"
#include "logs/values.h"

namespace nccl_diag::logs {

/// PyTorch's, whose rank is the number that ends the file's name. Throws UnreadableInput if it is none.
void read_flight_record(Casebook& book, Value dump);

/// What NCCL_TOPO_DUMP_FILE writes.
void read_topology(Casebook& book, std::string_view xml);

}  // namespace nccl_diag::logs
