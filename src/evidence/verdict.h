#pragma once

#include <compare>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "evidence/causes.h"
#include "evidence/subject.h"

namespace nccl_diag {

enum class Certainty { proved, likely, possible };

/// What holds a stall up, which sets when it is reported and when it may be ended.
enum class StallClass {
    none,     ///< Nothing is stalled: never a reason to end a step.
    unseen,   ///< The awaited ranks are not watched, or it is only a guess which they are.
    working,  ///< They are at work, or in a debugger.
    idle,     ///< They do nothing, but may still come by themselves.
    stuck,    ///< The operation will not finish, though the waiters may give up and recover.
    forever,  ///< The operation cannot finish, and the waiters cannot get out of it.
};

struct Culprit {
    std::optional<int> rank;  ///< Job-wide.
    std::string host;
    std::string device;

    auto operator<=>(const Culprit&) const = default;
};

struct ProcessId {
    int task = 0;
    int pid = 0;

    auto operator<=>(const ProcessId&) const = default;
};

/// A line of evidence or of advice.
struct Detail {
    enum Kind : std::uint8_t {
#define DETAIL(name, text) name,
#include "evidence/details.def"
    };

    Kind kind = text;
    Subject subject;

    bool operator==(const Detail&) const = default;
};

using Details = std::vector<Detail>;

/// What a slow job loses.
struct Cost {
    std::uint64_t first_step = 0;  ///< Of the slowdown; 0 if the job was slow from its start.
    Seconds before = 0;            ///< The time of a training step before it, or else as it could be.
    Seconds after = 0;
    double gpu_hours = 0;
    bool ended = false;

    double share() const { return before > 0 ? after / before - 1 : 0; }
    bool operator==(const Cost&) const = default;
};

/// What the rules conclude, as data. Only report/wording.h turns it into sentences.
struct Verdict {
    enum class When : std::uint8_t { now, earlier, earlier_run };

    Reason reason = Reason::no_fault;
    Cause cause = cause_of(reason);
    Requeue requeue = row_of(cause).requeue;
    Certainty certainty = Certainty::proved;
    Subject subject;  ///< Of the reason's summary and advice.
    std::vector<Culprit> culprits;
    Details details;
    Details next;  ///< If empty, the reason's own advice.
    StallClass stall_class = StallClass::none;
    Seconds stalled_for = 0;
    std::string place;               ///< Where the culprit is in its code, if known.
    std::vector<ProcessId> stalled;  ///< All who wait in its stall or are awaited there, sorted.
    When when = When::now;
    std::optional<Cost> cost;

    bool operator==(const Verdict&) const = default;
};

/// A verdict in sentences, as it is shown, and as a step's evidence keeps one that was reported.
struct VerdictText {
    Cause cause = Cause::healthy;
    Certainty certainty = Certainty::proved;
    std::string summary;
    std::vector<Culprit> culprits;
    std::vector<std::string> details;
    std::vector<std::string> next;
    StallClass stall_class = StallClass::none;
    Seconds stalled_for = 0;
    std::string place;
    std::optional<Cost> cost;

    bool operator==(const VerdictText&) const = default;
};

struct Diagnosis {
    Verdict verdict;
    std::vector<Verdict> findings;

    bool operator==(const Diagnosis&) const = default;
};

std::string_view id_of(Certainty certainty);

/// A verdict that will be shown in exactly these sentences. It asks for no requeue.
Verdict as_reported(const VerdictText& text);

/// One for each rank, and one for each host on which no rank is known. Sorted.
std::vector<Culprit> culprits_of(const RankIds& ids);

}  // namespace nccl_diag
