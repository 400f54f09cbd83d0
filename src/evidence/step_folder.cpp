#include "evidence/step_folder.h"

#include <filesystem>

#include "posix/files.h"

namespace nccl_diag {

std::string make_step_folder(const std::string& dir, const std::string& step) {
    std::error_code error;
    std::filesystem::create_directories(dir, error);
    if (error) throw std::system_error(error, dir);
    // A folder that holds other things is the user's, and git must go on seeing those.
    if (std::filesystem::is_empty(dir, error)) replace_file(dir + "/.gitignore", "*\n");
    std::string folder = dir + "/" + step;
    make_private_folder(folder);
    return folder;
}

}  // namespace nccl_diag
