#include "train_faults.h"

#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <thread>

// Each way to block has a function of its own, whose name a report's stack will show.
[[noreturn, gnu::noinline]] static void wait_for_dataset_lock() {
    while (true) {
        sleep(3600);
    }
}

[[noreturn, gnu::noinline]] static void wait_for_next_batch() {
    while (true) {
        sleep(1800);
    }
}

[[noreturn, gnu::noinline]] static void hold_stream(void* /*unused*/) {
    while (true) {
        pause();
    }
}

void Faults::end_process() const {
    if (mine_.starts_with("exit")) exit(options_.fault_status);
    if (mine_.starts_with("kill")) raise(SIGKILL);
    if (mine_.starts_with("stop")) raise(SIGSTOP);
    if (mine_.starts_with("crash")) {
        const rlimit no_core{};
        setrlimit(RLIMIT_CORE, &no_core);
        raise(SIGSEGV);
    }
}

void Faults::before_sharing_ids() const {
    if (mine_ == "withhold-id") wait_for_dataset_lock();
}

void Faults::before_init() const {
    if (mine_ == "late") compute_for(options_.fault_seconds);
    if (mine_ == "skip-init") wait_for_dataset_lock();
    if (mine_.ends_with("-before-init")) end_process();
    if (!options_.fault.ends_with("-in-init")) return;
    // All ranks get here together. The sound ones then hold back, so the others cannot leave init before they
    // are hit.
    if (mine_.empty()) {
        sleep_seconds(2);
    } else {
        std::thread([this] {
            sleep_seconds(1);
            end_process();
        }).detach();
    }
}

Seat Faults::claim(Seat seat) const {
    if (mine_ == "wrong-size") ++seat.size;
    if (mine_ == "duplicate-rank") seat.rank = (seat.rank + seat.size - 1) % seat.size;
    return seat;
}

void Faults::before_step(int step, cudaStream_t stream) const {
    if (mine_ == "straggle" && step >= options_.fault_step) compute_for(options_.fault_seconds);
    if (step != options_.fault_step) return;
    if (mine_ == "skip-op") wait_for_next_batch();
    if (mine_ == "hold-gpu") CHECKED(cudaLaunchHostFunc(stream, hold_stream, nullptr));
    if (mine_ == "kill" || mine_ == "exit" || mine_ == "stop") end_process();
}

Operation Faults::operation(int step) const {
    Operation operation{options_.count};
    if (step != options_.fault_step) return operation;
    // An all-reduce has no root to get wrong, so for that fault every rank broadcasts.
    operation.broadcast = mine_ == "wrong-op" || options_.fault == "wrong-root";
    if (mine_ == "wrong-root") operation.root = 1;
    if (mine_ == "wrong-count") operation.count /= 2;
    if (mine_ == "wrong-type") operation.type = ncclInt32;
    if (mine_ == "wrong-reduction") operation.reduction = ncclMax;
    return operation;
}
