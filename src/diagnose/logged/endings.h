#pragma once

#include <optional>

#include "diagnose/logged/log_index.h"

namespace nccl_diag {

/// Only an end that the files show: a test that passed, a launcher or a trainer that says so, or every rank
/// closing all its communicators.
std::optional<Verdict> ended_well(const LogIndex& log);

/// For a log on which no rule speaks: its errors, its last lines and what they show.
Verdict unknown_ending(const LogIndex& log);

/// Quotes the errors that the verdict does not, so that it never says less than `grep Error` would.
void add_other_errors(const LogIndex& log, Verdict& verdict);

}  // namespace nccl_diag
