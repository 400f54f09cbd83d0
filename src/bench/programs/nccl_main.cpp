// Started by `nccl-diag bench`, which has checked the arguments and applied the presets.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <set>
#include <thread>

#include "bench/programs/collectives.h"
#include "bench/programs/nccl_log_capture.h"
#include "bench/test_start.h"
#include "report/commands/bench.h"
#include "util/clock.h"
#include "util/files.h"
#include "util/format.h"
#include "util/named_arguments.h"

namespace nccl_diag::bench {
namespace {

std::atomic<double> progressed_at;

void note_progress() {
    progressed_at = monotonic_seconds();
}

const NcclLogCapture& nccl_log() {
    // Never destroyed: it is read at exit, and by the thread that keeps the deadline.
    static const NcclLogCapture* log = new NcclLogCapture;
    return *log;
}

/// NCCL has no timeout of its own.
void keep_deadline(double seconds, int rank) {
    note_progress();
    std::thread([=] {
        while (monotonic_seconds() < progressed_at + seconds)
            usleep(100'000);
        nccl_log().forward();
        write_all(STDERR_FILENO,
                  fmt::format(
                      "nccl-diag: rank {} gave up after {} without progress; srun --nccl-diag=on tells why\n",
                      rank, duration_text(seconds)));
        _exit(1);
    }).detach();
}

struct RankFacts {
    std::array<char, 64> host{};
    std::array<std::array<char, 48>, 4> transports{};
    bool saw_wrong = false;
};

void gather_facts(Collectives& collectives, Measurement& measured) {
    const LogFacts log = nccl_log().facts();
    RankFacts own{.saw_wrong = collectives.own_wrong() > 0};
    if (const char* node = getenv("SLURMD_NODENAME"))
        std::string_view(node).copy(own.host.data(), own.host.size() - 1);
    else
        gethostname(own.host.data(), own.host.size() - 1);
    for (std::size_t index = 0; index < std::min(log.links.size(), own.transports.size()); ++index)
        log.links[index].copy(own.transports[index].data(), own.transports[index].size() - 1);

    std::set<std::string> hosts, wrong_on, transports;
    std::size_t ranks_here = 0;
    for (const RankFacts& rank : collectives.gather(own)) {
        const std::string host(rank.host.data(), strnlen(rank.host.data(), rank.host.size()));
        hosts.insert(host);
        if (rank.saw_wrong) wrong_on.insert(host);
        if (rank.host == own.host) ++ranks_here;
        for (const auto& transport : rank.transports)
            transports.emplace(transport.data(), strnlen(transport.data(), transport.size()));
    }
    transports.erase("");
    measured.hosts.assign(hosts.begin(), hosts.end());
    measured.wrong_on.assign(wrong_on.begin(), wrong_on.end());
    measured.transports.assign(transports.begin(), transports.end());
    const double slowest = std::ranges::min(collectives.gather(link_gigabits(log, ranks_here)));
    if (hosts.size() > 1) measured.link_gigabits = slowest;
}

Measurement choose_gpu(const Job& job) {
    int devices = 0, version = 0;
    cudaDeviceProp properties{};
    CHECKED(cudaGetDeviceCount(&devices));
    // With --gpus-per-task, each task sees only its own GPU.
    CHECKED(cudaSetDevice(job.local_rank % devices));
    CHECKED(cudaGetDeviceProperties(&properties, job.local_rank % devices));
    CHECKED(ncclGetVersion(&version));
    return {.ranks = job.size,
            .nccl = fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100),
            .gpu = properties.name};
}

int run(NamedArguments arguments) {
    const auto chosen = parse_collectives(arguments.text("--operations"));
    const auto sizes = parse_sizes(arguments.text("--sizes"));
    const int iterations = arguments.number("--iterations", 1),
              slow_percent = arguments.number("--slow-below", 0);
    const double seconds = std::stod(arguments.text("--time")),
                 deadline = std::stod(arguments.text("--deadline"));
    const std::string net = arguments.text("--net"), save = arguments.text("--save"),
                      baseline_path = arguments.text("--baseline");
    const bool json = arguments.number("--json", 0) != 0;
    arguments.refuse_the_rest();

    const Job job = Job::from_environment();
    announce_start();
    // Only rank 0 compares.
    const auto baseline =
        job.rank == 0 && !baseline_path.empty() ? std::optional(read_baseline(baseline_path)) : std::nullopt;
    const auto show = [&](const std::string& text) {
        if (job.rank == 0) write_all(json ? STDERR_FILENO : STDOUT_FILENO, text);
    };
    nccl_log();
    std::atexit([] { nccl_log().forward(); });
    keep_deadline(deadline, job.rank);
    Measurement measured = choose_gpu(job);
    Collectives collectives(job, std::ranges::max(sizes));
    note_progress();
    show(heading_text(measured));
    for (const Collective collective : chosen) {
        for (const std::uint64_t size : sizes) {
            measured.rows.push_back(
                collectives.measure(collective, size, iterations, seconds, note_progress));
            show(row_text(measured.rows.back(), job.size));
        }
    }
    gather_facts(collectives, measured);
    // Only rank 0 may fail: another rank's failure could make the launcher end rank 0 before it has printed.
    if (job.rank != 0) return 0;
    const Findings findings = judge(measured, net, baseline, slow_percent);
    const std::string result = result_json(measured, findings);
    write_all(STDOUT_FILENO, json ? result : summary_text(measured, findings));
    if (!save.empty()) replace_file(save, result);
    return any_error(findings) ? 1 : 0;
}

}  // namespace
}  // namespace nccl_diag::bench

int main(int argc, char** argv) try {
    return nccl_diag::bench::run(nccl_diag::NamedArguments({argv + 1, argv + argc}));
} catch (const std::exception& error) {
    fprintf(stderr, "nccl-diag: %s\n", error.what());
    return 2;
}
