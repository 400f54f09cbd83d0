#pragma once

#include <functional>
#include <map>
#include <optional>

#include "diagnose/diagnose.h"
#include "protocol/messages.h"

namespace nccl_diag {

/// Puts the rules' questions to the agents, each once, and knows which are still unanswered.
class Inquirer {
  public:
    using Send = std::function<void(int task, const Message&)>;

    explicit Inquirer(Send send) : send_(std::move(send)) {}

    void ask(const Evidence& evidence, const DataRequests& requests);

    /// Gathers detail from every task for a while, and stacks if wanted.
    void ask_everyone(const Evidence& evidence, bool stacks);

    /// Has agents keep what PyTorch's flight recorder and RAS say of a stall: in a large step, only some.
    void consult(const Evidence& evidence, const Verdict& verdict);

    /// An agent has connected, perhaps anew, and knows nothing of earlier questions.
    void welcome(int task);
    void hear(const Update& update);

    /// Whether an answer that an agent in contact owes may still come.
    bool awaits_answers(const Evidence& evidence) const;

  private:
    struct Asked {
        Moment at;
        std::uint64_t number = 0;
        bool answered = false;
    };

    void set_attention(const Evidence& evidence, bool wanted);
    void capture(int task, Moment now);

    Send send_;
    std::optional<Moment> attention_wanted_at_;
    std::uint64_t captures_asked_ = 0;
    std::map<int, Asked> captures_;
    std::map<int, Asked> reaches_;
    std::map<int, Asked> elaborations_;
};

}  // namespace nccl_diag
