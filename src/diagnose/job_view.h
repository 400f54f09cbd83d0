#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "diagnose/waits/wait_graph.h"
#include "evidence/roster.h"
#include "evidence/verdict.h"

namespace nccl_diag {

/// A place in the roster: neither a job-wide rank nor a rank within a communicator.
enum class ProcRef : std::uint32_t {};
using ProcRefs = std::vector<ProcRef>;

struct CommMember {
    ProcRef proc;
    const Communicator* comm;
};

/// What each of its ranks knows of one communicator.
struct CommMembers {
    std::vector<CommMember> members;
    bool sees_gpu = true;  ///< The profiler's word on the GPU's progress holds for every member.
    /// Some have called an all-to-all, a gather or a scatter, and some have posted sends or receives. These
    /// may meet each other, so the members' calls need not be the same.
    bool mixes_exchanges = false;
    std::uint64_t fewest_collectives = UINT64_MAX;

    /// The collectives that a member has called and that every other must call too.
    std::uint64_t collectives_of(const Communicator& comm) const {
        return comm.calls.count - (mixes_exchanges ? std::min(comm.exchanges, comm.calls.count) : 0);
    }
};

/// A rank that stands still for less than this is only between two operations.
inline constexpr Seconds min_wait = 1;

/// The evidence, indexed for the rules.
///
/// Once Slurm has signalled the step, or a rank has given up waiting, all that follows is an effect. The
/// view then shows that moment: those who died after it still count as alive.
class JobView {
  public:
    explicit JobView(const Evidence& evidence);

    const Evidence& evidence() const { return evidence_; }
    Seconds notice() const { return evidence_.thresholds.notice; }
    /// How long ago a rank must have advanced to be known to stand still.
    Seconds stillness() const { return min_wait + evidence_.lag; }
    const RankProcess& at(ProcRef id) const { return roster_[static_cast<std::size_t>(id)]; }
    const Process& process(ProcRef id) const { return *at(id).process; }
    const ProcRefs& procs() const { return procs_; }
    /// The processes of Role::rank, in order.
    const ProcRefs& ranks() const { return ranks_; }
    /// All the processes of a task that has a launcher; none of any other.
    const ProcRefs& procs_under_launcher(const Task& task) const;
    const std::vector<CommMembers>& comms() const { return comms_; }
    /// It has no members if no rank has named it.
    const CommMembers& members_of(std::uint64_t id) const;

    Moment now() const { return now_; }
    /// The time from `moment` until now, less any before the last suspension.
    Seconds since(Moment moment) const;
    const std::optional<Moment>& given_up_at() const { return given_up_at_; }
    bool terminated() const { return terminated_; }
    /// When the job last began a communicator that later worked, or a new attempt after one that timed out.
    /// It has got over whatever came before.
    Moment recovered_at() const { return recovered_at_; }

    bool dead(ProcRef id) const;
    /// It has died by a signal or with a status other than 0.
    bool failed(ProcRef id) const { return dead(id) && process(id).exit->status != 0; }
    /// Whether the ledgers show that it has an operation on this communicator which has not finished.
    bool has_unfinished(const Communicator& comm) const;
    /// Whether the ledger that we hold is its present one.
    bool in_sight(ProcRef id) const;
    /// Whether its node answers neither the collector nor a peer.
    bool unreachable(ProcRef id) const;

    RankId id_of(ProcRef id) const;
    RankIds ids_of(const ProcRefs& ids) const;

    /// The lines of a log from which its facts were read; all empty for a process that was watched.
    const KeyLines& key_lines(ProcRef id) const;

  private:
    void index_comms();
    void number_scripts();
    Seconds waited_in(const Process& process, const Communicator& comm) const;
    ProcRefs pass_over_earlier_attempts();
    void find_cut_off();
    bool gave_up(ProcRef id) const;

    const Evidence& evidence_;
    std::vector<RankProcess> roster_;
    ProcRefs procs_;
    ProcRefs ranks_;
    std::unordered_map<const Task*, ProcRefs> launched_;
    std::vector<CommMembers> comms_;
    std::unordered_map<std::uint64_t, std::size_t> comm_index_;
    std::unordered_set<std::string> answering_peers_;  ///< Nodes.
    Moment now_;
    Moment recovered_at_;
    std::optional<Moment> given_up_at_;
    bool terminated_ = false;
    bool cut_off_ = false;
};

/// Whether its log or its ledger ends inside an init.
bool is_in_init(const Process& process);

/// If the step was ended by a SIGKILL for all of its tasks: the last moment that is known to be before that.
std::optional<Moment> before_kill_of_step(const Evidence& evidence);

/// Whether it has destroyed every communicator that it made.
bool is_done_with_nccl(const Process& process);

/// Whether the profiler has seen all that the wrappers have. Some releases have no events for some
/// operations, and none has one while a call still connects its ranks.
bool sees_gpu(const Communicator& comm);

/// Whether init has succeeded and nothing has gone wrong since.
bool is_sound(const Communicator& comm);

}  // namespace nccl_diag
