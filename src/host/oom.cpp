#include "host/oom.h"

#include <optional>

#include "host/processes.h"
#include "util/files.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

std::optional<std::uint64_t> kills_in(const std::string& path) {
    return leading_number(labelled_text(file_text(path), "oom_kill "));
}

}  // namespace

OomCounter::OomCounter(int pid, const std::string& root) {
    const std::string groups = file_text(ProcessTable(root).path(pid, "cgroup"));
    if (const std::string version_1 = first_line_of(after(groups, ":memory:")); !version_1.empty()) {
        path_ = root + "/sys/fs/cgroup/memory" + version_1 + "/memory.oom_control";
        if (kills_in(path_)) return;
    }
    // A leaf without the memory controller is counted in the nearest group above it that has one.
    for (std::string_view group = labelled_text(groups, "0::"); group.starts_with('/');
         group = group.substr(0, group.rfind('/'))) {
        path_ = root + "/sys/fs/cgroup";
        path_.append(group).append("/memory.events");
        if (kills_in(path_)) return;
    }
    path_ = root + "/proc/vmstat";
}

std::uint64_t OomCounter::kills() const {
    return kills_in(path_).value_or(0);
}

}  // namespace nccl_diag
