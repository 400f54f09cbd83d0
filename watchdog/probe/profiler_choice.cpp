// NCCL takes one profiler, by looking up ncclProfiler_vN from the newest N down. Ours are indirect symbols,
// decided at that moment: if the user has a profiler, NCCL gets that one's tables and talks to it directly.

#include <strings.h>

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "probe/libc.h"
#include "probe/loaded.h"
#include "probe/profiler.h"

namespace nccl_diag::probe {
namespace {

constexpr const char* table_names[] = {"ncclProfiler_v1", "ncclProfiler_v2", "ncclProfiler_v3",
                                       "ncclProfiler_v4", "ncclProfiler_v5", "ncclProfiler_v6",
                                       "ncclProfiler_v7", "ncclProfiler_v8"};

/// Opens the user's profiler by NCCL's rules. Null if there is none.
void* open_user_profiler(const char* setting) {
    constexpr int flags = RTLD_NOW | RTLD_LOCAL;
    if (!setting || *setting == '\0') return dlopen("libnccl-profiler.so", flags);
    if (void* library = dlopen(setting, flags)) return library;
    char name[NAME_MAX + 1];
    const int length = std::snprintf(name, sizeof name, "libnccl-profiler-%s.so", setting);
    return length < static_cast<int>(sizeof name) ? dlopen(name, flags) : nullptr;
}

/// Beside the library that we open, a profiler may be part of the program or of NCCL's network plugin.
bool is_any_profiler_loaded() {
    for (const char* name : table_names) {
        if (definitions_of(name, Among::all).count > 0) return true;
    }
    return false;
}

/// The last one loaded: a profiler's references to its own table also end here, while it is being loaded.
const void* loaded_table(const char* name) {
    const Definitions tables = definitions_of(name, Among::all);
    return tables.count > 0 ? tables.found[tables.count - 1].address : nullptr;
}

bool is_chosen_by_nccl() {
    const char* chosen = std::getenv("NCCL_PROFILER_PLUGIN");
    return chosen && std::strstr(chosen, "nccl-diag");
}

const void* choose_profiler(int version) {
    const KeepErrno keep;
    const char* name = table_names[version - 1];
    const char* setting = std::getenv("NCCL_DIAG_USER_PROFILER");
    const bool refused = setting && strcasecmp(setting, "none") == 0;
    // The loader holds its own lock while it calls us.
    static bool opened = false;
    if (!opened && !refused && is_chosen_by_nccl()) {
        opened = true;
        if (!open_user_profiler(setting)) dlerror();
    }
    if (is_any_profiler_loaded()) return loaded_table(name);
    return refused || !is_chosen_by_nccl() ? nullptr : own_profiler(version);
}

}  // namespace

#define NCCL_DIAG_PROFILER_SYMBOL(version)                                                \
    extern "C" auto nccl_diag_profiler_v##version()->void (*)() {                         \
        return reinterpret_cast<void (*)()>(const_cast<void*>(choose_profiler(version))); \
    }                                                                                     \
    NCCL_DIAG_EXPORT void ncclProfiler_v##version() __attribute__((ifunc("nccl_diag_profiler_v" #version)));

NCCL_DIAG_PROFILER_SYMBOL(1)
NCCL_DIAG_PROFILER_SYMBOL(2)
NCCL_DIAG_PROFILER_SYMBOL(3)
NCCL_DIAG_PROFILER_SYMBOL(4)
NCCL_DIAG_PROFILER_SYMBOL(5)
NCCL_DIAG_PROFILER_SYMBOL(6)
NCCL_DIAG_PROFILER_SYMBOL(7)
NCCL_DIAG_PROFILER_SYMBOL(8)

}  // namespace nccl_diag::probe
