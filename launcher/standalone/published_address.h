#pragma once

#include <chrono>

#include "protocol/address_file.h"
#include "util/descriptor.h"

// How the ranks under mpirun find rank 0: by a file in the home folder, which may hang.
namespace nccl_diag {

/// The file lasts as long as this object, also if the process is killed.
class PublishedAddress {
  public:
    /// Throws std::runtime_error.
    explicit PublishedAddress(const CollectorAddress& address);
    PublishedAddress(const PublishedAddress&) = delete;
    PublishedAddress& operator=(const PublishedAddress&) = delete;
    /// Waits until the others have had time to look.
    ~PublishedAddress();

  private:
    Descriptor keeper_;  ///< To the process that writes the file, and removes it when this closes.
    std::chrono::steady_clock::time_point published_at_;
};

/// What rank 0 has published under `name`. Throws std::runtime_error.
CollectorAddress await_address(const std::string& name);

}  // namespace nccl_diag
