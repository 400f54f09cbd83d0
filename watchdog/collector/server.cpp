#include "collector/server.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/resource.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/steady_timer.hpp>
#include <map>
#include <random>
#include <thread>
#include <unordered_map>
#include <utility>

#include "debug_log/debug_log.h"
#include "protocol/channel.h"
#include "util/clock.h"
#include "util/descriptor.h"
#include "util/signal_timer.h"

namespace nccl_diag {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

/// Time enough for an agent's handshake. After it, an unauthenticated client may be closed to make room.
constexpr Seconds min_handshake_time = 0.25;
constexpr std::size_t max_unauthenticated = 4096;
constexpr auto accept_pause = std::chrono::milliseconds(50);
/// With this many peers, waking for each message would cost more than reading it.
constexpr std::size_t min_peers_for_batching = 1024;
constexpr auto batch_period = std::chrono::milliseconds(20);

/// These come out of the descriptors that the server keeps in reserve.
constexpr std::size_t max_probed_nodes = 8;
constexpr Seconds attempt_period = 0.5;
constexpr Seconds answer_lifetime = 5;

bool was_answered(const Descriptor& attempt) {
    int error = 0;
    socklen_t size = sizeof error;
    return attempt && wait_until(attempt.get(), POLLOUT, 0) &&
           getsockopt(attempt.get(), SOL_SOCKET, SO_ERROR, &error, &size) == 0 &&
           (error == 0 || error == ECONNREFUSED);
}

/// Distinguishes a node that is down from a connection that a firewall has cut, by opening a new one.
class LivenessProbe {
  public:
    /// Whether the other end of `connection` has lately refused or accepted a connection of ours, for which
    /// its kernel must be running. It never waits, and tries again when called a while later.
    bool answers(int connection) {
        // We connect to the peer's own source port, on which nothing listens. Its offset is alike in IPv4 and
        // IPv6.
        sockaddr_in6 peer{};
        socklen_t size = sizeof peer;
        if (getpeername(connection, reinterpret_cast<sockaddr*>(&peer), &size) != 0) return false;
        sockaddr_in6 host = peer;
        host.sin6_port = 0;
        const std::string name(reinterpret_cast<const char*>(&host), sizeof host);
        if (nodes_.size() == max_probed_nodes && !nodes_.contains(name)) return false;

        Node& node = nodes_[name];
        const Seconds now = monotonic_seconds();
        if (was_answered(node.attempt)) {
            node.answered_at = now;
            node.attempt.reset();
        }
        if (now - node.attempted_at >= attempt_period) {
            node.attempted_at = now;
            node.attempt.reset(socket(peer.sin6_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
            if (connect(node.attempt.get(), reinterpret_cast<sockaddr*>(&peer), size) != 0 &&
                errno != EINPROGRESS)
                node.attempt.reset();
        }
        return node.answered_at && now - *node.answered_at < answer_lifetime;
    }

    /// Closes the attempts that have had their time.
    void expire() {
        std::erase_if(nodes_, [](const auto& node) {
            return monotonic_seconds() - node.second.attempted_at > 2 * answer_lifetime;
        });
    }

  private:
    struct Node {
        Descriptor attempt;
        Seconds attempted_at = 0;
        std::optional<Seconds> answered_at;
    };

    std::map<std::string, Node> nodes_;  ///< By the bytes of the node's address.
};

struct Peer {
    tcp::socket socket;
    Channel channel;
    std::string unsent;
    std::size_t sent = 0;
    bool awaits_room = false;
};

std::size_t room_for_peers() {
    rlimit files{};
    getrlimit(RLIMIT_NOFILE, &files);
    return files.rlim_cur - std::min<rlim_t>(reserved_descriptors, files.rlim_cur * 3 / 4);
}

class AsioServer : public Server {
  public:
    AsioServer(int listen_fd, int launcher_fd, std::string key, Handlers handlers)
        : acceptor_(io_, tcp::v6(), listen_fd),
          launcher_(io_, launcher_fd),
          pause_(io_),
          key_(std::move(key)),
          handlers_(std::move(handlers)),
          block_(std::size_t{1} << 16, '\0') {
        acceptor_.non_blocking(true);
        launcher_.async_wait(asio::posix::stream_descriptor::wait_read, [this](error_code) {
            launcher_gone_ = true;
            io_.stop();
        });
        await_clients();
    }

    void serve_for(Seconds duration) override {
        resume_timer_.fire_in(max_stop);
        liveness_.expire();
        io_.restart();
        const auto until =
            std::chrono::steady_clock::now() + std::chrono::microseconds(static_cast<long>(duration * 1e6));
        if (peers_.size() < min_peers_for_batching) io_.run_until(until);
        while (!io_.stopped() && std::chrono::steady_clock::now() < until) {
            if (io_.poll_one() == 0) std::this_thread::sleep_for(batch_period);
        }
        while (drop_unauthenticated_older_than(handshake_timeout)) {
        }
    }

    void send(PeerId id, const Message& message) override {
        Peer* peer = find(id);
        if (peer == nullptr) return;
        peer->channel.send(message);
        flush(id, *peer);
    }

    void disconnect(PeerId id) override {
        peers_.erase(id);
        unauthenticated_.erase(id);
    }

    bool is_unresponsive(PeerId id, Seconds duration) override {
        Peer* peer = find(id);
        if (peer == nullptr) return false;
        tcp_info info{};
        socklen_t size = sizeof info;
        const int fd = peer->socket.native_handle();
        return getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 && info.tcpi_unacked > 0 &&
               info.tcpi_retransmits > 0 && !liveness_.answers(fd) && info.tcpi_retransmits >= 2 &&
               info.tcpi_last_ack_recv >= duration * 1000;
    }

  private:
    Peer* find(PeerId id) {
        const auto found = peers_.find(id);
        return found == peers_.end() ? nullptr : &found->second;
    }

    void flush(PeerId id, Peer& peer) {
        peer.unsent += peer.channel.take_output();
        if (peer.awaits_room || peer.unsent.empty()) return;
        error_code error;
        peer.sent += peer.socket.write_some(asio::buffer(peer.unsent) + peer.sent, error);
        // A write error is left for reading to find, which first gets whatever the peer had still sent.
        if (peer.sent == peer.unsent.size() || (error && error != asio::error::would_block)) {
            peer.unsent = std::string();
            peer.sent = 0;
            return;
        }
        peer.awaits_room = true;
        peer.socket.async_wait(tcp::socket::wait_write, [this, id](error_code) {
            Peer* waiting = find(id);
            if (waiting == nullptr) return;
            waiting->awaits_room = false;
            flush(id, *waiting);
        });
    }

    bool has_pending_client() { return wait_until(acceptor_.native_handle(), POLLIN, 0); }

    void await_clients() {
        acceptor_.async_wait(tcp::acceptor::wait_read, [this](error_code) { accept_clients(); });
    }

    void accept_clients() {
        for (int admitted = 0; admitted < 256 && has_pending_client(); ++admitted) {
            error_code error = asio::error::no_descriptors;
            tcp::socket socket(io_);
            if (unauthenticated_.size() < max_unauthenticated && peers_.size() < max_peers_)
                acceptor_.accept(socket, error);
            if (error == asio::error::would_block) break;
            if (!error) {
                greet(std::move(socket));
            } else if (!drop_unauthenticated_older_than(min_handshake_time)) {
                was_full_ = was_full_ || (error == asio::error::no_descriptors && unauthenticated_.empty());
                pause_.expires_after(accept_pause);
                pause_.async_wait([this](error_code) { accept_clients(); });
                return;
            }
        }
        await_clients();
    }

    void greet(tcp::socket socket) {
        error_code ignored;
        socket.non_blocking(true, ignored);
        socket.set_option(tcp::no_delay(true), ignored);
        const auto id = static_cast<PeerId>(++admitted_);
        unauthenticated_[id] = monotonic_seconds();
        Peer peer{std::move(socket), Channel(Channel::End::collector, key_, mark_)};
        flush(id, peers_.emplace(id, std::move(peer)).first->second);
        await_bytes(id);
    }

    bool drop_unauthenticated_older_than(Seconds age) {
        if (unauthenticated_.empty() || monotonic_seconds() - unauthenticated_.begin()->second < age)
            return false;
        // The client's proof of the key may have come while we were busy.
        const PeerId id = unauthenticated_.begin()->first;
        if (!read_from(id, *find(id)) || unauthenticated_.contains(id)) close_peer(id);
        return true;
    }

    void close_peer(PeerId id) {
        const bool known = !unauthenticated_.contains(id);
        missed_clients_ = missed_clients_ || (!known && find(id)->channel.was_greeted());
        disconnect(id);
        if (known) handlers_.closed(id);
    }

    void await_bytes(PeerId id) {
        find(id)->socket.async_wait(tcp::socket::wait_read, [this, id](error_code) {
            Peer* peer = find(id);
            if (peer == nullptr) return;
            if (read_from(id, *peer)) return await_bytes(id);
            close_peer(id);
        });
    }

    /// False once the connection is of no further use.
    bool read_from(PeerId id, Peer& peer) try {
        error_code error;
        const std::size_t size = peer.socket.read_some(asio::buffer(block_), error);
        if (error) return error == asio::error::would_block;
        peer.channel.receive({block_.data(), size});
        while (auto message = peer.channel.next()) {
            unauthenticated_.erase(id);
            handlers_.received(id, std::move(*message));
            if (find(id) == nullptr) return false;
        }
        if (peer.channel.authenticated()) unauthenticated_.erase(id);
        flush(id, peer);
        return true;
    } catch (const ProtocolError& error) {
        debug_log("refused a connection: {}", error.what());
        return false;
    }

    /// A collector that stayed stopped would miss the hang, and outlive a killed srun for ever.
    SignalTimer resume_timer_{SIGCONT};
    LivenessProbe liveness_;
    asio::io_context io_{1};
    tcp::acceptor acceptor_;
    asio::posix::stream_descriptor launcher_;
    asio::steady_timer pause_;
    std::string key_;
    std::uint32_t mark_ = std::random_device()();
    Handlers handlers_;
    std::string block_;  ///< One buffer serves every connection.
    std::size_t max_peers_ = room_for_peers();
    std::uint64_t admitted_ = 0;
    std::unordered_map<PeerId, Peer> peers_;
    std::map<PeerId, Seconds> unauthenticated_;  ///< When each client connected that has not proved that it
                                                 ///< holds the key, oldest first.
};

}  // namespace

std::unique_ptr<Server> Server::open(int listen_fd, int launcher_fd, std::string key, Handlers handlers) {
    return std::make_unique<AsioServer>(listen_fd, launcher_fd, std::move(key), std::move(handlers));
}

}  // namespace nccl_diag
