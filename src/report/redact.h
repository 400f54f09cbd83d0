#pragma once

#include "evidence/comparison.h"
#include "evidence/step.h"
#include "evidence/verdict.h"
#include "report/pseudonyms.h"

namespace nccl_diag {

/// Teaches `names` the hosts, users and paths of a run. Learn from all that one report shows, then redact.
void learn_names(const Evidence& evidence, const Diagnosis& diagnosis, Pseudonyms& names);

/// Also hides what looks like a password or a token.
void redact(Evidence& evidence, Diagnosis& diagnosis, Pseudonyms& names);
void redact(Comparison& comparison, Pseudonyms& names);

}  // namespace nccl_diag
