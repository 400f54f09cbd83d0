#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "evidence/process.h"

namespace nccl_diag {

/// What an "Init START", "Init COMPLETE", "Destroy COMPLETE" or "Abort COMPLETE" line says.
struct Milestone {
    CommunicatorState state = CommunicatorState::initialising;
    std::string_view call;  ///< Empty before NCCL 2.21.
    std::uint64_t address = 0;
    int rank = 0;
    int size = 0;
    std::optional<std::uint64_t> bus_id;
    std::uint64_t id = 0;
    std::uint64_t parent_address = 0;
    std::uint32_t child_number = 0;
    int color = 0;
};

std::optional<Milestone> parse_milestone(std::string_view message);

/// These keep the communicators that no wrapper saw. True if any changed.
bool record_milestone(Process& process, const Milestone& milestone, Moment now);
bool record_failed_init(Process& process, int error, Moment now);

}  // namespace nccl_diag
