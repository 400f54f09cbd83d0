#pragma once

#include "diagnose/scene.h"

namespace nccl_diag {

/// For evidence that was made from logs and dumps alone.
Diagnosis post_mortem(const Scene& scene);

/// Adds to a watched step's diagnosis what logs and dumps tell. They decide only where it knew just the
/// place.
void add_testimony(const Scene& scene, Diagnosis& diagnosis);

}  // namespace nccl_diag
