#include "train_options.h"

#include <getopt.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <vector>

namespace {

constexpr const char* usage = R"(Usage: srun [--mpi=pmix] train [OPTION]...
All-reduces a buffer once a step and checks the sums.

  --steps N              how many steps (10)
  --step-seconds S       pause in each step (0)
  --count N              floats in the buffer (65536)
  --init HOW             rank (default), config, scalable, grouped or nonblocking
  --graph                replay a CUDA graph from step 2 on
  --second HOW           after one all-reduce, train on a second communicator, to which faults then apply:
                         init or split (ranks in reverse order), or shrink (without the first sound rank after 0)

  --fault NAME           commit a fault
  --fault-rank R[,R...]  on these ranks (2, or the last if there are fewer; 0 for withhold-id)
  --fault-step K         in this step, counted from 1 (3)
  --fault-seconds S      how long late and straggle compute (3)
  --fault-status N       the status of the exit faults (3)

Faults before init:  late, skip-init, withhold-id, exit-before-init, crash-before-init, kill-before-init
Faults in init:      exit-in-init, crash-in-init, kill-in-init, stop-in-init, wrong-size, duplicate-rank
Faults in a step:    skip-op, hold-gpu, kill, exit, stop, straggle (in every step from K on)
Mismatches:          wrong-op, wrong-count, wrong-type, wrong-reduction, wrong-root (sums are then not checked)
)";

constexpr const char* fault_names =
    "late skip-init withhold-id exit-before-init crash-before-init kill-before-init exit-in-init "
    "crash-in-init "
    "kill-in-init stop-in-init wrong-size duplicate-rank skip-op hold-gpu kill exit stop straggle wrong-op "
    "wrong-count wrong-type wrong-reduction wrong-root";

[[noreturn]] void refuse(const std::string& message) {
    fprintf(stderr, "train: %s. See train --help.\n", message.c_str());
    exit(2);
}

double number(const std::string& option, const std::string& text, long least, long most = 1'000'000'000) {
    char* end = nullptr;
    const double value = strtod(text.c_str(), &end);
    if (!text.empty() && *end == '\0' && value >= least && value <= most) return value;
    refuse("--" + option + " takes a number from " + std::to_string(least) + " to " + std::to_string(most) +
           ", not '" + text + "'");
}

std::string choice(const std::string& option, const std::string& text, const std::string& choices) {
    std::istringstream words(choices);
    for (std::string word; words >> word;) {
        if (word == text) return text;
    }
    refuse("--" + option + " takes one of " + choices + ", not '" + text + "'");
}

void set_option(TrainOptions& options, const std::string& name, const std::string& value, int job_size) {
    if (name == "steps") options.steps = number(name, value, 0);
    if (name == "step-seconds") options.step_seconds = number(name, value, 0);
    if (name == "count") options.count = number(name, value, 1);
    if (name == "init") options.init = choice(name, value, "rank config scalable grouped nonblocking");
    if (name == "graph") options.graph = true;
    if (name == "second") options.second = choice(name, value, "init split shrink");
    if (name == "fault") options.fault = choice(name, value, fault_names);
    if (name == "fault-step") options.fault_step = number(name, value, 1);
    if (name == "fault-seconds") options.fault_seconds = number(name, value, 0);
    if (name == "fault-status") options.fault_status = number(name, value, 0, 255);
    if (name == "fault-rank") {
        std::istringstream list(value);
        for (std::string rank; std::getline(list, rank, ',');) {
            options.fault_ranks.insert(number(name, rank, 0, job_size - 1));
        }
    }
    if (name == "help") {
        fputs(usage, stdout);
        exit(0);
    }
}

}  // namespace

TrainOptions parse_train_options(int argc, char** argv, int job_size) {
    std::vector<option> known = {{"graph", no_argument}, {"help", no_argument}};
    for (const char* name : {"steps", "step-seconds", "count", "init", "second", "fault", "fault-rank",
                             "fault-step", "fault-seconds", "fault-status"}) {
        known.push_back({name, required_argument});
    }
    known.emplace_back();

    TrainOptions options;
    for (int index = 0, found = 0; (found = getopt_long(argc, argv, "", known.data(), &index)) != -1;) {
        if (found != 0) refuse("bad usage");
        set_option(options, known[index].name, optarg != nullptr ? optarg : "", job_size);
    }
    if (optind < argc) refuse(std::string("unexpected argument '") + argv[optind] + "'");
    if (options.fault.empty()) {
        options.fault_ranks.clear();
    } else if (options.fault_ranks.empty()) {
        options.fault_ranks = {options.fault == "withhold-id" ? 0 : std::min(2, job_size - 1)};
    }
    const bool has_parent = options.second == "split" || options.second == "shrink";
    if (has_parent && (options.fault == "wrong-size" || options.fault == "duplicate-rank")) {
        refuse("--fault " + options.fault + " needs an init that takes a size and a rank, not --second " +
               options.second);
    }
    return options;
}
