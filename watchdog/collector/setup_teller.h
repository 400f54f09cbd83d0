#pragma once

#include <set>

#include "collector/voice.h"

namespace nccl_diag {

/// Tells what is amiss in the step's set-up, each thing once, however many ranks have it.
class SetupTeller {
  public:
    /// Unless `at_once`, it gives the other tasks a moment to report the same.
    void tell(const Evidence& evidence, Voice& voice, bool at_once = false);

  private:
    std::size_t digest_ = 0;  ///< Of all that the notices depend on.
    std::optional<Moment> changed_at_;
    bool launch_told_ = false;
    std::set<std::string> told_;
};

}  // namespace nccl_diag
