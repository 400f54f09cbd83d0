#include "host/containers.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>

#include "host/processes.h"
#include "util/files.h"

namespace nccl_diag {

std::string container_root(int pid) {
    const ProcessTable table;
    const std::string mounts = link_target(table.path(pid, "ns/mnt"));
    std::string root = table.path(pid, "root");
    if (mounts.empty()) return {};
    if (mounts != link_target("/proc/self/ns/mnt")) return root;
    // An agent that started after Pyxis shares the task's namespace, but has the host's root.
    struct stat its {};
    struct stat ours {};
    const bool same = stat(root.c_str(), &its) == 0 && stat("/", &ours) == 0 && its.st_dev == ours.st_dev &&
                      its.st_ino == ours.st_ino;
    return same ? "" : root;
}

void join_container_if_closed(int pid) {
    const ProcessTable table;
    // Its root may be open to us while the image beneath is not.
    const auto is_closed = [&](const char* file) {
        return !Descriptor(open(table.path(pid, file).c_str(), O_RDONLY | O_CLOEXEC)) && errno == EACCES;
    };
    if (container_root(pid).empty() || !(is_closed("root/etc") || is_closed("exe"))) return;
    const Descriptor space(open(table.path(pid, "ns/user").c_str(), O_RDONLY | O_CLOEXEC));
    if (space) setns(space.get(), CLONE_NEWUSER);
}

}  // namespace nccl_diag
