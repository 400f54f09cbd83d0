// Apptainer would hand our variables to a container that lacks our files, or drop them. Wherever in a job it
// is started, it is therefore started again by the entry program beside the probe, which mends both.

#include <unistd.h>

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "probe/libc.h"

namespace nccl_diag::probe {
namespace {

bool names_apptainer(const char* path) {
    const char* slash = std::strrchr(path, '/');
    const char* name = slash ? slash + 1 : path;
    return std::strcmp(name, "apptainer") == 0 || std::strcmp(name, "singularity") == 0;
}

/// The entry program takes NCCL_DIAG_AGENT away, so this happens once.
__attribute__((constructor)) void divert_apptainer(int count, char** words) {
    if (count < 1 || !words[0] || !names_apptainer(words[0]) || !std::getenv("NCCL_DIAG_AGENT")) return;
    const KeepErrno keep;
    char program[PATH_MAX] = {};
    Dl_info probe{};
    if (readlink("/proc/self/exe", program, sizeof program - 1) <= 0 || !names_apptainer(program)) return;
    if (dladdr(reinterpret_cast<void*>(names_apptainer), &probe) == 0) return;
    const char* slash = std::strrchr(probe.dli_fname, '/');
    if (!slash) return;
    char entry[PATH_MAX];
    const int folder = static_cast<int>(slash - probe.dli_fname);
    if (std::snprintf(entry, sizeof entry, "%.*s/nccl-diag-entry", folder, probe.dli_fname) >= PATH_MAX)
        return;
    if (setenv("NCCL_DIAG_PROGRAM", program, 1) == 0) execv(entry, words);
    unsetenv("NCCL_DIAG_PROGRAM");
}

}  // namespace
}  // namespace nccl_diag::probe
