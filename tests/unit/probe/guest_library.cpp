// A user's library, in the roles that the probe must get along with: a wrapper, a profiler and an extension.

#include <dlfcn.h>

#include "null_nccl.h"

extern "C" {

#if defined(ROLE_WRAPPER)
int guest_wrapper_calls = 0;

Result ncclAllReduce(const void* from, void* to, size_t count, int type, int op, Handle comm, void* stream) {
    ++guest_wrapper_calls;
    void* origin = count == 1 ? RTLD_NEXT : dlopen("libnull_nccl.so", RTLD_LAZY | RTLD_NOLOAD);
    const auto real = reinterpret_cast<decltype(&ncclAllReduce)>(dlsym(origin, "ncclAllReduce"));
    return real(from, to, count, type, op, comm, stream);
}
#elif defined(ROLE_PROFILER)
const char* ncclProfiler_v2[6];

// It writes through the symbol, which the probe also exports.
__attribute__((constructor)) static void fill_table() {
    ncclProfiler_v2[0] = "the user's";
}
#else
/// How many all-reduces the NCCL that it is linked to has seen, after one more.
int guest_extension_run() {
    all_reduce(new_communicator());
    return null_nccl()->all_reduces;
}
#endif
}
