#include "health/bisect.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "env/spelling.h"
#include "util/format.h"
#include "util/strings.h"

namespace nccl_diag::health {
namespace {

constexpr int max_unchanged_passes = 5;
/// The chance that any switch which does not matter is named.
constexpr double accepted_risk = 0.02;

struct SwitchRow {
    const char *name, *variable, *value, *points_to;
};

constexpr SwitchRow switch_rows[] = {
    {"ib", "NCCL_IB_DISABLE", "1", "the InfiniBand or RoCE fabric or its adapters: run `nccl-diag sweep`"},
    {"p2p", "NCCL_P2P_DISABLE", "1", "NVLink, or ACS or the IOMMU on PCIe: run `nccl-diag check` as root"},
    {"shm", "NCCL_SHM_DISABLE", "1", "the size of /dev/shm, RemoveIPC, or a container's IPC namespace"},
    {"ll128", "NCCL_PROTO", "^LL128", "hardware that does not keep 128-byte stores in order"},
    {"algorithm", "NCCL_ALGO", "Ring",
     "a link that only trees or NVLS use, or a fault in NCCL: try another release"},
    {"nvls", "NCCL_NVLS_ENABLE", "0", "the NVSwitches or the fabric manager"},
    {"pxn", "NCCL_PXN_DISABLE", "1", "relaying to another GPU's adapter: see `nccl-diag topo`"},
    {"gpudirect", "NCCL_NET_GDR_LEVEL", "LOC",
     "GPUDirect RDMA: nvidia-peermem or DMA-BUF, ACS, or the IOMMU"},
    {"interface", "NCCL_SOCKET_IFNAME", "", "the route or firewall of the interface that NCCL took before"},
    {"relaxed-ordering", "NCCL_IB_PCI_RELAXED_ORDERING", "0",
     "PCIe ordering in the firmware or the hypervisor"},
    {"adaptive-routing", "NCCL_IB_ADAPTIVE_ROUTING", "0",
     "packets out of order: the switches' routing and firmware"},
    {"socket-threads", "NCCL_SOCKET_NTHREADS", "1", "a limit on connections, ports or threads"},
};

class Bisector {
  public:
    Bisector(const std::vector<Switch>& switches, int max_trials,
             const std::function<bool(const Switch*)>& passes)
        : switches_(switches), trials_left_(max_trials), passes_(passes) {
        result_.changed.resize(switches.size());
    }

    /// Reproduces the fault unchanged, and then tries the switches in turn. A switch is dropped at its first
    /// failure, and is repeated until its passes are too many to be luck.
    Bisection run() {
        TrialCounts& unchanged = result_.unchanged;
        while (unchanged.failures < 2 && unchanged.runs < max_unchanged_passes * (1 + unchanged.failures) &&
               trials_left_ > 0)
            try_once(nullptr, unchanged);
        if (unchanged.failures == 0) {
            add_finding("not-reproduced",
                        fmt::format("the job passed {} as it is", count_text(unchanged.runs, "time")),
                        "run it where and for as long as it failed", false, false);
            return result_;
        }
        // All get one trial before any gets another. The last trial is kept to see that the fault is still
        // there.
        for (bool tried = true; tried;) {
            tried = false;
            for (std::size_t index = 0; index < switches_.size() && trials_left_ > 1; ++index) {
                TrialCounts& counts = result_.changed[index];
                if (counts.failures > 0 || is_convincing(counts)) continue;
                // Once a switch has more passes than the job has failures, further passes prove little
                // until the unchanged job has failed more often.
                if (counts.runs > pooled_failures().failures && unchanged.runs < counts.runs)
                    try_once(nullptr, unchanged);
                else
                    try_once(&switches_[index], counts);
                tried = true;
            }
        }
        conclude();
        return result_;
    }

  private:
    bool try_once(const Switch* change, TrialCounts& counts) {
        --trials_left_;
        ++counts.runs;
        const bool passed = passes_(change);
        if (!passed) ++counts.failures;
        return passed;
    }

    TrialCounts pooled_failures() const {
        TrialCounts pooled = result_.unchanged;
        for (const TrialCounts& counts : result_.changed) {
            if (counts.failures > 0) pooled = {pooled.runs + counts.runs, pooled.failures + counts.failures};
        }
        return pooled;
    }

    /// The chance of so many passes if the switch did nothing, given how often all that does not help has
    /// failed. That rate is itself uncertain, so each pass lowers it.
    double chance_of_passes(int passes) const {
        const TrialCounts pooled = pooled_failures();
        double chance = 1;
        for (int pass = 0; pass < passes; ++pass)
            chance *= (pooled.runs - pooled.failures + pass + 1.0) / (pooled.runs + pass + 2.0);
        return chance;
    }

    bool is_convincing(const TrialCounts& counts) const {
        return chance_of_passes(counts.runs) * static_cast<double>(switches_.size()) <= accepted_risk;
    }

    void add_finding(const char* cause, const std::string& summary, const std::string& next, bool error,
                     bool proved) {
        result_.findings.push_back({.severity = error ? Severity::error : Severity::warning,
                                    .summary = summary,
                                    .next = next,
                                    .cause = cause,
                                    .proved = proved});
    }

    void conclude() {
        std::vector<std::string> untried;
        std::vector<std::size_t> helping;
        int max_passes = 0;
        for (std::size_t index = 0; index < switches_.size(); ++index) {
            const TrialCounts& counts = result_.changed[index];
            if (counts.runs == 0) untried.push_back(switches_[index].name);
            if (counts.runs == 0 || counts.failures > 0) continue;
            helping.push_back(index);
            max_passes = std::max(max_passes, counts.runs);
        }
        bool still_fails = helping.empty();
        for (int run = 0; run < max_passes && trials_left_ > 0 && !still_fails; ++run)
            still_fails = !try_once(nullptr, result_.unchanged);
        if (!still_fails) {
            add_finding("unknown", "the job now passes unchanged too, so the fault may have gone by itself",
                        "bisect again, on the same nodes", true, false);
            return;
        }
        for (const std::size_t index : helping) {
            const Switch& change = switches_[index];
            const TrialCounts& counts = result_.changed[index];
            const bool sure = is_convincing(counts);
            add_finding(sure ? "switch-matters" : "switch-may-matter",
                        fmt::format("with {} the job passed {} of {} times; unchanged, it failed {} of {}",
                                    change.setting(), counts.runs, counts.runs, result_.unchanged.failures,
                                    result_.unchanged.runs),
                        sure ? "this points to " + change.points_to
                             : "that could be luck: repeat with more --max-trials and --only " + change.name,
                        true, false);
            result_.findings.back().device = change.name;
        }
        if (!untried.empty())
            add_finding("unknown", "--max-trials ran out before " + list_text(untried, 12), "raise it",
                        helping.empty(), false);
        else if (helping.empty())
            add_finding(
                "no-switch-matters", "the job failed with every switch that was tried",
                "that points to the program or a node: see the trials' verdicts, and `nccl-diag sweep`", true,
                false);
    }

    const std::vector<Switch>& switches_;
    int trials_left_;
    const std::function<bool(const Switch*)>& passes_;
    Bisection result_;
};

}  // namespace

std::vector<Switch> switches_to_try(const std::string& only, const std::string& interface,
                                    const std::map<std::string, std::string>& environment) {
    const Strings wanted = split(lower(only), ", ");
    Strings names;
    std::vector<Switch> switches;
    for (const SwitchRow& row : switch_rows) {
        Switch change{row.name, row.variable, row.value, row.points_to};
        names.push_back(change.name);
        const std::string now = environment.contains(row.variable) ? environment.at(row.variable) : "";
        if (change.name == "interface") change.value = interface;
        if (change.name == "algorithm" && lower(now) == "ring") change.value = "Tree";
        if (change.value != now && (wanted.empty() || std::ranges::count(wanted, change.name) > 0))
            switches.push_back(change);
    }
    for (const std::string& name : wanted) {
        if (std::ranges::count(names, name) == 0)
            throw std::invalid_argument("a switch must be one of " + join(names, ", ") + "; not " +
                                        env::shown(name));
    }
    if (switches.empty())
        throw std::invalid_argument(
            "those switches would change nothing: they are set so, or need --interface");
    return switches;
}

Bisection bisect(const std::vector<Switch>& switches, int max_trials,
                 const std::function<bool(const Switch*)>& passes) {
    return Bisector(switches, max_trials, passes).run();
}

}  // namespace nccl_diag::health
