#pragma once

#include <cstddef>
#include <cstdint>

/// As much of NCCL's binary interface as the probe needs, so that it builds without NCCL's headers.
namespace nccl_diag::probe {

using Result = int;
inline constexpr Result success = 0;
inline constexpr Result invalid_argument = 4;
inline constexpr Result invalid_usage = 5;
inline constexpr Result in_progress = 7;

constexpr bool is_error(Result result) {
    return result != success && result != in_progress;
}

/// A later release gets the most cautious treatment, since we cannot know what it gets wrong.
constexpr bool is_known_release(int release) {
    return release > 0 && release < 23300;
}

using Handle = void*;  ///< ncclComm_t.

struct UniqueId {
    char bytes[128];
};

/// The start of ncclConfig_t.
struct Config {
    std::size_t size;
    unsigned magic;
    unsigned version;
    char skipped[32];
    const char* name;

    bool has_name() const {
        return size >= sizeof(Config) && magic == 0xcafebeef && version >= 22700 && name;
    }
};

/// ncclWaitSignalDesc_t.
struct SignalWait {
    int count;
    int peer;
    int signal;
    int context;
};

inline constexpr int no_colour = -1;

/// The profiler's event types, which are also the bits of its mask.
enum Event : std::uint64_t {
    group_event = 1,
    collective_event = 2,
    p2p_event = 4,
    channel_event = 64,
    collective_call_event = 512,
    p2p_call_event = 1024,
};

inline constexpr int channel_stopped = 22;

struct CollectiveFields {
    std::uint64_t sequence;  ///< Counts by function.
    const char* function;
    const void* from;
    void* to;
    std::size_t count;
    int root;
    const char* type;
};

struct P2pFields {
    const char* function;
    void* buffer;
    const char* type;
    std::size_t count;
    int peer;
};

/// Version 3 puts the communicator's name and hash before the fields of later versions.
template <typename Fields>
struct Named {
    const char* name;
    std::uint64_t hash;
    Fields fields;
};

struct EventDescription {
    union {
        std::uint8_t narrow_type;  ///< Up to version 4.
        std::uint64_t type;
    };
    void* parent;
    int rank;
    union {
        CollectiveFields collective;
        P2pFields p2p;
        Named<CollectiveFields> named_collective;
        Named<P2pFields> named_p2p;
        struct {
            std::uint8_t id;
            std::uint64_t timer_ns;
        } channel;
        struct {
            char skipped[40];
            bool captured;
        } collective_call;
        struct {
            char skipped[32];
            bool captured;
        } p2p_call;
    };
};

template <typename Init>
struct ProfilerTable {
    const char* name;
    Init* init;
    Result (*start_event)(void* context, void** event, const EventDescription* description);
    Result (*stop_event)(void* event);
    Result (*record_state)(void* event, int state, const std::uint64_t* arguments);
    Result (*finalize)(void* context);
};

}  // namespace nccl_diag::probe
