#pragma once

#include <optional>

#include "job.h"

/// The rank that commits a scenario's fault.
constexpr int odd_rank = 2;

struct Options {
    const char* name = "";
    /// How long the awkward phase lasts.
    double seconds = 3;
    /// Each scenario that counts something has its own default.
    std::optional<int> count;
};

// blocked_rank.cpp
void groups_behind(const Options& options);
void ticking_logger(const Options& options);
void abort_after_death(const Options& options);
void cuda_spin(const Options& options);

// out_of_order.cpp
void opposite_order(const Options& options);
void opposite_order_first_use(const Options& options);
void unpaired_receives(const Options& options);
void unpaired_sends(const Options& options);

// differences.cpp
void early_mismatch(const Options& options);
void legitimate_differences(const Options& options);

// busy_rank.cpp
void checkpoint(const Options& options);
void compile(const Options& options);
void evaluation(const Options& options);
void data_loader(const Options& options);
void download(const Options& options);
void no_nccl(const Options& options);

// uneven_work.cpp
void server(const Options& options);
void long_collective(const Options& options);
void pipeline(const Options& options);
void early_receive(const Options& options);
void uneven_p2p(const Options& options);
void staggered_finish(const Options& options);

// process_shapes.cpp
void many_communicators(const Options& options);
void threads(const Options& options);
void init_all(const Options& options);
void forks(const Options& options);

// recovery.cpp
void abort_reinit(const Options& options);
void shrink_after_death(const Options& options);
void shrink_after_stall(const Options& options);
