#pragma once

#include <cstdio>

namespace nccl_diag::probe {

/// The part of a log at INFO or above that the user has asked for.
enum class UserLog { nothing, version, warnings, everything };

/// A stream that copies all to the ledger, and what is `shown` to `user_file`, which it closes unless that is
/// stdout. Null if it cannot be made. There is one at a time.
FILE* open_log_stream(FILE* user_file, UserLog shown, int release);

/// Below INFO, NCCL prints its version only in a process that is rank 0 of some communicator. This says that
/// it is, and shows the version now or once it has been logged.
void show_version_line();

}  // namespace nccl_diag::probe
