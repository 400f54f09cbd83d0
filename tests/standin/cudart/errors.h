#pragma once

#include <cuda_runtime.h>

namespace standin {

/// Keeps `error` for cudaGetLastError(), and returns it.
cudaError_t remember(cudaError_t error);

}  // namespace standin
