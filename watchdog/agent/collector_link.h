#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "agent/poll_set.h"
#include "protocol/channel.h"
#include "util/addresses.h"
#include "util/child.h"
#include "util/descriptor.h"

namespace nccl_diag {

/// The connection to the collector. It never waits, and reconnects by itself, but only to the collector that
/// accepted it first: under `nccl-diag run`, the job's next run has the same port and key.
class CollectorLink {
  public:
    /// `address` is "HOST:PORT", or empty for none. `task` spreads the step's retries over time.
    CollectorLink(const std::string& address, std::string key, int task);

    void watch(PollSet& polled) const;

    /// Connects, reads and writes as far as is possible now, and returns the messages that came.
    std::vector<Message> exchange(const PollSet& polled, Moment now);

    /// The collector has proved on this connection that it holds the key. Nothing is sent before.
    bool connected() const { return authenticated_; }
    bool connecting() const { return lookup_ || (socket_ && !authenticated_); }
    /// Counts the connections on which the collector has proved that.
    int connection_number() const { return connection_number_; }
    /// Much is still unwritten. Holding back an Update loses nothing, as the next one takes its place.
    bool congested() const { return unwritten_.size() > 4096; }

    void send(const Message& message);

    /// Ends our side once everything is written, and makes no further connection.
    void hang_up();
    /// The same at once, without what is unwritten.
    void abandon();

    /// After hang_up(): the collector's node has acknowledged everything.
    bool delivered() const;

  private:
    void begin_round(Moment now);
    void finish_lookup(Moment now);
    void connect_now(Moment now);
    Seconds greeting_timeout() const;
    bool receive(std::vector<Message>& messages);
    bool write_out();
    void drop(Moment now);

    std::string host_;
    std::string port_;
    std::string key_;
    double spread_;
    std::unique_ptr<Child> lookup_;         ///< The name service may hang, so a child asks it.
    std::vector<SocketAddress> addresses_;  ///< The one to try comes first.
    std::size_t untried_ = 0;               ///< How many of them this round has yet to try.
    Descriptor socket_;
    std::optional<Channel> channel_;
    std::optional<std::uint32_t> collector_mark_;
    std::string unwritten_;
    Moment attempted_at_;
    Moment retry_at_;
    Seconds back_off_ = 0.25;
    int connection_number_ = 0;
    bool authenticated_ = false;
    bool leaving_ = false;
    bool shut_down_ = false;
    bool closed_by_collector_ = false;
};

}  // namespace nccl_diag
