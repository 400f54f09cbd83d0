#pragma once

#include <set>

#include "collector/admission.h"

namespace nccl_diag {

/// Has the agents take a profile when the job has slowed down or a user asks, one at a time.
class ProfileRequests {
  public:
    ProfileRequests(AgentRegistry& agents, EvidenceStore& store) : agents_(agents), store_(store) {}

    /// `nccl-diag status --profile` has asked.
    void ask(PeerId client) { clients_.push_back(client); }
    void on_update(const Update& update);
    /// Ends a profile that all have answered, and answers its clients. Starts the next if one is due.
    void advance(Server& server);

  private:
    void start(const Training& training);

    AgentRegistry& agents_;
    EvidenceStore& store_;
    std::vector<PeerId> clients_;
    std::uint64_t number_ = 0;
    std::optional<Moment> deadline_;  ///< Of the one that is under way.
    std::set<int> unanswered_;
    std::optional<Moment> last_unasked_at_;
    Seconds pause_ = 0;
};

}  // namespace nccl_diag
