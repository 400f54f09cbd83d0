#pragma once

#include <optional>

#include "evidence/communicator.h"
#include "ledger/layout.h"

namespace nccl_diag {

/// Changes whenever anything in the record does.
std::uint64_t revision_of(const ledger::Summary& summary);

/// The graphs that the process has launched since it captured an operation of this communicator.
std::uint64_t replays_of(const ledger::Summary& summary, const ledger::Driver& driver);

/// The operations issued since the process last finished a wait for its GPU; none while it is issuing more.
std::vector<Queued> read_queue(const ledger::Summary& summary, const ledger::Detail& detail,
                               const ledger::Driver& driver);

bool has_closed(const Communicator& communicator);

/// One record of a ledger as evidence, less `changed_at`. Histories and peers are included with `in_detail`,
/// and once it has closed. Nothing if it is not evidence yet, makes no sense, or changed too fast to be read.
std::optional<Communicator> read_record(const ledger::Summary& summary, const ledger::Detail& detail,
                                        bool in_detail);

}  // namespace nccl_diag
