#pragma once

#include <optional>
#include <set>
#include <string>

#include "collector/console.h"

namespace nccl_diag {

/// Prints what the user should know that is no verdict. Each notice is printed once, however many ranks
/// it concerns.
class Notices {
  public:
    Notices(Console& console, bool probe_wanted) : console_(console), probe_wanted_(probe_wanted) {}

    /// Problems in the step's set-up. Unless `at_once`, it gives the other tasks a moment to report the same.
    void print_setup(const Evidence& evidence, bool at_once = false);
    /// Tasks that have no agent in contact, and ranks that use NCCL without the probe.
    void print_unwatched(const Evidence& evidence, bool out_of_descriptors);

  private:
    Console& console_;
    bool probe_wanted_;
    std::size_t digest_ = 0;  ///< Of all that the set-up notices depend on.
    std::optional<Moment> changed_at_;
    std::set<std::string> reported_;
    bool launch_reported_ = false;
    bool unwatched_reported_ = false;
    bool unprobed_reported_ = false;
};

}  // namespace nccl_diag
