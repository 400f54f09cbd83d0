#pragma once

#include <optional>

#include "util/addresses.h"

// What SPANK does not tell of srun. It comes from symbols that srun and its library export in every release
// from 22.05 to 26.05, but that are in no installed header. Only for the local context.
namespace nccl_diag {

/// Whether the option with this long name was given, on the command line or by its variable, for the
/// component that srun has just parsed. False for one that this release lacks; nothing if srun does not say.
std::optional<bool> srun_option_is_set(const char* name);

/// The address on which srun's own sockets listen: all of the host's, or with NoInAddrAny that of its name.
/// Throws std::runtime_error.
SocketAddress srun_listen_address();

}  // namespace nccl_diag
