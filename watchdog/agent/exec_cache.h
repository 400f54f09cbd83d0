#pragma once

#include <map>
#include <optional>
#include <string>

#include "host/processes.h"

namespace nccl_diag {

/// What a launcher tells a worker about its place.
struct RankVariables {
    std::optional<int> rank;
    std::optional<int> local_rank;
    /// torchrun's first worker may have the ranks that `ranks=torch` gave the task, but only it has a run id.
    std::string run_id;

    bool operator==(const RankVariables&) const = default;
};

/// Remembers, until a process execs or ends, what is too costly to read from /proc at every look.
class ExecCache {
  public:
    RankVariables ranks(int pid, const ProcessStat& stat);

    /// Looks again only if the address space has changed; unless `urgent`, ever less often.
    bool has_nccl(int pid, const ProcessStat& stat, Moment now, bool urgent);

    /// Forgets the processes that have not been asked about since the last call.
    void sweep() { unused_ = std::exchange(used_, {}); }

  private:
    struct Image {
        Seconds started = 0;
        std::uint64_t stack_base = 0;
        std::optional<RankVariables> ranks;
        bool nccl = false;
        std::uint64_t size_when_read = 0;
        Moment read_at;
    };

    Image& image_of(int pid, const ProcessStat& stat);

    std::map<int, Image> used_, unused_;  ///< Since the last sweep().
};

}  // namespace nccl_diag
