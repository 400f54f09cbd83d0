// One task on each node of a sweep's step. For a second, each sends from host memory to all of the others at
// once; it then prints the rate at which it received, and how many blocks were wrong.
#include <netinet/in.h>

#include <system_error>
#include <thread>

#include "bench/test_start.h"
#include "report/commands/bench.h"
#include "util/addresses.h"
#include "util/clock.h"
#include "util/descriptor.h"
#include "util/named_arguments.h"
#include "util/strings.h"

namespace nccl_diag::bench {
namespace {

const auto started_at = std::chrono::steady_clock::now();
constexpr std::chrono::seconds peers_start_time(3);
constexpr double sending_seconds = 1;
constexpr std::size_t pattern_size = 262'139;
constexpr int stream_flags = SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK;

struct Stream {
    Descriptor socket;
    bool sending = false;
    std::uint64_t bytes = 0;
};

[[noreturn]] void fail(const std::string& what) {
    throw std::system_error(errno, std::generic_category(), what);
}

SocketAddress address_of(const std::string& host, const std::string& port) try {
    return unpack_addresses(look_up(host, port)).at(0);
} catch (const std::runtime_error& error) {
    throw std::runtime_error("cannot find " + host + ": " + error.what());
}

Descriptor listen_on(const std::string& port, int family) {
    const SocketAddress own = address_of(family == AF_INET6 ? "::" : "0.0.0.0", port);
    Descriptor listener(socket(family, stream_flags, 0));
    const int on = 1;
    setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (bind(listener.get(), reinterpret_cast<const sockaddr*>(&own), address_size(own)) != 0 ||
        listen(listener.get(), SOMAXCONN) != 0)
        fail("cannot listen on port " + port);
    return listener;
}

/// A refusal may only mean that the peer has not started yet.
Descriptor connect_to(const SocketAddress& peer, const std::string& name, double deadline) {
    for (;; usleep(20'000)) {
        Descriptor link(socket(peer.ss_family, stream_flags, 0));
        int error = connect(link.get(), reinterpret_cast<const sockaddr*>(&peer), address_size(peer)) == 0
                        ? 0
                        : errno;
        socklen_t size = sizeof error;
        if (error == EINPROGRESS) {
            error = ETIMEDOUT;
            if (wait_until(link.get(), POLLOUT, deadline))
                getsockopt(link.get(), SOL_SOCKET, SO_ERROR, &error, &size);
        }
        if (error == 0) return link;
        errno = error;
        if (error != ECONNREFUSED || monotonic_seconds() > deadline) fail("cannot connect to " + name);
    }
}

std::vector<Stream> join_peers(std::string_view listed, const std::string& port, double deadline) {
    const char* own_name = getenv("SLURMD_NODENAME");
    std::vector<std::pair<std::string, SocketAddress>> peers;
    for (; !listed.empty(); listed = after(listed, ",")) {
        const std::string name(until(listed, "=")), host(until(after(listed, "="), ","));
        if (own_name == nullptr || name != own_name) peers.emplace_back(name, address_of(host, port));
    }
    if (peers.empty()) throw std::runtime_error("--peers names no other node");
    const Descriptor listener = listen_on(port, peers.front().second.ss_family);
    std::vector<Stream> streams;
    streams.reserve(2 * peers.size());
    for (const auto& [name, address] : peers)
        streams.push_back({connect_to(address, name, deadline), true});
    while (streams.size() < 2 * peers.size()) {
        if (!wait_until(listener.get(), POLLIN, deadline)) throw std::runtime_error("a peer never connected");
        Descriptor link(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
        if (!link && errno != EAGAIN && errno != ECONNABORTED) fail("cannot accept a peer");
        if (link) streams.push_back({std::move(link), false});
    }
    return streams;
}

std::string exchange(std::vector<Stream> streams, double deadline) {
    std::string pattern(pattern_size, '\0'), block(pattern_size, '\0');
    std::uint32_t state = 1;
    for (char& byte : pattern)
        byte = static_cast<char>((state = state * 1'664'525 + 1'013'904'223) >> 24U);
    const double stop_at = monotonic_seconds() + sending_seconds;
    double first_at = 0, last_at = 0, received = 0;
    std::uint64_t wrong = 0;
    std::vector<pollfd> watched;
    while (!streams.empty()) {
        if (monotonic_seconds() > deadline) throw std::runtime_error("a peer's data stopped coming");
        watched.clear();
        for (const Stream& stream : streams)
            watched.push_back({stream.socket.get(), stream.sending ? short{POLLOUT} : short{POLLIN}, 0});
        poll(watched.data(), watched.size(), 100);
        for (std::size_t index = 0; index < streams.size(); ++index) {
            Stream& stream = streams[index];
            if (watched[index].revents == 0) continue;
            const std::size_t phase = stream.bytes % pattern_size, room = pattern_size - phase;
            const ssize_t moved = stream.sending
                                      ? send(stream.socket.get(), &pattern[phase], room, MSG_NOSIGNAL)
                                      : recv(stream.socket.get(), block.data(), room, 0);
            if (moved < 0 && errno != EAGAIN && errno != EINTR) fail("a connection broke");
            if (moved == 0 || (stream.sending && monotonic_seconds() > stop_at)) stream.socket.reset();
            if (moved <= 0) continue;
            stream.bytes += moved;
            if (stream.sending) continue;
            wrong += std::memcmp(block.data(), &pattern[phase], moved) != 0 ? 1 : 0;
            last_at = monotonic_seconds();
            if (received == 0) first_at = last_at;
            received += static_cast<double>(moved);
        }
        std::erase_if(streams, [](const Stream& stream) { return !stream.socket; });
    }
    const double rate = received / std::max(last_at - first_at, sending_seconds) / 1e9;
    return tcp_json(rate, wrong);
}

}  // namespace
}  // namespace nccl_diag::bench

int main(int argc, char** argv) try {
    using namespace nccl_diag;
    NamedArguments arguments({argv + 1, argv + argc});
    const double deadline = monotonic_seconds() + arguments.number("--deadline", 1);
    const std::string peers = arguments.text("--peers"), port = arguments.text("--port");
    arguments.refuse_the_rest();
    announce_start();
    raise_open_file_limit();  // Each peer takes two descriptors.
    const std::string result = bench::exchange(bench::join_peers(peers, port, deadline), deadline);
    return write_all(STDOUT_FILENO, result) ? 0 : 1;
} catch (const std::exception& error) {
    fprintf(stderr, "nccl-diag: %s\n", error.what());
    // srun kills the peers when this task fails. Without a route that is at once, and a peer that has not yet
    // announced its start would make the trial count as not started.
    std::this_thread::sleep_until(nccl_diag::bench::started_at + nccl_diag::bench::peers_start_time);
    return 1;
}
