#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "evidence/process.h"
#include "host/gpus.h"
#include "host/kernel_messages.h"
#include "host/nic_counters.h"
#include "host/processes.h"

namespace nccl_diag {

/// Which of the node's ports and GPUs the task uses, and their faults that have arisen since it began.
class Devices {
  public:
    explicit Devices(std::string root = {});

    // A process uses the ports that NCCL's log names, or else those of the adapters that it has open. It uses
    // the GPUs that the log names, and those on which NVML sees it.
    void note_log(const Process& process);
    void note_open_files(const Process& process, const std::vector<OpenFile>& files);
    void note_gpu_context(int pid, const std::string& address) { users_[pid].gpus_by_nvml.insert(address); }
    void forget_all_but(const std::set<int>& pids);

    /// Those of its ports that were active when the task began, as "mlx5_0:1".
    std::set<std::string> ports_of(int pid) const;

    /// Looks at the kernel's log and the verbs ports.
    void check(Moment now);
    /// Never waits.
    void read_kernel_log(Moment now);

    /// Keeps one event on the drops, pauses and retransmissions since the first call. No verdict rests on it.
    void count_drops(Moment now);

    /// All that each of the task's ports has carried. None once they have failed to answer.
    std::map<std::string, std::uint64_t> port_bytes();

    /// The first reading is the baseline.
    void take_gpu_reading(const std::vector<Gpu>& gpus, Moment now);
    /// Waits for one more reading, unless there is no baseline or a GPU's fault is known already.
    void read_gpus_again(Seconds allowed, Moment now);
    void note_driver_hang(Moment now);

    const std::vector<FaultEvent>& events() const { return events_; }

  private:
    struct User {
        bool on_tcp = false;
        std::vector<std::string> logged_adapters;
        std::vector<std::string> logged_gpus;
        std::set<std::string> open_adapters;
        std::set<std::string> gpus_by_nvml;
    };

    std::set<std::string> own_ports() const;
    std::set<std::string> own_gpus() const;
    bool is_own(const FaultEvent& event) const;
    void claim_events();
    void add(FaultEvent event);

    std::string root_;
    KernelMessages kernel_;
    std::set<std::string> active_ports_;
    std::map<std::string, std::string> port_addresses_;  ///< The kernel names an adapter by its PCI address.
    std::map<int, User> users_;
    std::optional<std::vector<Gpu>> first_gpus_;
    std::optional<NicCounters> first_counters_;
    std::optional<Moment> count_at_ = Moment{};  ///< Absent once the adapters have failed to answer.
    std::vector<FaultEvent> unclaimed_;  ///< Of devices that the task is not known to use, at least so far.
    std::vector<FaultEvent> events_;
};

}  // namespace nccl_diag
