#include "launcher/collector.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <climits>
#include <cmath>
#include <csignal>
#include <cstddef>
#include <cstring>

#include "evidence/run_facts.h"
#include "launcher/spawn.h"
#include "util/child.h"
#include "util/clock.h"
#include "util/complain.h"
#include "util/counted_texts.h"

namespace nccl_diag {
namespace {

Descriptor listen_on(SocketAddress address, unsigned port) {
    const int family = address.ss_family;
    Descriptor listener(socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const int yes = 1;
    const int no = 0;
    setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    if (family == AF_INET6) setsockopt(listener.get(), IPPROTO_IPV6, IPV6_V6ONLY, &no, sizeof no);
    // The port is at the same offset in IPv4 and IPv6 addresses.
    const std::uint16_t network_port = htons(port);
    std::memcpy(reinterpret_cast<char*>(&address) + offsetof(sockaddr_in, sin_port), &network_port,
                sizeof network_port);
    const bool listening =
        bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), address_size(address)) == 0 &&
        listen(listener.get(), INT_MAX) == 0;
    return listening ? std::move(listener) : Descriptor();
}

void send_before(const Descriptor& socket, std::string_view bytes, double deadline) {
    while (!bytes.empty() && wait_until(socket.get(), POLLOUT, deadline)) {
        const ssize_t sent = send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
        if (sent < 0) return;
        bytes.remove_prefix(sent);
    }
}

/// The command goes in a variable, since as arguments it would make `pkill -f train.py` match the collector.
std::string encoded_command(const std::vector<std::string>& words) {
    constexpr std::size_t max_length = 32 << 10;
    std::string text;
    std::string rest;
    for (const std::string& word : words) {
        (rest.empty() && text.size() + word.size() <= max_length ? text : rest) += counted_texts({word});
    }
    // The words that do not fit are replaced by one digest of them all.
    return rest.empty() ? text : text + counted_texts({plain_digest(rest)});
}

std::string folder_of(const StepFolder& place) try {
    return run_with_timeout(1, place.dir, [&] { return place.find(); });
} catch (const std::runtime_error&) {
    return place.dir + "/" + place.step;
}

std::string absolute_path(const std::string& path) {
    if (path.starts_with('/')) return path;
    std::array<char, PATH_MAX> folder{};
    if (getcwd(folder.data(), folder.size()) == nullptr) throw_system_error("cannot name the working folder");
    return folder.data() + ("/" + path.substr(path.starts_with("./") ? 2 : 0));
}

}  // namespace

Descriptor open_listener(std::optional<PortRange> range, std::optional<SocketAddress> address) {
    const sa_family_t family =
        Descriptor(socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0)) ? AF_INET6 : AF_INET;
    // In both families, an address of zeros means every address.
    if (!address) address = SocketAddress{.ss_family = family};
    const auto [first, last] = range.value_or(PortRange{0, 0});
    const unsigned count = last - first + 1;
    // Launchers that start together begin their search at different ports.
    for (unsigned tried = 0; tried < count; ++tried) {
        if (Descriptor listener = listen_on(*address, first + (getpid() + tried) % count)) return listener;
    }
    throw_system_error("no port is free for the collector");
}

CollectorProcess::CollectorProcess(const Installation& installation, const StepLaunch& launch,
                                   Descriptor listener)
    : step_folder_{launch.settings.dir, launch.step, launch.key} {
    Descriptor other_end;
    std::tie(control_, other_end) = socket_pair();
    Variables environment = variables_from(environ);
    std::erase_if(environment, [&](const auto& variable) { return variable.second == launch.key; });
    environment["NCCL_DIAG_KEY"] = launch.key;
    environment["NCCL_DIAG_COMMAND"] = encoded_command(launch.command);
    pid_ = spawn_program(
        {installation.collector(), "--listen-fd", std::to_string(first_passed_descriptor), "--control-fd",
         std::to_string(first_passed_descriptor + 1), "--step", launch.step, "--settings",
         to_text(launch.settings), "--kill-wait", std::to_string(launch.kill_wait), "--linger",
         std::to_string(std::lround(launch.linger)), "--linger-after-failure",
         std::to_string(std::lround(launch.linger_after_failure))},
        environment, {listener.get(), other_end.get()}, SpawnAs::detached_child);
    other_end.reset();

    std::string lines;
    for (const auto& node : launch.task_nodes) {
        lines += node + "\n";
    }
    send_before(control_, lines + "\n", monotonic_seconds() + 5);
}

bool CollectorProcess::finish(Seconds timeout) {
    shutdown(control_.get(), SHUT_WR);
    kill(pid_, SIGCONT);
    const double deadline = monotonic_seconds() + timeout;
    bool ended_step = false;
    char letter = 0;
    while (wait_until(control_.get(), POLLIN, deadline) && read(control_.get(), &letter, 1) == 1) {
        ended_step = ended_step || letter == 'E';
    }
    // A stopped collector would hold the user's stderr open for ever. A busy one may finish its report.
    int status = 0;
    if (waitpid(pid_, &status, WNOHANG | WUNTRACED) != pid_ || WIFEXITED(status)) return ended_step;
    if (WIFSTOPPED(status)) kill(pid_, SIGKILL);
    complain("the collector was killed. For what the tasks saved themselves: nccl-diag report " +
             folder_of(step_folder_));
    return ended_step;
}

Settings with_absolute_paths(Settings settings) {
    settings.dir = absolute_path(settings.dir);
    if (!settings.metrics.empty()) settings.metrics = absolute_path(settings.metrics);
    // A hook without a slash is looked up in PATH.
    if (settings.hook.find('/') != std::string::npos) settings.hook = absolute_path(settings.hook);
    return settings;
}

}  // namespace nccl_diag
