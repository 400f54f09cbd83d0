#pragma once

#include <optional>
#include <string>
#include <vector>

#include "evidence/moment.h"

namespace nccl_diag {

/// Leaves a relative path as it is.
std::string under_root(const std::string& root, const std::string& path);

/// Looks for libraries where the loader would, without loading them. Paths built into a program are unseen.
class LibrarySearch {
  public:
    LibrarySearch(const std::string& library_path, const std::string& root);

    bool finds(const std::string& name) const;

  private:
    std::string root_;
    std::vector<std::string> folders_;
    std::string cache_;
};

struct InstalledNccl {
    std::string path;
    std::string version;  ///< "2.28.9".
    bool is_rccl = false;
};

/// The NCCL that a program started from this environment is likely to load: a preloaded one, then the active
/// Python environment's, then the loader's. It is asked for its version in a child.
std::optional<InstalledNccl> installed_nccl(Seconds allowed);

}  // namespace nccl_diag
