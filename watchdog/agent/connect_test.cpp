#include "agent/connect_test.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "protocol/timing.h"
#include "protocol/user_files.h"

namespace nccl_diag {
namespace {

constexpr std::size_t max_targets = 256;
constexpr int unused_port = 65535;
constexpr int quiet_stream = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC;

}  // namespace

Descriptor begin_connecting(const std::string& address, int port) {
    const addrinfo wanted{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (getaddrinfo(address.c_str(), std::to_string(port).c_str(), &wanted, &found) != 0) return {};
    Descriptor attempt(socket(found->ai_family, quiet_stream, 0));
    if (connect(attempt.get(), found->ai_addr, found->ai_addrlen) != 0 && errno != EINPROGRESS)
        attempt.reset();
    freeaddrinfo(found);
    return attempt;
}

int ConnectTester::start_listening() {
    listener_.reset(socket(AF_INET6, quiet_stream, 0));
    const int off = 0;
    if (listener_) {
        setsockopt(listener_.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
    } else {
        listener_.reset(socket(AF_INET, quiet_stream, 0));
    }
    // An unbound socket gets a free port on every address.
    if (listen(listener_.get(), 128) == 0) return static_cast<int>(port_of(listener_.get()));
    listener_.reset();
    return 0;
}

void ConnectTester::start_tests(std::vector<ConnectTest> targets, Moment now) {
    tests_ = std::move(targets);
    deadline_ = now + connect_test_timeout;
    sockets_.clear();
    tests_.resize(std::min(tests_.size(), max_targets));
    for (ConnectTest& test : tests_) {
        test.reached = false;
        sockets_.push_back(
            begin_connecting(test.address, test.is_liveness_probe() ? unused_port : test.port));
    }
}

void ConnectTester::watch(PollSet& polled) const {
    polled.add(listener_.get());
    for (const Descriptor& attempt : sockets_) {
        polled.add(attempt.get(), POLLOUT);
    }
}

std::optional<std::vector<ConnectTest>> ConnectTester::advance(const PollSet& polled, Moment now) {
    for (int count = 0; count < 128 && polled.ready(listener_.get()); ++count) {
        if (!Descriptor(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC))) break;
    }
    if (!deadline_) return std::nullopt;
    bool waiting = false;
    for (std::size_t index = 0; index < sockets_.size(); ++index) {
        Descriptor& attempt = sockets_[index];
        if (!attempt) continue;
        if (!wait_until(attempt.get(), POLLOUT, 0)) {
            waiting = true;
            continue;
        }
        int error = 0;
        socklen_t size = sizeof error;
        tests_[index].reached = getsockopt(attempt.get(), SOL_SOCKET, SO_ERROR, &error, &size) == 0 &&
                                (error == 0 || (error == ECONNREFUSED && tests_[index].is_liveness_probe()));
        attempt.reset();
    }
    if (waiting && now < *deadline_) return std::nullopt;
    deadline_.reset();
    sockets_.clear();
    return tests_;
}

}  // namespace nccl_diag
