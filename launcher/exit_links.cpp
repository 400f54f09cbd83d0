#include "launcher/exit_links.h"

#include <sys/socket.h>

#include <algorithm>

#include "launcher/spawn.h"
#include "util/clock.h"

namespace nccl_diag {
namespace {

/// An agent that answers this quickly uses none of the shared timeout, however many tasks a node has.
constexpr Seconds prompt_answer = 0.05;

/// Slurm kills all agents after the last task, so that task's agent gets this long even after the timeout.
constexpr Seconds last_agent_timeout = 0.3;

}  // namespace

ExitLinks::ExitLinks(std::size_t tasks, Seconds timeout)
    : links_(tasks), running_(tasks), time_left_(timeout) {
    for (Link& link : links_) {
        std::tie(link.parent, link.agent) = socket_pair();
    }
}

Descriptor ExitLinks::keep_agent_end(std::size_t task) {
    Descriptor kept = std::move(links_.at(task).agent);
    links_.clear();
    return kept;
}

bool ExitLinks::report_exit(std::size_t task, int wait_status) {
    const Descriptor& link = links_.at(task).parent;
    const Seconds timeout = std::max(time_left_, --running_ == 0 ? last_agent_timeout : 0);
    char letter = 0;
    const bool ended = recv(link.get(), &letter, 1, MSG_DONTWAIT) == 1 && letter == 'E';
    if (send(link.get(), &wait_status, sizeof wait_status, MSG_NOSIGNAL | MSG_DONTWAIT) < 0) return ended;
    const double start = monotonic_seconds();
    if (timeout > 0) wait_until(link.get(), POLLRDHUP, start + timeout);
    const Seconds waited = monotonic_seconds() - start;
    if (waited > prompt_answer) time_left_ -= waited;
    return ended;
}

}  // namespace nccl_diag
