#pragma once

#include <functional>
#include <map>
#include <optional>

#include "diagnose/diagnose.h"
#include "protocol/messages.h"

namespace nccl_diag {

/// Puts the rules' questions to the agents, each once, and knows which are still unanswered.
class RequestTracker {
  public:
    using Send = std::function<void(int task, const Message&)>;

    explicit RequestTracker(Send send) : send_(std::move(send)) {}

    void request(const Evidence& evidence, const DataRequests& requests);

    /// Gathers detail from every task for a while, and stacks if wanted.
    void request_from_all(const Evidence& evidence, bool stacks);

    /// Has agents keep what PyTorch's flight recorder and RAS say of a stall: in a large step, only some.
    void dump_recorders(const Evidence& evidence, const Verdict& verdict);

    /// An agent has connected, perhaps anew, and knows nothing of earlier questions.
    void on_connect(int task);
    void on_update(const Update& update);

    /// Whether an answer that an agent in contact owes may still come.
    bool awaits_answers(const Evidence& evidence) const;

  private:
    struct Request {
        Moment at;
        std::uint64_t number = 0;
        bool answered = false;
    };

    void set_detail(const Evidence& evidence, bool wanted);
    void capture(int task, Moment now);

    Send send_;
    std::optional<Moment> detail_wanted_at_;
    std::uint64_t last_capture_ = 0;
    std::map<int, Request> captures_;
    std::map<int, Request> connect_tests_;
    std::map<int, Request> full_states_;
};

}  // namespace nccl_diag
