#pragma once

#include "evidence/step.h"
#include "evidence/verdict.h"
#include "report/pseudonyms.h"

namespace nccl_diag {

/// Teaches `names` the hosts, users and paths of a run. Learn from all that one report shows, then redact.
void learn_names(const Evidence& evidence, const Diagnosis& diagnosis, Pseudonyms& names);

void redact(Evidence& evidence, Diagnosis& diagnosis, Pseudonyms& names);

}  // namespace nccl_diag
