#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "agent/ledger_reader.h"

/// The agent's end of the probe's socket, and nothing else of it.
class FakeAgent {
  public:
    FakeAgent();

    /// The value for NCCL_DIAG_AGENT.
    const std::string& address() const { return address_; }

    /// The next ledger that has been sent, if one comes within `timeout`.
    std::optional<nccl_diag::LedgerReader> take_ledger(double timeout = 0);

    /// Starts a program under the probe, with `variables` ("NAME=VALUE") in place of any of the same name.
    pid_t launch(const std::vector<std::string>& command,
                 const std::vector<std::string>& variables = {}) const;

  private:
    nccl_diag::Descriptor listener_;
    std::string address_;
};

/// The probe of this build tree, wherever the tree has been moved.
std::string probe_path();
