#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "evidence/process.h"

namespace nccl_diag {

/// A line that NCCL or RCCL wrote. The views point into the text that was parsed.
struct NcclLine {
    /// `trace` includes the call trace. `version` is the bare banner, which has only a message.
    /// `attention` is ATTN, from 2.32: it has a warning's prefix, but NCCL goes on after it.
    enum class Level { info, warn, attention, trace, version };

    Level level = Level::info;
    std::string_view host;  ///< Cut at its first dot.
    std::string_view message;
    int pid = 0;
    std::string_view lead_in;  ///< Whatever precedes the host: a time stamp, a launcher's label.

    /// For a warning, what stands between the host and the message, which holds its place in
    /// NCCL's source: "transport/nvls.cc:244 NCCL WARN ".
    std::string_view source() const {
        if (level != Level::warn || host.empty()) return {};
        return {host.data() + host.size(), message.data()};
    }
};

/// Nothing for any other line, such as the empty one before a warning or a warning's second line.
std::optional<NcclLine> parse_nccl_line(std::string_view text);

/// Communicators known only from the log have serials from here up, and an `id` of 0 if it gives none.
inline constexpr std::uint32_t first_logged_serial = std::uint32_t{1} << 30;

/// "NET/IB/0/GDRDMA" for an INFO message that announces a connection; empty for any other.
std::string_view route_in(std::string_view message);

/// For an INFO message, other than a connection, of a process that has already finished an init. If it only
/// repeats that init's facts, moves `stage` as absorb_nccl_line() would and returns true.
bool follow_later_init(std::string_view message, InitStage& stage);

/// Updates `process.log`, except its tail. For a process whose inits no wrapper saw, also keeps
/// `process.communicators`, so bring those up to date from the ledger after reading the line and before this.
/// The memory used is bounded. True if anything changed.
bool absorb_nccl_line(Process& process, const NcclLine& line, Moment now);

}  // namespace nccl_diag
