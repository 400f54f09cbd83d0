#pragma once

#include <filesystem>
#include <string>

#include "target.h"

namespace nccl_diag::fuzz {

/// The present folder while it lasts, so that no random name gets into the evidence.
class ScratchFolder {
  public:
    ScratchFolder() {
        expect(mkdtemp(path_.data()) != nullptr, "a temporary folder can be made");
        std::filesystem::current_path(path_);
    }
    ScratchFolder(const ScratchFolder&) = delete;
    ScratchFolder& operator=(const ScratchFolder&) = delete;
    ~ScratchFolder() {
        std::error_code ignored;
        std::filesystem::current_path(before_, ignored);
        std::filesystem::remove_all(path_, ignored);
    }

  private:
    std::filesystem::path before_ = std::filesystem::current_path();
    std::string path_ = std::filesystem::temp_directory_path() / "nccl-diag-fuzz.XXXXXX";
};

}  // namespace nccl_diag::fuzz
