#include "agent/collector_link.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "debug_log/debug_log.h"

namespace nccl_diag {
namespace {

/// An address that drops packets must not keep the host's other addresses waiting for long.
constexpr Seconds min_handshake_timeout = 1.5;
constexpr Seconds lookup_timeout = 30;
constexpr Seconds max_back_off = 8;
/// A rejected agent may be admitted at any moment, and its job may then be waiting for it.
constexpr Seconds back_off_when_rejected = 1;
/// After a long partition, a new connection recovers sooner than the old one's retransmissions would.
constexpr int unacknowledged_timeout_ms = 30'000;

}  // namespace

CollectorLink::CollectorLink(const std::string& address, std::string key, int task)
    : key_(std::move(key)), spread_(1 + (task % 16) / 32.0) {
    if (address.empty()) return;
    const std::size_t colon = address.rfind(':');
    if (colon == std::string::npos)
        throw std::invalid_argument("--collector needs HOST:PORT, not " + address);
    host_ = address.substr(0, colon);
    port_ = address.substr(colon + 1);
    std::erase_if(host_, [](char letter) { return letter == '[' || letter == ']'; });
    begin_round(clock_now());
}

void CollectorLink::begin_round(Moment now) {
    // An address at which the collector has answered needs no name service.
    if (addresses_.empty() || connection_number_ == 0) {
        const std::vector<SocketAddress> numeric = numeric_addresses(host_, port_);
        if (numeric.empty()) {
            lookup_ = std::make_unique<Child>(lookup_timeout, [this] { return look_up(host_, port_); });
            return;
        }
        addresses_ = numeric;
    }
    untried_ = addresses_.size();
    connect_now(now);
}

void CollectorLink::finish_lookup(Moment now) {
    if (const auto found = std::exchange(lookup_, nullptr)->result()) addresses_ = unpack_addresses(*found);
    untried_ = addresses_.size();
    addresses_.empty() ? drop(now) : connect_now(now);
}

void CollectorLink::connect_now(Moment now) {
    attempted_at_ = now;
    --untried_;
    const SocketAddress& address = addresses_.front();
    socket_.reset(socket(address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    const int on = 1;
    setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(socket_.get(), IPPROTO_TCP, TCP_USER_TIMEOUT, &unacknowledged_timeout_ms, sizeof(int));
    if (connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), address_size(address)) != 0 &&
        errno != EINPROGRESS) {
        return drop(now);
    }
    unwritten_ = channel_.emplace(Channel::End::client, key_).take_output();
}

Seconds CollectorLink::greeting_timeout() const {
    // Our greeting is written as soon as TCP has connected, so an unwritten one means no answer.
    const bool unanswered = !unwritten_.empty();
    return unanswered && addresses_.size() > 1 ? std::max(min_handshake_timeout, back_off_)
                                               : handshake_timeout;
}

void CollectorLink::drop(Moment now) {
    const bool was_authenticated = std::exchange(authenticated_, false);
    lookup_.reset();
    socket_.reset();
    channel_.reset();
    unwritten_ = {};
    if (!was_authenticated && !addresses_.empty()) {
        std::rotate(addresses_.begin(), addresses_.begin() + 1, addresses_.end());
        if (untried_ > 0 && !leaving_ && !host_.empty()) return connect_now(now);
    }
    if (was_authenticated && now - attempted_at_ > max_back_off) back_off_ = 0.25;
    if (!leaving_)
        debug_log("{} the collector", was_authenticated ? "lost the connection to" : "could not connect to");
    retry_at_ = now + back_off_ * spread_;
    back_off_ = std::min(back_off_ * 2, max_back_off);
}

void CollectorLink::watch(PollSet& polled) const {
    if (lookup_) polled.add(lookup_->descriptor());
    polled.add(socket_.get(), unwritten_.empty() ? POLLIN : POLLIN | POLLOUT);
}

std::vector<Message> CollectorLink::exchange(const PollSet& polled, Moment now) {
    std::vector<Message> messages;
    if (lookup_) {
        if (lookup_->finished()) finish_lookup(now);
    } else if (!socket_) {
        if (!host_.empty() && !leaving_ && now >= retry_at_) begin_round(now);
    } else if (polled.ready(socket_.get())) {
        if (!receive(messages) || !write_out()) drop(now);
        if (std::ranges::any_of(messages, [](auto& one) { return std::holds_alternative<Reject>(one); })) {
            debug_log("rejected by the collector");
            collector_mark_.reset();
            back_off_ = std::min(back_off_, back_off_when_rejected);
            if (socket_) drop(now);
        }
    } else if (!authenticated_ && now - attempted_at_ > greeting_timeout()) {
        drop(now);
    }
    return messages;
}

bool CollectorLink::receive(std::vector<Message>& messages) try {
    std::array<char, 16384> block;
    const ssize_t size = recv(socket_.get(), block.data(), block.size(), 0);
    closed_by_collector_ = size == 0 && shut_down_;
    if (size <= 0 || !channel_) return size < 0 && errno == EAGAIN;
    channel_->receive({block.data(), static_cast<std::size_t>(size)});
    while (auto message = channel_->next()) {
        messages.push_back(std::move(*message));
    }
    unwritten_ += channel_->take_output();
    // Anybody can listen on the port of a collector that has gone, and send a greeting.
    if (authenticated_ || !channel_->authenticated()) return true;
    if (collector_mark_.value_or(channel_->peer_mark()) != channel_->peer_mark()) {
        messages.clear();
        host_.clear();
        debug_log("another run's collector has the port now, so this agent stops connecting");
        write_out();  // Without our proof of the key, it would count us as a missed agent of its own.
        return false;
    }
    collector_mark_ = channel_->peer_mark();
    authenticated_ = true;
    ++connection_number_;
    debug_log("connected to the collector");
    return true;
} catch (const ProtocolError& error) {
    debug_log("refused the collector: {}", error.what());
    return false;
}

bool CollectorLink::write_out() {
    if (!unwritten_.empty()) {
        const ssize_t written = ::send(socket_.get(), unwritten_.data(), unwritten_.size(), MSG_NOSIGNAL);
        if (written < 0) return errno == EAGAIN;
        unwritten_ = unwritten_.substr(written);
    }
    if (leaving_ && unwritten_.empty() && !shut_down_) shut_down_ = shutdown(socket_.get(), SHUT_WR) == 0;
    return true;
}

void CollectorLink::send(const Message& message) {
    if (!authenticated_ || !channel_) return;
    try {
        channel_->send(message);
        unwritten_ += channel_->take_output();
        if (write_out()) return;
    } catch (const ProtocolError&) {
        // The message is too large. We reconnect, since the next delta would lack what this one held.
    }
    drop(clock_now());
}

void CollectorLink::hang_up() {
    leaving_ = true;
    if (!authenticated_ || !write_out()) drop(clock_now());
}

void CollectorLink::abandon() {
    leaving_ = true;
    drop(clock_now());
}

bool CollectorLink::delivered() const {
    int unacknowledged = 0;
    return closed_by_collector_ ||
           (shut_down_ && ioctl(socket_.get(), SIOCOUTQ, &unacknowledged) == 0 && unacknowledged == 0);
}

}  // namespace nccl_diag
