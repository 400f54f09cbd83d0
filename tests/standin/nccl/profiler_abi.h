// The layout of version 5 of the profiler interface. It is spelt out apart from the probe's, so as to check
// it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace standin::profiler {

namespace event {
constexpr int group = 1, coll = 2, p2p = 4, proxy_op = 8, proxy_step = 16, kernel_channel = 64,
              net_plugin = 128, group_api = 256, coll_api = 512, p2p_api = 1024, kernel_launch = 2048;
}

namespace state {
constexpr int kernel_channel_stop = 22, group_start_returned = 23, group_end_called = 24;
}

struct Descriptor {
    uint64_t type;
    void* parent;
    int rank;
    union {
        struct {
            uint64_t sequence_number;
            const char* function;
            const void* in;
            void* out;
            size_t count;
            int root;
            const char* datatype;
            uint8_t channels, warps;
            const char *algorithm, *protocol;
            void* group;
        } coll;
        struct {
            const char* function;
            const void* buffer;
            const char* datatype;
            size_t count;
            int peer;
            uint8_t channels;
            void* group;
        } p2p;
        struct {
            uint8_t channel;
            uint64_t timer;
        } kernel_channel;
        struct {
            bool captured;
            int depth;
        } group_api;
        struct {
            const char* function;
            size_t count;
            const char* datatype;
            int root;
            void* stream;
            bool captured;
        } coll_api;
        struct {
            const char* function;
            size_t count;
            const char* datatype;
            void* stream;
            bool captured;
        } p2p_api;
        struct {
            void* stream;
        } kernel_launch;
    };
};
static_assert(sizeof(Descriptor) == 112);

using Logger = void (*)(int level, unsigned long subsystems, const char* file, int line, const char* format,
                        ...);

struct Plugin {
    const char* name;
    int (*init)(void** context, uint64_t hash, int* mask, const char* name, int nodes, int size, int rank,
                Logger);
    int (*start_event)(void* context, void** handle, Descriptor* descriptor);
    int (*stop_event)(void* handle);
    int (*record_state)(void* handle, int state, void* arguments);
    int (*finalize)(void* context);
};

}  // namespace standin::profiler
