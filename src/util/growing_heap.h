#pragma once

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <thread>

namespace nccl_diag {

/// For a program that is about to make millions of small allocations, and would spend a third of its time in
/// page faults. The heap grows in large steps, and while this lives, a thread has the kernel fill each step
/// in.
class GrowingHeap {
  public:
    GrowingHeap() {
        mallopt(M_ARENA_MAX, 1);
        mallopt(M_MXFAST, 0);
        mallopt(M_TOP_PAD, step);
        mallopt(M_TRIM_THRESHOLD, 8 * step);
    }

  private:
    static constexpr int step = 6 << 20;
    static constexpr int populate_write = 23;  ///< MADV_POPULATE_WRITE. Linux before 5.14 just refuses it.

    static void fill_in(const std::stop_token& stop) {
        // The heap cannot grow during a call, so each call is short.
        constexpr std::uintptr_t piece = 256 << 10;
        const auto top = [] { return reinterpret_cast<std::uintptr_t>(sbrk(0)) / piece * piece; };
        for (std::uintptr_t done = top(); !stop.stop_requested();) {
            if (done >= top()) {
                usleep(1000);
                continue;
            }
            madvise(reinterpret_cast<void*>(done), piece, populate_write);
            done += piece;
        }
    }

    std::jthread filler_{fill_in};
};

}  // namespace nccl_diag
