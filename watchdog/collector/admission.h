#pragma once

#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "collector/console.h"
#include "collector/evidence_store.h"
#include "collector/server.h"

// Under `nccl-diag run`, a key does not prove that an agent is this job's: a script's next run has the same
// one, and so has another job of the user's with the same master and port. A shared communicator proves it.
namespace nccl_diag {

bool has_failed(const Task& task);
bool ended_without_nccl(const Task& task);

enum class Admission {
    replace,    ///< The known task was of another run, or the newcomer is.
    restart,    ///< The known task has failed, and the newcomer is the same host started again.
    other_job,  ///< Both tasks are running, so two jobs have our port and key.
    retry,  ///< The agent must connect again: it is early for its own run, or ranks wait for the known task.
};

/// What to do with an agent whose task number another process has had.
Admission admission_of(const Evidence& evidence, const Task& newcomer);

/// By task id: whether communicators join it to task 0, which the collector's own launcher started.
std::vector<bool> proved_members(const Evidence& evidence);

/// Whether `newcomer` is in a communicator with another task that is a proved member.
bool is_proved_member(const Evidence& evidence, const Task& newcomer);

/// Decides which connection speaks for each task, and sends messages to tasks.
class AgentRegistry {
  public:
    AgentRegistry(Server& server, EvidenceStore& store, Console& console)
        : server_(server), store_(store), console_(console) {}

    /// Whether to take this update. A connection is admitted or rejected by its first one.
    bool accepts(PeerId peer, const Update& update);
    /// Makes an admitted connection the task's own, in place of any earlier one. False if it already is.
    bool bind(PeerId peer, int task);
    void on_disconnect(PeerId peer);

    /// Does nothing if the task's agent is not connected.
    void send(int task, const Message& message);
    /// Tests whether the node of an overdue agent still acknowledges packets, and records the result.
    void ping(int task);
    /// A script may call `nccl-diag run` again. A task of that next run waits for our launcher to exit, so
    /// the collector must not wait for that task.
    bool may_be_in_next_run(const Task& task, bool any_failed) const;

  private:
    const Evidence& evidence() const { return store_.evidence(); }
    bool admit(PeerId peer, const Update& first);
    void drop_unproved_tasks();
    void reject(PeerId peer);

    Server& server_;
    EvidenceStore& store_;
    Console& console_;
    std::unordered_map<PeerId, int> task_of_;
    std::unordered_map<int, PeerId> peer_of_;
    std::unordered_set<PeerId> rejected_;
    std::unordered_set<int> replaced_;  ///< Tasks whose second agent has taken the place of the first.
    bool shares_port_ = false;          ///< Another job's agents connect to us too.
    bool reported_restart_ = false;
};

}  // namespace nccl_diag
