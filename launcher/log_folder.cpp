#include "launcher/log_folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/fsuid.h>
#include <sys/stat.h>

#include "launcher/spawn.h"
#include "posix/descriptor.h"
#include "posix/files.h"

namespace nccl_diag {
namespace {

void remove_flat_folder(const std::string& path, uid_t owner) noexcept {
    Descriptor folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    struct stat found {};
    if (!folder || fstat(folder.get(), &found) != 0 || found.st_uid != owner) return;
    DIR* listing = fdopendir(folder.get());
    if (listing == nullptr) return;
    const int fd = folder.release();
    while (const dirent* entry = readdir(listing)) {
        unlinkat(fd, entry->d_name, 0);
    }
    closedir(listing);
    rmdir(path.c_str());
}

}  // namespace

TaskFiles TaskFiles::fresh() {
    return {"/tmp/nccl-diag." + random_hex(8), "/dev/shm/nccl-diag." + random_hex(8) + "."};
}

bool make_log_folder(const std::string& path) {
    constexpr std::uint64_t bytes_needed = 16 << 20;
    return has_room(path.substr(0, path.rfind('/')), bytes_needed) && mkdir(path.c_str(), 0700) == 0;
}

std::string in_shared_memory(const std::string& folder) {
    return "/dev/shm" + folder.substr(folder.rfind('/'));
}

void remove_task_files(const TaskFiles& files, uid_t user, gid_t group) {
    // Unlike seteuid, these leave the process's other threads alone.
    const gid_t own_group = setfsgid(group);
    const uid_t own_user = setfsuid(user);
    // Only a second call tells whether the first worked.
    if (static_cast<uid_t>(setfsuid(user)) == user) {
        remove_flat_folder(files.log_folder, user);
        remove_flat_folder(in_shared_memory(files.log_folder), user);
        remove_files_that_begin(files.dump_pipe_stem);
    }
    setfsuid(own_user);
    setfsgid(own_group);
}

}  // namespace nccl_diag
