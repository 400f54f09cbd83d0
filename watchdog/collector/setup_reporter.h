#pragma once

#include <set>

#include "collector/console.h"

namespace nccl_diag {

/// Tells what is amiss in the step's set-up, each thing once, however many ranks have it.
class SetupReporter {
  public:
    /// Unless `at_once`, it gives the other tasks a moment to report the same.
    void report(const Evidence& evidence, Console& console, bool at_once = false);

  private:
    std::size_t digest_ = 0;  ///< Of all that the notices depend on.
    std::optional<Moment> changed_at_;
    bool launch_reported_ = false;
    std::set<std::string> reported_;
};

}  // namespace nccl_diag
