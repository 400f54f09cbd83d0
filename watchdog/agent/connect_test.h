#pragma once

#include <optional>
#include <vector>

#include "agent/poll_set.h"
#include "evidence/network.h"
#include "util/descriptor.h"

namespace nccl_diag {

/// A non-blocking socket on its way to a numeric address; none if that has failed already.
Descriptor begin_connecting(const std::string& address, int port);

/// Both ends of the tests of whether one node can connect to another.
class ConnectTester {
  public:
    /// Opens a port on which it accepts and closes connections, and reads nothing. Returns 0 if it cannot.
    int start_listening();
    /// Begins to connect to all targets at once, in place of any earlier ones.
    void start_tests(std::vector<ConnectTest> targets, Moment now);

    void watch(PollSet& polled) const;
    /// Returns the results once, when every attempt has ended or its time is up.
    std::optional<std::vector<ConnectTest>> advance(const PollSet& polled, Moment now);

  private:
    Descriptor listener_;
    std::vector<ConnectTest> tests_;
    std::vector<Descriptor> sockets_;  ///< One for each test.
    std::optional<Moment> deadline_;   ///< Set while tests are under way.
};

}  // namespace nccl_diag
