#include "agent/collector_link.h"

#include <linux/sockios.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

namespace nccl_diag {
namespace {

constexpr Seconds greeting_limit = 10;
constexpr Seconds longest_back_off = 8;
/// After a long partition, a new connection recovers sooner than the old one's retransmissions would.
constexpr int unacknowledged_limit_ms = 30'000;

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
    connect_now(clock_now());
}

void CollectorLink::connect_now(Moment now) {
    attempted_at_ = now;
    const addrinfo wanted{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (getaddrinfo(host_.c_str(), port_.c_str(), &wanted, &found) != 0) return drop(now);
    socket_.reset(socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    const int on = 1;
    setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(socket_.get(), IPPROTO_TCP, TCP_USER_TIMEOUT, &unacknowledged_limit_ms, sizeof(int));
    const bool begun = connect(socket_.get(), found->ai_addr, found->ai_addrlen) == 0 || errno == EINPROGRESS;
    freeaddrinfo(found);
    if (!begun) return drop(now);
    unwritten_ = channel_.emplace(Channel::End::client, key_).take_output();
}

void CollectorLink::drop(Moment now) {
    if (greeted_ && now - attempted_at_ > longest_back_off) back_off_ = 0.25;
    retry_at_ = now + back_off_ * spread_;
    back_off_ = std::min(back_off_ * 2, longest_back_off);
    socket_.reset();
    channel_.reset();
    unwritten_ = {};
    greeted_ = false;
}

void CollectorLink::watch(PollSet& polled) const {
    polled.add(socket_.get(), unwritten_.empty() ? POLLIN : POLLIN | POLLOUT);
}

std::vector<Message> CollectorLink::exchange(const PollSet& polled, Moment now) {
    std::vector<Message> messages;
    if (!socket_) {
        if (!host_.empty() && !leaving_ && now >= retry_at_) connect_now(now);
    } else if (polled.ready(socket_.get())) {
        if (!receive(messages) || !write_out()) drop(now);
        if (std::ranges::any_of(messages, [](auto& one) { return std::holds_alternative<TurnAway>(one); })) {
            collector_mark_.reset();
            if (socket_) drop(now);
        }
    } else if (!greeted_ && now - attempted_at_ > greeting_limit) {
        drop(now);
    }
    return messages;
}

bool CollectorLink::receive(std::vector<Message>& messages) try {
    std::array<char, 16384> block;
    const ssize_t size = recv(socket_.get(), block.data(), block.size(), 0);
    closed_in_turn_ = size == 0 && shut_down_;
    if (size <= 0 || !channel_) return size < 0 && errno == EAGAIN;
    channel_->receive({block.data(), static_cast<std::size_t>(size)});
    while (auto message = channel_->next()) {
        messages.push_back(std::move(*message));
    }
    unwritten_ += channel_->take_output();
    // Anybody can listen on the port of a collector that has gone, and send a greeting.
    if (greeted_ || !channel_->authenticated()) return true;
    if (collector_mark_.value_or(channel_->peer_mark()) != channel_->peer_mark()) {
        messages.clear();
        host_.clear();
        write_out();  // Without our proof, it would take us for an agent of its own that went unheard.
        return false;
    }
    collector_mark_ = channel_->peer_mark();
    greeted_ = true;
    ++connection_number_;
    return true;
} catch (const ProtocolError&) {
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
    if (!greeted_ || !channel_) return;
    try {
        channel_->send(message);
        unwritten_ += channel_->take_output();
        if (write_out()) return;
    } catch (const ProtocolError&) {
        // Too large for the protocol. The collector must not take the next delta for a complete account.
    }
    drop(clock_now());
}

void CollectorLink::hang_up() {
    leaving_ = true;
    if (!greeted_ || !write_out()) drop(clock_now());
}

void CollectorLink::abandon() {
    leaving_ = true;
    drop(clock_now());
}

bool CollectorLink::delivered() const {
    int unacknowledged = 0;
    return closed_in_turn_ ||
           (shut_down_ && ioctl(socket_.get(), SIOCOUTQ, &unacknowledged) == 0 && unacknowledged == 0);
}

}  // namespace nccl_diag
