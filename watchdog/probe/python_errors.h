#pragma once

#include "probe/session.h"

namespace nccl_diag::probe {

/// Has the errors that PyTorch passes to Python, and what Python writes to stderr, copied to the ledger. The
/// first show an error that the program swallows, and the second the traceback of one that ends it.
void copy_python_errors();

/// Notes the exception that this thread is handling, if any. A `finally` block that closes a communicator may
/// wait there for ever, and the traceback is then never printed.
void note_error_at_closing(Session& session);

}  // namespace nccl_diag::probe
