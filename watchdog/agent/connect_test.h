#pragma once

#include <optional>
#include <vector>

#include "agent/poll_set.h"
#include "evidence/network.h"
#include "util/descriptor.h"

namespace nccl_diag {

/// A non-blocking socket on its way to a numeric address; none if that has failed already.
Descriptor begin_connecting(const std::string& address, int port);

/// Where other agents test whether this node can be reached. It accepts and closes, and reads nothing.
class ConnectTestListener {
  public:
    ConnectTestListener();

    /// 0 if it could not listen.
    int port() const { return port_; }
    int descriptor() const { return socket_.get(); }
    void accept_and_close() const;

  private:
    Descriptor socket_;
    int port_ = 0;
};

/// Attempts to connect to other agents' listeners, all at once.
class ConnectAttempts {
  public:
    ConnectAttempts(std::vector<ConnectTest> targets, Moment now);

    void watch(PollSet& polled) const;

    /// The results, once every attempt has ended or time is up.
    std::optional<std::vector<ConnectTest>> results(Moment now);

  private:
    std::vector<ConnectTest> tests_;
    std::vector<Descriptor> sockets_;
    Moment deadline_;
};

}  // namespace nccl_diag
