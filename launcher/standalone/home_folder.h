#pragma once

#include <chrono>
#include <string>

#include "launcher/variables.h"
#include "protocol/user_files.h"
#include "util/descriptor.h"

// What the hosts of one `run` share through the home folder, which may hang: a secret, and rank 0's address.
namespace nccl_diag {

inline constexpr const char* secret_variable = "NCCL_DIAG_SECRET";

/// In seconds: the longest that a hanging home folder or user database may delay the command.
inline constexpr long home_timeout = 5;

/// The user's home folder by the password database; empty if that does not say.
std::string account_home();

/// What the user's hosts share: that variable, or else a file in ~/.nccl-diag, made at first use.
/// Throws std::runtime_error.
std::string shared_secret(const Variables& variables);

/// Rank 0's address file, for ranks under mpirun. It is removed with this object, or if we are killed.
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
