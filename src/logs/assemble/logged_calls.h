#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "evidence/log_evidence.h"
#include "evidence/process.h"

namespace nccl_diag::logs {

/// One rank's collectives on one communicator, counted from the lines of NCCL_DEBUG_SUBSYS=COLL.
struct LoggedCalls {
    std::uint64_t address = 0;
    std::uint64_t count = 0;
    std::uint64_t line = 0;        ///< Of `odd_number` if there is one, else of the last.
    std::uint64_t odd_number = 0;  ///< Its first collective that differs from the first rank to issue it.
    std::uint32_t odd_shape = 0;
    std::uint32_t last_shape = 0;
    int group = 0;
    int rank = 0;
};

/// Compares ranks' collectives as their lines go by, so that only the first difference need be kept.
class CallCounter {
  public:
    /// Counting starts only where the log shows the communicator's beginning.
    void open(std::vector<LoggedCalls>& calls, const Process& process, const Communicator& comm);
    /// `message` is "AllReduce: opCount 0 sendbuff ...".
    void count(std::span<LoggedCalls> calls, std::string_view message, std::uint64_t line);
    /// Drops all counts. Call it when a call's line is damaged, since that would shift all later numbers.
    void distrust() { trusted_ = false; }

    /// Nothing if no call was counted or the counts were dropped. The caller fills in origin and file.
    std::optional<CollectiveProgress> progress_of(const LoggedCalls& calls) const;

  private:
    struct Group {
        std::uint64_t id = 0;
        int size = 0;
        std::uint64_t count = 0;
        std::vector<std::uint32_t> shapes;  ///< A ring, as the first rank to come that far issued them.
        std::uint64_t first_difference = 0;
        std::uint32_t usual_shape = 0;
    };
    std::optional<std::uint32_t> shape_of(std::string_view function, std::string_view arguments);
    void compare(Group& group, LoggedCalls& calls);

    std::vector<Group> groups_;
    std::unordered_map<std::uint64_t, int> group_index_;
    std::vector<Operation> shapes_;
    std::unordered_map<std::size_t, std::uint32_t> shape_index_;
    std::array<std::pair<std::size_t, std::uint32_t>, 256> recent_shapes_{};  ///< A cache of `shape_index_`.
    std::size_t remembered_ = 0;
    std::string last_digits_;  ///< Line after line names the same communicator.
    std::uint64_t last_address_ = 0;
    bool trusted_ = true;
};

/// A track whose history is operation `number` alone.
Track track_of(std::uint64_t number, Operation operation);

std::uint64_t fingerprint_of(std::string_view description);

}  // namespace nccl_diag::logs
