#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "evidence/step.h"
#include "evidence/verdict.h"

namespace nccl_diag {

/// How old a stall must be before its verdict or note is reported.
Seconds reported_after(const Verdict& verdict, const Thresholds& thresholds);

/// How old it must be before the step is ended; nothing for never.
std::optional<Seconds> ended_after(const Verdict& verdict, const Thresholds& thresholds);

/// Whether it is only a wait for a rank at work, which is reported as a note and ends nothing.
bool is_note(const Verdict& verdict, const Thresholds& thresholds);

/// Whether any task has had SIGTERM or SIGINT.
bool is_terminated(const Evidence& evidence);

bool is_same_fault(const Verdict& one, const Verdict& other);

struct Decision {
    bool withdraw = false;  ///< Say that the active verdict no longer holds.
    bool save = false;      ///< The verdict has changed, reported or not.
    bool report = false;
    bool end = false;            ///< End the verdict's `stalled` ranks. That closes this verdict.
    std::vector<Verdict> notes;  ///< Findings not reported before.
};

/// Turns each diagnosis in turn into what to say and do. It has a memory, but no clock, file or socket.
class Policy {
  public:
    Decision decide(const Evidence& evidence, const Diagnosis& diagnosis);

    /// The last verdict saved, if it still holds and so must outlast whatever the step's end looks like.
    const Verdict* active_verdict() const { return active_ ? &active_->verdict : nullptr; }

  private:
    struct ActiveVerdict {
        Verdict verdict;
        Moment since;
        bool reported = false;
        bool awaits_hang = false;  ///< It is a mismatch, whose report is held back for a moment.
    };

    std::vector<Verdict> new_notes(const Diagnosis& diagnosis, const Thresholds& thresholds);
    bool is_known_pause(const Verdict& verdict, const Thresholds& thresholds) const;

    std::optional<ActiveVerdict> active_;
    /// The longest of the stalls that were reported and then passed, by cause, place and culprits.
    std::map<std::string, Seconds> longest_pause_;
    std::set<std::string> notes_reported_;
};

/// The nodes to avoid when the job runs again, perhaps none. Nothing if it would only fail the same way.
std::optional<std::vector<std::string>> nodes_to_avoid(const Evidence& evidence, const Verdict& verdict);

}  // namespace nccl_diag
