#pragma once

#include <nccl.h>

namespace standin {

size_t size_of(ncclDataType_t type);
/// As the profiler is told it.
const char* name_of(ncclDataType_t type);

/// Combines `other` into `values`. Averages and a user's reductions are sums here.
void reduce(void* values, const void* other, size_t count, ncclDataType_t type, ncclRedOp_t op);
/// `factor` points to one value of `type`.
void multiply(void* values, size_t count, ncclDataType_t type, const void* factor);
void divide(void* values, size_t count, ncclDataType_t type, int divisor);

}  // namespace standin
