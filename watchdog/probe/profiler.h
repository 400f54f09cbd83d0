#pragma once

namespace nccl_diag::probe {

/// The probe's own table for that version of NCCL's profiler interface; null if it has none.
const void* own_profiler(int version);

}  // namespace nccl_diag::probe
