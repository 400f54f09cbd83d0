#include <algorithm>

#include "host/blocked_calls.h"
#include "host/stack_readers.h"
#include "util/clock.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

/// A worker that was forked still has the frames of the code that started it.
void drop_inherited(std::vector<Frame>& frames) {
    const auto start = std::find_if(frames.rbegin(), frames.rend(), [](const Frame& frame) {
        return has(frame.file, "/multiprocessing/process.py");
    });
    frames.erase(frames.begin(), start.base());
}

}  // namespace

std::vector<ThreadStack> child_stacks(int pid, Seconds timeout, const TakeDraft& take_draft) {
    constexpr std::size_t max_children = 16;
    const double deadline = monotonic_seconds() + timeout;
    const ProcessTable table;
    Stacks found;
    for (const int child : table.descendants(pid)) {
        const std::optional<ProcessStat> stat = table.stat(child);
        if (found.children.size() == max_children || monotonic_seconds() >= deadline) break;
        if (!stat || stat->dead()) continue;
        take_draft(found);
        Stacks own{.threads = {{.tid = child,
                                .name = stat->name,
                                .main = true,
                                .blocked = BlockedCallReader(child).read(child)}}};
        splice_python_frames(dump_python(child, deadline - monotonic_seconds()).json, own);
        drop_inherited(own.threads.front().frames.edit());
        found.children.push_back(std::move(own.threads.front()));
    }
    return found.children;
}

}  // namespace nccl_diag
