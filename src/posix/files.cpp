#include "posix/files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "posix/descriptor.h"

namespace nccl_diag {

std::optional<std::string> read_file(const std::string& path, std::size_t limit) {
    const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY));
    if (!file) return std::nullopt;
    std::string content;
    std::array<char, 16384> block;
    for (;;) {
        const ssize_t size = read(file.get(), block.data(), block.size());
        if (size == 0) return content;
        if (size < 0 && errno == EINTR) continue;
        if (size < 0) return std::nullopt;
        content.append(block.data(), size);
        if (content.size() > limit) {
            errno = EFBIG;
            return std::nullopt;
        }
    }
}

std::optional<std::string> read_plain_file(const std::string& path, std::size_t limit) {
    struct stat found {};
    if (stat(path.c_str(), &found) != 0 || !S_ISREG(found.st_mode)) return std::nullopt;
    return read_file(path, limit);
}

bool write_all(int fd, std::string_view bytes) {
    while (!bytes.empty()) {
        const ssize_t written = write(fd, bytes.data(), bytes.size());
        if (written < 0 && errno != EINTR) return false;
        if (written > 0) bytes.remove_prefix(written);
    }
    return true;
}

void replace_file(const std::string& path, std::string_view content) {
    std::string draft = path + ".XXXXXX";
    Descriptor file(mkostemp(draft.data(), O_CLOEXEC));
    if (!file) throw std::system_error(errno, std::generic_category(), path);
    // A network file system may report a full disk only at close.
    if (write_all(file.get(), content) && close(file.release()) == 0 &&
        rename(draft.c_str(), path.c_str()) == 0) {
        return;
    }
    const int error = errno;
    unlink(draft.c_str());
    throw std::system_error(error, std::generic_category(), path);
}

void make_private_folder(const std::string& path) {
    if (mkdir(path.c_str(), 0700) == 0) return;
    if (errno != EEXIST) throw std::system_error(errno, std::generic_category(), path);
    struct stat found {};
    if (lstat(path.c_str(), &found) != 0 || !S_ISDIR(found.st_mode) || found.st_uid != geteuid()) {
        throw std::system_error(EEXIST, std::generic_category(), path + " is not a folder of yours");
    }
}

}  // namespace nccl_diag
