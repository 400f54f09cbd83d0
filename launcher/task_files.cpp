#include "launcher/task_files.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/fsuid.h>
#include <sys/stat.h>

#include "launcher/spawn.h"
#include "util/descriptor.h"
#include "util/files.h"

namespace nccl_diag {
namespace {

/// The copy of the probe has one level of folders beside it.
void remove_folder(int parent, const char* name, uid_t owner, int depth) noexcept {
    Descriptor folder(openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    struct stat found {};
    if (!folder || fstat(folder.get(), &found) != 0 || found.st_uid != owner) return;
    DIR* listing = fdopendir(folder.get());
    if (listing == nullptr) return;
    const int fd = folder.release();
    while (const dirent* entry = readdir(listing)) {
        if (unlinkat(fd, entry->d_name, 0) != 0 && depth > 0 && entry->d_name[0] != '.')
            remove_folder(fd, entry->d_name, owner, depth - 1);
    }
    closedir(listing);
    unlinkat(parent, name, AT_REMOVEDIR);
}

}  // namespace

TaskFiles TaskFiles::fresh() {
    return {"/tmp/nccl-diag." + random_hex(8), "/dev/shm/nccl-diag." + random_hex(8) + "."};
}

void remove_task_files(const TaskFiles& files, uid_t user, gid_t group) {
    // Unlike seteuid, these leave the process's other threads alone.
    const gid_t own_group = setfsgid(group);
    const uid_t own_user = setfsuid(user);
    // Only a second call tells whether the first worked.
    if (static_cast<uid_t>(setfsuid(user)) == user) {
        remove_folder(AT_FDCWD, files.probe_folder.c_str(), user, 1);
        remove_files_that_begin(files.dump_pipe_stem);
    }
    setfsuid(own_user);
    setfsgid(own_group);
}

}  // namespace nccl_diag
