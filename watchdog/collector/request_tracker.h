#pragma once

#include <map>
#include <optional>

#include "collector/admission.h"
#include "diagnose/diagnose.h"

namespace nccl_diag {

/// Sends the rules' requests to the agents, each once, and knows which are still unanswered.
class RequestTracker {
  public:
    explicit RequestTracker(AgentRegistry& agents) : agents_(agents) {}

    void request(const Evidence& evidence, const DataRequests& requests);

    /// `nccl-diag status` has asked. Every task is sampled in detail for a while, with stacks if wanted.
    void begin_status(PeerId client, const Evidence& evidence, bool stacks, Moment now);
    void answer_status(Server& server, const Evidence& evidence);
    /// Has agents save what NCCL's RAS says of a stall.
    void dump_recorders(const Evidence& evidence, const Verdict& verdict);

    /// An agent has connected, perhaps again, and knows nothing of earlier requests.
    void on_connect(int task);
    void on_update(const Update& update);

    /// Whether an answer that an agent in contact owes may still come.
    bool awaits_answers(const Evidence& evidence) const;
    /// Whether to hold a diagnosis back for answers that may change or improve it. `would_print` says whether
    /// the policy would print anything for it now.
    bool holds_back(const Evidence& evidence, const Verdict& verdict,
                    const std::function<bool()>& would_print);
    /// A verdict or a user is waiting for answers.
    bool is_urgent() const { return holding_since_ || !status_queries_.empty(); }

  private:
    struct StatusQuery {
        PeerId client;
        Moment earliest;
        Moment latest;
    };
    struct Request {
        Moment at;
        std::uint64_t number = 0;
        bool answered = false;
    };

    static bool is_owed(const Evidence& evidence, int task, const Request& request);
    Seconds hold_timeout(const Evidence& evidence, const Verdict& verdict) const;
    void set_detail(const Evidence& evidence, bool wanted);
    void capture(int task, Moment now);

    AgentRegistry& agents_;
    std::optional<Moment> detail_wanted_at_;
    std::uint64_t last_capture_ = 0;
    std::map<int, Request> captures_;
    std::map<int, Request> connect_tests_;
    std::map<int, Request> full_states_;
    std::map<int, Moment> kernel_requests_;
    std::vector<StatusQuery> status_queries_;
    std::optional<Moment> holding_since_;
};

}  // namespace nccl_diag
