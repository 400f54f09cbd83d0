#pragma once

#include <cstdint>
#include <map>

#include "logs/assemble/parse_state.h"

namespace nccl_diag::logs {

/// A batch job's output may hold several steps, restarts or requeues, one after another.
class Runs {
  public:
    explicit Runs(const ParseState& parsed);

    bool is_earlier(int file, std::uint64_t line) const;
    bool is_earlier(const LoggedProcess& logged) const { return is_earlier(logged.file, logged.last_line); }
    int earlier() const { return earlier_; }

  private:
    std::map<int, std::uint64_t> last_begins_;  ///< By file.
    int earlier_ = 0;
};

/// The first of its largest communicators; null if it has none.
const Communicator* widest_comm(const Process& process);

}  // namespace nccl_diag::logs
