#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "evidence/event.h"
#include "host/gpus.h"
#include "host/kernel_messages.h"
#include "host/nic_counters.h"

namespace nccl_diag {

/// Faults of the node's ports and GPUs that have arisen since the task began.
class Devices {
  public:
    explicit Devices(std::string root = {});

    /// Looks at the kernel's log and the verbs ports.
    void check(Moment now);

    /// Keeps one event on the drops, pauses and retransmissions since the first call. No verdict rests on it.
    void count_drops(Moment now);

    /// All that the active ports have carried. Nothing if there are none, or once they have failed to answer.
    std::optional<std::uint64_t> verbs_bytes();

    /// The first reading is the baseline. Errors count only on the GPUs in `ours`, by PCI address.
    void take_gpu_reading(const std::vector<Gpu>& gpus, const std::set<std::string>& ours, Moment now);
    void note_driver_hang(Moment now);

    const std::vector<Event>& events() const { return events_; }

  private:
    void add(Event event);

    std::string root_;
    KernelMessages kernel_;
    std::set<std::string> active_ports_;
    std::optional<std::vector<Gpu>> first_gpus_;
    std::optional<NicCounters> first_counters_;
    std::optional<Moment> count_at_ = Moment{};  ///< Absent once the adapters have failed to answer.
    std::vector<Event> events_;
};

}  // namespace nccl_diag
