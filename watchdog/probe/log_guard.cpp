#include "probe/log_guard.h"

#include <sys/resource.h>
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

bool lacks_folder(const char* entry) {
    char folder[256] = {};
    const char* path = std::strchr(entry, '=') + 1;
    const std::size_t length = std::strrchr(path, '/') - path;
    if (length >= sizeof folder) return false;
    std::memcpy(folder, path, length);
    return access(folder, W_OK) != 0;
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
