#pragma once

#include <optional>

#include "diagnose/logged/log_index.h"

namespace nccl_diag {

// What the log front end finds in lines and dumps, in the terms of an Incident.

std::vector<Death> deaths_in(const LogIndex& log);

/// The first collective in which the ranks of a group issued different operations.
std::optional<Disagreement> disagreement_in(const LogIndex& log, const GroupProgress& group);

/// The ranks that have not come as far as those that wait, by what each says of itself. Gives an absence, a
/// cycle or neither.
void observe_lag(LogIndex& log);

/// Each site at which ranks are awaited gets a few details, until there are this many.
inline constexpr std::size_t max_details_of_sites = 8;

/// Notes that some ranks are awaited at `site`, and gives the details to which their evidence belongs.
inline Details& add_site(std::optional<Absence>& absence, const WaitSite& site) {
    if (!absence) return absence.emplace(Absence{.site = site}).support.details;
    absence->at_several_sites = absence->at_several_sites || site.comm != absence->site.comm;
    return absence->support.details;
}

/// The ranks whose dumps show a collective as pending, though a peer has finished a later one that needs
/// them. Their GPUs have done both, so they are no waiters: their processes can no longer ask their GPUs.
std::optional<Absence> missing_completions(const LogIndex& log, const std::vector<GroupProgress>& groups);

/// The few members of a group that have left no dump, while all the others wait in one collective.
std::optional<Absence> without_dumps(const LogIndex& log, const std::vector<GroupProgress>& groups);

/// The ranks that never came to PyTorch's store or to NCCL's init.
std::optional<Absence> missing_ranks(const LogIndex& log);

/// The few that say nothing, or whose stacks are elsewhere, while all the others wait.
std::optional<Absence> silent_ranks(const LogIndex& log);

/// The operation that ranks say they waited in.
std::optional<OpenWait> open_wait_in(const LogIndex& log);

}  // namespace nccl_diag
