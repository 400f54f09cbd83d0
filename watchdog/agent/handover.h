#pragma once

#include <deque>
#include <vector>

#include "agent/poll_set.h"
#include "util/descriptor.h"

namespace nccl_diag {

/// What a probe sends at its process's first use of NCCL.
struct Handover {
    int pid = 0;
    Descriptor ledger;
};

/// The socket on which probes hand over their ledgers. It accepts only our own user.
class HandoverSocket {
  public:
    explicit HandoverSocket(Descriptor listener);

    void watch(PollSet& polled) const;

    /// The handovers that have arrived, oldest first.
    std::vector<Handover> take();

  private:
    struct Client {
        int pid;
        Descriptor socket;
    };

    void accept_clients();

    Descriptor listener_;
    std::deque<Client> clients_;
};

}  // namespace nccl_diag
