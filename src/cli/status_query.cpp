#include "cli/status_query.h"

#include <fmt/core.h>
#include <netdb.h>
#include <sys/socket.h>

#include <cstring>

#include "cli/command.h"
#include "posix/clock.h"
#include "posix/descriptor.h"
#include "posix/files.h"
#include "protocol/channel.h"

namespace nccl_diag {
namespace {

constexpr Seconds connect_limit = 3;
constexpr Seconds answer_limit = 30;

/// Tries each of the host's addresses. Leaves errno set if none answers.
Descriptor connect_to(const CollectorAddress& address) {
    const addrinfo wanted{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (const int error =
            getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &wanted, &found))
        throw Refusal(fmt::format("cannot find {}, where srun runs: {}", address.host, gai_strerror(error)));
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owned(found, freeaddrinfo);
    for (const addrinfo* one = found; one != nullptr; one = one->ai_next) {
        Descriptor connection(socket(one->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
        const timeval limit{.tv_sec = static_cast<time_t>(connect_limit)};
        setsockopt(connection.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
        if (connect(connection.get(), one->ai_addr, one->ai_addrlen) == 0) return connection;
    }
    return {};
}

}  // namespace

std::optional<Evidence> ask_collector(const CollectorAddress& address, bool stacks) try {
    const Descriptor connection = connect_to(address);
    if (!connection && errno == ECONNREFUSED) return std::nullopt;
    if (!connection) {
        throw Refusal(fmt::format("cannot reach step {} at {}:{}: {}. Try again on that host", address.step,
                                  address.host, address.port,
                                  std::strerror(errno == EINPROGRESS ? ETIMEDOUT : errno)));
    }
    Channel channel(Channel::End::client, address.key);
    channel.send(StatusRequest{.stacks = stacks});
    const double deadline = monotonic_seconds() + answer_limit;
    std::string block(std::size_t{1} << 16, '\0');
    for (;;) {
        const std::string output = channel.take_output();
        if (send(connection.get(), output.data(), output.size(), MSG_NOSIGNAL) < 0) return std::nullopt;
        if (!wait_until(connection.get(), POLLIN, deadline))
            throw Refusal(
                fmt::format("the collector of step {} did not answer in {} s", address.step, answer_limit));
        const ssize_t size = read(connection.get(), block.data(), block.size());
        if (size <= 0) return std::nullopt;
        channel.receive({block.data(), static_cast<std::size_t>(size)});
        while (auto message = channel.next()) {
            if (auto* reply = std::get_if<StatusReply>(&*message)) return std::move(reply->evidence);
        }
    }
} catch (const ProtocolError& error) {
    throw Refusal(fmt::format("cannot talk to step {}: {}", address.step, error.what()));
}

}  // namespace nccl_diag
