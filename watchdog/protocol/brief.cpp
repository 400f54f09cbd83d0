#include "protocol/brief.h"

#include <algorithm>

#include "stacks/places.h"

namespace nccl_diag {

void make_brief(Process& process) {
    constexpr std::size_t max_brief_connections = 4;
    constexpr std::size_t max_brief_tail_lines = 3;
    for (Communicator& comm : process.communicators) {
        comm.calls.history.reset();
        comm.launches.history.reset();
        comm.queued.clear();
        for (PeerTraffic& traffic : comm.peers) {
            traffic.sends.recent = traffic.receives.recent = {};
        }
    }
    process.call_sites.clear();
    // Before init a process has few connections, and they show who has joined PyTorch's store.
    if (!process.communicators.empty()) {
        std::erase_if(process.connections, [](const Connection& socket) {
            return socket.state == ConnectionState::listening || socket.state == ConnectionState::established;
        });
        process.connections.resize(std::min(process.connections.size(), max_brief_connections));
    }
    auto& tail = process.log.tail;
    const bool failed = process.exit && process.exit->status != 0;
    const std::size_t kept = failed ? std::min(tail.size(), max_brief_tail_lines) : 0;
    tail.erase(tail.begin(), tail.end() - static_cast<std::ptrdiff_t>(kept));
}

Stacks brief_stacks(const Stacks& stacks) {
    Stacks brief{.taken_at = stacks.taken_at, .problem = stacks.problem};
    std::ranges::copy_if(stacks.groups, std::back_inserter(brief.groups), &ProcessGroup::in_use);
    std::ranges::copy_if(stacks.children, std::back_inserter(brief.children), accepts_requests);
    const ThreadStack* leader = leading_thread(stacks);
    for (const ThreadStack& thread : stacks.threads) {
        // Without a leading thread, the main one and one readable one show that the capture was partial.
        const bool is_fallback =
            leader == nullptr && (thread.main || (!thread.frames.empty() && brief.threads.size() < 2));
        if (&thread == leader || is_fallback || in_python_debugger(thread) || meets_peers(thread) ||
            traits_of(thread).host_function || (accepts_requests(thread) && traits_of(thread).python))
            brief.threads.push_back(thread);
    }
    return brief;
}

void share_frames(Task& task, FramePool& pool) {
    for (Profile& profile : task.profiles) {
        for (StackCount& sample : profile.stacks) {
            pool.share(sample.frames);
        }
    }
    for (Process& process : task.processes) {
        if (!process.stacks) continue;
        for (ThreadStack& thread : process.stacks->threads) {
            pool.share(thread.frames);
        }
    }
}

}  // namespace nccl_diag
