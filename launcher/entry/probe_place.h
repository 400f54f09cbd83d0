#pragma once

#include <string>

#include "launcher/container_env.h"

namespace nccl_diag {

/// A path at which this container's programs load the probe without a word, or empty. It may make a copy, and
/// leaves our own environment changed.
std::string place_probe(const ContainerEnv& container, const Variables& inside);

/// `variables` without the probe in LD_PRELOAD, where a script may have kept it in a value of its own.
Variables without_probe(Variables variables);

}  // namespace nccl_diag
