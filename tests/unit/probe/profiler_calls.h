#pragma once

#include <dlfcn.h>

#include <array>
#include <cstdlib>
#include <cstring>

#include "probe/nccl_abi.h"

/// Calls a profiler as NCCL does, through version 5. Descriptions are spelled out by their offsets in NCCL's
/// ABI, so that the probe's own declarations are put to the test.
class ProfilerCalls {
  public:
    using Init = int(void** context, std::uint64_t hash, int* mask, const char* name, int nodes, int size,
                     int rank, const void* logger);
    using Table = nccl_diag::probe::ProfilerTable<Init>;

    struct alignas(8) Description {
        std::array<char, 120> bytes{};

        template <typename T>
        Description& at(std::size_t offset, T value) {
            std::memcpy(&bytes[offset], static_cast<const void*>(&value), sizeof value);
            return *this;
        }
    };

    static const Table* find() {
        // The probe has a table only where it has been named as the profiler.
        setenv("NCCL_PROFILER_PLUGIN", "libnccl-diag-probe.so", 0);
        return static_cast<const Table*>(dlsym(RTLD_DEFAULT, "ncclProfiler_v5"));
    }

    explicit ProfilerCalls(const Table* table = find()) : table_(table) {}

    void init(std::uint64_t hash, int size, int rank) {
        table_->init(&context, hash, &mask, nullptr, size, size, rank, nullptr);
    }
    void finalize() const { table_->finalize(context); }

    void* start(const Description& description) const {
        void* handle = nullptr;
        table_->start_event(context, &handle,
                            reinterpret_cast<const nccl_diag::probe::EventDescription*>(&description));
        return handle;
    }

    /// Starts and stops an event on the host, and gives the handle that its children name.
    void* pass(const Description& description) const {
        void* handle = start(description);
        if (handle) table_->stop_event(handle);
        return handle;
    }

    void new_kernel() const { pass(event(1)); }
    void* call(bool captured) const { return pass(event(512).at(64, captured)); }

    void* collective(const char* function = "AllReduce", void* call = nullptr) const {
        return pass(event(2, call).at(32, function).at(56, size_t{1024}).at(64, 3).at(72, +"ncclFloat32"));
    }

    void* p2p(const char* function, int peer) const { return pass(event(4).at(24, function).at(56, peer)); }

    void* start_channel(void* operation, std::uint8_t channel, std::uint64_t ns = 1) const {
        return start(event(64, operation).at(24, channel).at(32, ns));
    }

    void stop_channel(void* share, std::uint64_t ns = 1) const {
        table_->record_state(share, 22, &ns);
        table_->stop_event(share);
    }

    static Description event(std::uint64_t type, void* parent = nullptr) {
        return Description().at(0, type).at(8, parent);
    }

    void* context = nullptr;
    int mask = 0;

  private:
    const Table* table_;
};
