#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "scenarios.h"

namespace {

struct Scenario {
    std::string_view name;
    void (*run)(const Options&);
};

constexpr Scenario scenarios[] = {
    {"groups-behind", groups_behind},
    {"ticking-logger", ticking_logger},
    {"cuda-spin", cuda_spin},
    {"abort-after-death", abort_after_death},
    {"opposite-order", opposite_order},
    {"opposite-order-first-use", opposite_order_first_use},
    {"unpaired-receives", unpaired_receives},
    {"unpaired-sends", unpaired_sends},
    {"early-mismatch", early_mismatch},
    {"legitimate-differences", legitimate_differences},
    {"checkpoint", checkpoint},
    {"compile", compile},
    {"evaluation", evaluation},
    {"data-loader", data_loader},
    {"download", download},
    {"no-nccl", no_nccl},
    {"server", server},
    {"long-collective", long_collective},
    {"pipeline", pipeline},
    {"early-receive", early_receive},
    {"uneven-p2p", uneven_p2p},
    {"staggered-finish", staggered_finish},
    {"many-communicators", many_communicators},
    {"threads", threads},
    {"init-all", init_all},
    {"fork", forks},
    {"abort-reinit", abort_reinit},
    {"shrink-after-death", shrink_after_death},
    {"shrink-after-stall", shrink_after_stall},
};

int usage() {
    fputs("Usage: scenario NAME [--seconds S] [--count N], on 4 ranks, with S and N above 0. The names:\n",
          stderr);
    for (const Scenario& scenario : scenarios) {
        fprintf(stderr, "  %s\n", scenario.name.data());
    }
    return 2;
}

}  // namespace

int main(int argc, char** argv) {
    if (argc % 2 != 0) return usage();
    const auto* scenario = std::ranges::find(scenarios, std::string_view(argv[1]), &Scenario::name);
    if (scenario == std::end(scenarios)) return usage();
    Options options{argv[1]};
    for (int i = 2; i < argc; i += 2) {
        const std::string_view option = argv[i];
        if (option == "--seconds" && atof(argv[i + 1]) > 0) {
            options.seconds = atof(argv[i + 1]);
        } else if (option == "--count" && atoi(argv[i + 1]) > 0) {
            options.count = atoi(argv[i + 1]);
        } else {
            return usage();
        }
    }
    scenario->run(options);
    if (Job::from_environment().rank == 0) printf("%s: ok\n", options.name);
    return 0;
}
