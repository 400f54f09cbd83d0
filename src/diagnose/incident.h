#pragma once

#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "diagnose/event_index.h"
#include "diagnose/job_view.h"
#include "evidence/verdict.h"

namespace nccl_diag {

/// A transport that does not work at all stops one of the first few collectives.
inline constexpr std::uint64_t first_collectives = 3;

/// What a front end has to show for an observation. The verdict on that observation inherits it.
struct Support {
    Certainty certainty = Certainty::likely;
    Details details;
    StallClass stall_class = StallClass::none;
    Seconds stalled_for = 0;
    std::string place;
};

/// Ranks that others wait for, and that wait for nobody: the roots of the wait graph.
struct Absence {
    RankIds awaited;  ///< Empty if the evidence does not show who they are.
    RankIds waiters;
    WaitSite site;
    Doing doing = Doing::unknown;   ///< What the first of the awaited does.
    bool is_out_of_action = false;  ///< They are frozen or out of reach, and so cannot do their part.
    bool issued = false;            ///< They have issued the operation, and their GPUs have not begun it.
    bool may_be_waiting = false;    ///< They may wait unseen, or only some of them may be needed.
    bool is_majority = false;       ///< They are most of the communicator, and all at one place.
    bool at_several_sites = false;  ///< Not all are awaited at `site`. The details say where each is.
    bool is_snapshot = false;  ///< It comes from one look of NCCL's RAS, which a job that runs also gives.
    std::int64_t missing = 0;  ///< How many are awaited and of how many, where only that is known.
    std::int64_t total = 0;
    Support support;
};

/// Ranks that ended before the others were done with them.
struct Death {
    enum class Kind {
        own_failure,        ///< No other rank can have caused it.
        own_failure_first,  ///< The same, and the others failed after it.
        first_to_end,       ///< No complaint explains its end.
        after_error,        ///< NCCL had handed it an error.
        after_peer,         ///< It had only reported that a peer was gone.
        left_comm,          ///< NCCL's RAS says so.
        finished,
        last_error,  ///< Nothing shows its end, but the job did no work after its error.
    };

    Kind kind = Kind::own_failure;
    RankIds who;
    std::optional<Exit> exit;  ///< Absent for an exception, whose class is `exception`, or a `reason`.
    std::string exception;
    std::optional<Reason> reason;  ///< What the line names by itself.
    bool is_every_worker = false;  ///< As many processes printed it as a launcher has spoken of.
    WaitSite site;                 ///< Where the others wait for it, if they do.
    Support support;
};

/// Waits that form a cycle. The ranks of each link are awaited at its site, and wait at that of the next.
struct Cycle {
    struct Link {
        RankIds ranks;
        WaitSite site;
    };

    std::vector<Link> links;
    Support support;
};

/// A wait for which no absent rank is known.
struct OpenWait {
    WaitSite site;
    ProcRefs procs;           ///< Those who wait in it.
    bool all_inside = false;  ///< Otherwise the evidence does not show whom it waits for.
    bool moving = false;      ///< Data still moves between them.
    bool presumed = false;    ///< The ranks are only seen to wait for their GPUs.
    bool may_be_p2p = false;  ///< Nothing speaks against a fault of the links between GPUs.
    RankIds starting;         ///< Those that are still starting CUDA, before the rendezvous.
    std::int64_t inside = 0;  ///< How many ranks a log shows inside, and of how many.
    std::int64_t total = 0;
    Support support;
};

/// What the ranks of a communicator issued as one collective.
struct Disagreement {
    struct Side {
        RankIds ranks;
        std::optional<Operation> operation;
        Quote quote;
        CallPlace called;
        bool is_routine = false;       ///< Its ranks had often called from there before.
        bool resumes_routine = false;  ///< They have since gone on to a place that is routine.
    };

    /// The sides had called an earlier collective from different places, though with the same shape.
    struct SiteDivergence {
        std::uint64_t number = 0;
        CallPlace majority;
        CallPlace minority;
    };

    WaitSite site;
    std::vector<Side> sides;  ///< At least two.
    std::size_t yet_to_vote = 0;
    Support support;
    RankIds odd;  ///< In a tie, those that other evidence singles out.
    std::optional<SiteDivergence> divergence;
};

/// Ranks that hold different numbers for the same process group, or the same number for different ones.
struct GroupDisagreement {
    RankIds odd;  ///< Empty if none stands out.
    Support support;
};

/// A job that was advancing, in which no operation is pending and no rank works.
struct StillJob {
    RankIds ranks;             ///< Those that have not ended.
    RankIds odd;               ///< The few that are not where most are.
    bool is_finished = false;  ///< No collective can follow.
    Support support;
};

/// A finding of our own checks that would explain the incident.
struct SetupFault {
    Reason reason = Reason::wrong_setting;
    Finding finding;
    RankIds who;
    Support support;
};

/// One stall or failure as a front end sees it, in terms that do not depend on where the evidence came from.
/// A front end leaves out whatever it knows to be an effect or too old.
struct Incident {
    const JobView& job;
    bool live = false;  ///< Agents saw its events, so all of them are of this job and in a known order.
    ProcRefs procs;     ///< The ranks that it concerns, sorted.
    EventIndex events;
    int world_size = 0;          ///< 0 if unknown.
    int workers = 0;             ///< How many processes a launcher's lines speak of.
    bool outlived_init = false;  ///< The job got through its first collectives, and then only timed out.
    bool held_by_nccl =
        false;  ///< Every rank is inside NCCL or was failed by it, so the network may be at fault.

    std::vector<SetupFault> setup_faults;
    std::vector<Death> deaths;
    std::optional<ProcRef>
        finished;  ///< A rank that is awaited in a collective, though it is done with NCCL.
    std::optional<Disagreement> disagreement;
    std::optional<Absence> absence;
    std::optional<Cycle> cycle;
    std::optional<OpenWait> open_wait;
    std::optional<GroupDisagreement> group_disagreement;
    std::optional<StillJob> still_job;

    std::size_t host_count() const;

    /// Whether the job has several hosts, and all of them report the same. That is their set-up's doing.
    bool is_on_every_host(const Events& reports) const;

    /// The one of `procs` that has this job-wide rank.
    std::optional<ProcRef> find_rank(int rank) const;
    RankId id_of_rank(int rank) const;
};

/// Runs every rule. Gives the verdict whose reason stands first in the table of causes, and then those of
/// other causes that cannot be its effects. Empty if no rule speaks.
std::vector<Verdict> judge(const Incident& incident);

/// A verdict that blames `subject.who`.
Verdict verdict_on(Reason reason, Subject subject, Support support = {});

/// For a reason whose cause depends on where it is seen.
void set_cause(Verdict& verdict, Cause cause);

/// The same ranks, by their hosts alone.
RankIds hosts_of(RankIds ids);

/// Quotes a line, if there is one.
void cite(Details& details, const Quote& quote, const RankId& origin);

/// Quotes the first few events, each from another origin or with other words.
void cite(Details& details, const Events& events, std::size_t max_count = 3);

}  // namespace nccl_diag
