#include "probe/log_guard.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

namespace nccl_diag::probe {
namespace {

/// Entries are replaced and never removed, which is safe while other threads read them.
char placeholder[] = "NCCL_DIAG_LOG=off";

char** entry_that_begins(const char* beginning) {
    for (char** entry = environ; entry && *entry; ++entry) {
        if (std::strncmp(*entry, beginning, std::strlen(beginning)) == 0) return entry;
    }
    return nullptr;
}

bool may_outgrow_limit() {
    // A chosen subsystem may log every call.
    const rlim_t ample = std::getenv("NCCL_DEBUG_SUBSYS") ? RLIM_INFINITY : rlim_t{1} << 30;
    rlimit size{};
    return getrlimit(RLIMIT_FSIZE, &size) == 0 && size.rlim_cur < ample;
}

/// Null if the job has chosen another file.
char** our_file_entry() {
    char** entry = entry_that_begins("NCCL_DEBUG_FILE=");
    const char* name = entry ? std::strstr(*entry, "/nccl-diag.") : nullptr;
    const char* last = name ? std::strchr(name + 1, '/') : nullptr;
    return last && std::strcmp(last, "/%p.log") == 0 ? entry : nullptr;
}

/// Once ours has been removed, another user may have made one of that name, with links in it.
bool is_own_folder(const char* folder) {
    // An old libc has no lstat. On our two architectures the kernel's layout is libc's.
    struct stat found {};
    return syscall(SYS_newfstatat, AT_FDCWD, folder, &found, AT_SYMLINK_NOFOLLOW) == 0 &&
           S_ISDIR(found.st_mode) && found.st_uid == geteuid();
}

bool has_inodes(const char* folder) {
    constexpr unsigned for_all_ranks = 16;
    struct statvfs disk {};
    return statvfs(folder, &disk) != 0 || disk.f_files == 0 || disk.f_favail >= for_all_ranks;
}

bool lacks_folder(const char* entry) {
    char folder[256] = {};
    const char* path = std::strchr(entry, '=') + 1;
    const std::size_t length = std::strrchr(path, '/') - path;
    if (length >= sizeof folder) return false;
    std::memcpy(folder, path, length);
    return !is_own_folder(folder) || access(folder, W_OK) != 0 || !has_inodes(folder);
}

}  // namespace

void drop_harmful_log() {
    // Loaded only as its profiler, we come after NCCL has opened the log.
    const char* preloaded = std::getenv("LD_PRELOAD");
    if (!preloaded || !std::strstr(preloaded, "nccl-diag")) return;
    char** file = our_file_entry();
    if (!may_outgrow_limit() && !(file && lacks_folder(*file))) return;
    if (file) *file = placeholder;
    if (char** level = entry_that_begins("NCCL_DEBUG=iNfO")) {
        char** own = entry_that_begins("NCCL_DIAG_USER_NCCL_DEBUG=");
        *level = own ? *own + std::strlen("NCCL_DIAG_USER_") : placeholder;
    }
}

}  // namespace nccl_diag::probe
