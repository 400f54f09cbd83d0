#include "watched_task.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>

#include "util/files.h"

using namespace nccl_diag;

namespace {

constexpr const char* key = "00112233445566778899aabbccddeeff";

/// Returns its port.
int bind_to_loopback(const Descriptor& socket) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    REQUIRE(bind(socket.get(), reinterpret_cast<sockaddr*>(&address), size) == 0);
    getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size);
    return ntohs(address.sin_port);
}

Descriptor listen_for_ledgers(const std::string& name) {
    Descriptor listener(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
    sockaddr_un address{.sun_family = AF_UNIX};
    name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
    REQUIRE(bind(listener.get(), reinterpret_cast<sockaddr*>(&address),
                 offsetof(sockaddr_un, sun_path) + 1 + name.size()) == 0);
    REQUIRE(listen(listener.get(), 64) == 0);
    return listener;
}

void prepare_task(const WatchedTask::Setup& setup, const std::string& folder) {
    setenv("SUBJECT", BUILD_DIR "/tests/unit/agent/agent_subject", 1);
    setenv("FOLDER", folder.c_str(), 1);
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    unsetenv("LD_LIBRARY_PATH");
    if (!setup.probe) return;
    setenv("LD_PRELOAD", BUILD_DIR "/lib/nccl-diag/libnccl-diag-probe.so", 1);
    setenv("ASAN_OPTIONS", "verify_asan_link_order=0", 1);
}

template <typename Item, typename Key>
Item& entry_for(std::vector<Item>& items, const Item& item, Key Item::*name) {
    const auto found = std::ranges::find(items, item.*name, name);
    return found != items.end() ? *found : items.emplace_back();
}

}  // namespace

WatchedTask::WatchedTask(const Setup& setup)
    : listener_(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) {
    const int port = bind_to_loopback(listener_);
    if (setup.collector) listen(listener_.get(), 8);
    const std::string socket_name = folder.path().substr(folder.path().rfind('/') + 1);
    const Descriptor ledgers = listen_for_ledgers(socket_name);
    std::array<int, 2> ends{};
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
    exit_socket_.reset(ends[0]);
    const Descriptor agent_end(ends[1]);

    // Each must know the other's pid, so the task waits for the agent's.
    task = std::make_unique<Started>(std::vector<std::string>{"sh", "-c", setup.script}, [&] {
        eventually([&] { return read_file(folder.path() + "/agent").has_value(); });
        setenv("NCCL_DIAG_AGENT", read_file(folder.path() + "/agent").value_or("").c_str(), 1);
        prepare_task(setup, folder.path());
    });
    const std::string program = BUILD_DIR "/libexec/nccl-diag/nccl-diag-agent";
    agent = std::make_unique<Started>(
        std::vector<std::string>{
            program, "--task-pid", std::to_string(task->pid()), "--task", std::to_string(setup.task),
            "--task-count", std::to_string(setup.task_count), "--node", "n3", "--ledger-fd",
            std::to_string(ledgers.get()), "--exit-fd", std::to_string(agent_end.get()), "--collector",
            "127.0.0.1:" + std::to_string(port), "--step", "7.0", "--dir", folder.path() + "/reports"},
        [&] {
            fcntl(ledgers.get(), F_SETFD, 0);
            fcntl(agent_end.get(), F_SETFD, 0);
            setenv("NCCL_DIAG_KEY", key, 1);
            setenv("NCCL_DIAG_DUMP_PIPES", (folder.path() + "/ask.").c_str(), 1);
            sigset_t all;
            sigfillset(&all);
            sigprocmask(SIG_BLOCK, &all, nullptr);
        });
    replace_file(folder.path() + "/agent", std::to_string(agent->pid()) + ":" + socket_name);
}

bool WatchedTask::until(const std::function<bool()>& condition) {
    return eventually(
        [&] {
            if (const auto status = task->reap(); status && !std::exchange(status_sent_, true)) {
                ::send(exit_socket_.get(), &*status, sizeof(int), MSG_NOSIGNAL);
            }
            converse();
            return condition();
        },
        30);
}

bool WatchedTask::until_agent_has_left() {
    return until([&] { return agent->reap().has_value(); }) && until([&] { return !connection_; }) &&
           agent->reap() == 0;
}

void WatchedTask::converse() {
    if (!connection_) {
        connection_.reset(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
        if (!connection_) return;
        channel_ = std::make_unique<Channel>(Channel::End::collector, key, collector_mark);
    }
    const std::string output = channel_->take_output();
    ::send(connection_.get(), output.data(), output.size(), MSG_NOSIGNAL);
    std::array<char, 65536> block{};
    const ssize_t size = recv(connection_.get(), block.data(), block.size(), MSG_DONTWAIT);
    if (size == 0 || (size < 0 && errno != EAGAIN)) connection_.reset();
    if (size <= 0) return;
    channel_->receive({block.data(), static_cast<std::size_t>(size)});
    while (const auto message = channel_->next()) {
        merge(updates.emplace_back(std::get<Update>(*message)));
    }
}

void WatchedTask::drop_connection() {
    connection_.reset();
    channel_.reset();
    seen = {};
    updates.clear();
}

void WatchedTask::merge(const Update& update) {
    Task before = std::exchange(seen, update.task);
    if (seen.interfaces.empty()) seen.interfaces = before.interfaces;
    if (seen.versions.empty()) seen.versions = before.versions;
    seen.processes = before.processes;
    for (const ProcessProgress& progress : update.progress) {
        apply_progress(progress, entry_for(seen.processes, Process{.pid = progress.pid}, &Process::pid));
    }
    for (const Process& change : update.task.processes) {
        Process& process = entry_for(seen.processes, change, &Process::pid);
        const Process old = std::exchange(process, change);
        if (process.environment.empty()) process.environment = old.environment;
        if (process.log.tail.empty()) process.log.tail = old.log.tail;
        if (!process.stacks) process.stacks = old.stacks;
        process.communicators = old.communicators;
        for (const Communicator& communicator : change.communicators) {
            entry_for(process.communicators, communicator, &Communicator::serial) = communicator;
        }
    }
}

const Process& WatchedTask::rank(std::optional<int> declared_rank) const {
    static const Process none;
    const auto found = std::ranges::find(seen.processes, declared_rank, &Process::declared_rank);
    return found != seen.processes.end() ? *found : none;
}
