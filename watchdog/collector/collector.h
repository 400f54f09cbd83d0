#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "collector/console.h"
#include "collector/evidence_store.h"
#include "collector/launch_record.h"
#include "collector/request_tracker.h"
#include "collector/server.h"
#include "collector/setup_reporter.h"
#include "collector/step_terminator.h"
#include "collector/verdict_actions.h"
#include "diagnose/policy.h"

namespace nccl_diag {

struct CollectorOptions {
    int listen_fd = -1;
    int control_fd = -1;  ///< To the launcher, which closes it when the step is over.
    std::string step;
    std::string key;
    Settings settings;
    Seconds kill_wait = 30;
    /// How long to wait for tasks that outlive the launcher; the same once one has failed.
    Seconds linger = 0;
    Seconds linger_after_failure = 0;
    std::vector<std::string> task_nodes;
    std::vector<std::string> command;
};

/// One step's collector: it gathers, has the rules decide, and carries the decision out.
class Collector {
  public:
    explicit Collector(CollectorOptions options);

    /// Returns when the step is over and its report is written.
    void run();

  private:
    struct StatusQuery {
        PeerId peer;
        Moment earliest;
        Moment latest;
    };

    Moment now() const;
    const Evidence& evidence() const { return store_.evidence(); }

    void receive(PeerId peer, Message message);
    void receive_update(PeerId peer, Update update);
    bool admit(PeerId peer, const Update& first);
    void drop_unproved_tasks();
    void reject(PeerId peer);
    void on_disconnect(PeerId peer);
    void send(int task, const Message& message);

    void serve_for(Seconds duration);
    bool may_be_in_next_run(const Task& task, bool any_failed) const;
    bool has_work();
    void check_contact();
    Seconds pause_after(Seconds work) const;
    void evaluate();
    void note_next_due(const std::vector<Verdict>& pending);
    bool should_await_answers(const Diagnosis& diagnosis);
    void carry_out(const Decision& decision, Diagnosis diagnosis);
    void refresh_saved_stall(const Diagnosis& diagnosis);
    SharedSnapshot snapshot(Diagnosis diagnosis);
    void save(SharedSnapshot snapshot);
    void report_unwatched();
    void answer_status();
    void finish();

    CollectorOptions options_;
    Seconds began_at_;
    LaunchRecord launch_;
    EvidenceStore store_;
    RequestTracker requests_;
    Policy policy_;
    ReportWriter writer_;
    Console console_;
    SetupReporter setup_reporter_;
    VerdictActions actions_;
    StepTerminator terminator_;
    Server server_;

    std::unordered_map<PeerId, int> task_of_;
    std::unordered_map<int, PeerId> peer_of_;
    std::unordered_set<PeerId> rejected_;
    std::unordered_set<int> replaced_;  ///< Tasks whose second agent has taken the place of the first.
    std::vector<StatusQuery> status_queries_;

    SharedSnapshot saved_;
    Saving saving_;
    bool saved_without_answers_ = false;
    std::optional<Moment> next_due_;  ///< When a stall will be old enough to be told.
    std::optional<Moment> awaiting_answers_since_;
    std::optional<Moment> launcher_left_at_;
    bool reported_unwatched_ = false;
    bool shares_port_ = false;  ///< Another job's agents call us too.
    bool reported_restart_ = false;
    bool reported_unprobed_ = false;
};

}  // namespace nccl_diag
