#pragma once

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <string_view>
#include <thread>

namespace standin {

/// The pauses of one busy wait. NCCL and CUDA keep a core busy while they wait, and so does this. With
/// STANDIN_SPIN=0 it sleeps for a fraction of the time waited so far, so that many hung jobs fit on a few
/// cores.
class Spinner {
  public:
    void pause() const {
        using namespace std::chrono_literals;
        if (spins()) {
            sched_yield();
        } else {
            std::this_thread::sleep_for(std::clamp<Clock::duration>((Clock::now() - began_) / 4, 50us, 20ms));
        }
    }

  private:
    using Clock = std::chrono::steady_clock;

    static bool spins() {
        static const char* const value = getenv("STANDIN_SPIN");
        return value == nullptr || value != std::string_view("0");
    }

    Clock::time_point began_ = Clock::now();
};

}  // namespace standin
