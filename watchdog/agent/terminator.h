#pragma once

#include "agent/process_tree.h"
#include "protocol/messages.h"
#include "util/child.h"

namespace nccl_diag {

/// Carries out the collector's Terminate on some ranks or on the whole task, with their descendants: SIGTERM
/// once the flight recorder has been saved, and SIGKILL for what is left after a wait.
class Terminator {
  public:
    explicit Terminator(ProcessTree& tree) : tree_(tree) {}

    /// Holds the request until `dump`, if there is one, has finished or had its time.
    void request(Terminate request, std::unique_ptr<Child> dump, Moment now);
    /// The held request once it is ready for begin(). One that follows the end of the whole task is dropped.
    std::optional<Terminate> take_ready_request(Moment now);
    void begin(const Terminate& request, Moment now);
    /// Follows new descendants, and kills all once their time is up.
    void advance(Moment now);
    /// The task has exited. If its script gave up because we ended its ranks, what it had detached is ended
    /// too.
    void on_task_exit();

    /// Whether a signalled process may still be alive.
    bool is_busy() const { return busy_; }
    Moment kill_at() const { return kill_at_; }
    void kill_by(Moment latest) { kill_at_ = std::min(kill_at_, latest); }

  private:
    enum class Scope { none, ranks, task };

    void terminate(const std::vector<int>& roots, Scope scope);
    void add(int pid);
    void add_orphans();
    void add_descendants();
    void signal_all(int signal) const;

    ProcessTree& tree_;
    std::optional<Terminate> request_;
    std::unique_ptr<Child> dump_;
    Moment dump_deadline_;
    Scope scope_ = Scope::none;
    bool busy_ = false;
    Moment kill_at_;
    std::map<int, Seconds> started_;  ///< By pid, since a pid may be reused.
};

}  // namespace nccl_diag
