#pragma once

#include "evidence/overview.h"
#include "evidence/step.h"
#include "evidence/verdict.h"

namespace nccl_diag {

Overview overview_of(const Evidence& evidence, const Diagnosis& diagnosis);

}  // namespace nccl_diag
