#include "cli/status_query.h"

#include <fmt/core.h>
#include <sys/socket.h>

#include <cstring>

#include "cli/command.h"
#include "protocol/channel.h"
#include "util/addresses.h"
#include "util/child.h"
#include "util/clock.h"
#include "util/descriptor.h"
#include "util/files.h"

namespace nccl_diag {
namespace {

constexpr Seconds connect_limit = 3;
constexpr Seconds answer_limit = 30;
constexpr long lookup_timeout = 15;

std::vector<SocketAddress> addresses_of(const CollectorAddress& address) try {
    return unpack_addresses(run_with_timeout(lookup_timeout, "the name service", [&] {
        return look_up(address.host, std::to_string(address.port));
    }));
} catch (const std::runtime_error& error) {
    throw Refusal(fmt::format("cannot find {}, where srun runs: {}", address.host, error.what()));
}

/// Tries each of the host's addresses. Leaves errno set if none answers.
Descriptor connect_to(const CollectorAddress& address) {
    for (const SocketAddress& one : addresses_of(address)) {
        Descriptor connection(socket(one.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
        const timeval limit{.tv_sec = static_cast<time_t>(connect_limit)};
        setsockopt(connection.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
        if (connect(connection.get(), reinterpret_cast<const sockaddr*>(&one), address_size(one)) == 0)
            return connection;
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
