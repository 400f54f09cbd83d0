#pragma once

#include <optional>
#include <set>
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
std::optional<InstalledNccl> installed_nccl(Seconds timeout);

/// The first NCCL or RCCL in the folders of a value of LD_LIBRARY_PATH. Nothing is loaded.
std::optional<std::string> nccl_in_folders(std::string_view library_path);

/// NCCL or RCCL, and their plugins, as far as a process has loaded them. The paths are the process's own.
std::vector<std::string> mapped_nccl(int pid);

/// Those of `names` that are among the libraries' string constants, as every variable that they read does.
/// GPU code is not read. Nothing if no library could be searched in time. It forks.
std::optional<std::set<std::string>> names_held_by(const std::vector<std::string>& libraries,
                                                   const std::vector<std::string>& names, Seconds timeout);

}  // namespace nccl_diag
