#pragma once

#include <cstddef>
#include <set>
#include <string>

struct TrainOptions {
    int steps = 10;
    double step_seconds = 0;
    size_t count = 65536;
    std::string init = "rank";
    bool graph = false;
    /// How to make a second communicator, if at all.
    std::string second;

    std::string fault;
    std::set<int> fault_ranks;
    int fault_step = 3;
    double fault_seconds = 3;
    int fault_status = 3;
};

/// Exits with status 2 after bad usage.
TrainOptions parse_train_options(int argc, char** argv, int job_size);
