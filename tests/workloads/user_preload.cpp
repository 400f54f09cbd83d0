// A user's own preloaded tool, which wraps one of NCCL's functions in the usual way.
#include <dlfcn.h>

#include <cstdio>

extern "C" int ncclAllReduce(const void* from, void* to, size_t count, int type, int op, void* comm,
                             void* stream) {
    static const auto next = reinterpret_cast<decltype(&ncclAllReduce)>(dlsym(RTLD_NEXT, "ncclAllReduce"));
    dprintf(fileno(stdout), "user_preload: all-reduce of %zu\n", count);
    return next(from, to, count, type, op, comm, stream);
}
