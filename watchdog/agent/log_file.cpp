#include "agent/log_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <string_view>

namespace nccl_diag {
namespace {

constexpr off_t bytes_per_read = 128 << 10;
constexpr off_t largest_backlog = 32 << 20;
constexpr std::size_t longest_line = 4000;
constexpr std::size_t overlap = 64;

}  // namespace

bool LogFile::open_file() {
    // Opening a FIFO or a device would already disturb its writer.
    struct stat found {};
    if (stat(path_.c_str(), &found) != 0 || !S_ISREG(found.st_mode)) return false;
    file_.reset(open(path_.c_str(), (owned_ ? O_RDWR | O_NOFOLLOW : O_RDONLY) | O_NONBLOCK | O_CLOEXEC));
    return static_cast<bool>(file_);
}

off_t LogFile::size() const {
    struct stat found {};
    return file_ && fstat(file_.get(), &found) == 0 ? found.st_size : 0;
}

std::vector<std::string> LogFile::read_lines() {
    if (!file_ && !open_file()) return {};
    const off_t unread = size() - offset_;
    behind_ = unread > bytes_per_read;
    if (unread == 0) return {};
    std::string bytes(last_bytes_.size() + std::clamp<off_t>(unread, 0, bytes_per_read), '\0');
    const ssize_t got =
        pread(file_.get(), bytes.data(), bytes.size(), offset_ - static_cast<off_t>(last_bytes_.size()));
    if (got < 0) return {};
    bytes.resize(got);
    if (unread < 0 || !bytes.starts_with(last_bytes_)) {
        offset_ = freed_ = 0;
        last_bytes_ = partial_ = {};
        behind_ = true;
        return {};
    }
    std::string_view fresh = std::string_view(bytes).substr(last_bytes_.size());
    offset_ += static_cast<off_t>(fresh.size());
    last_bytes_ = bytes.substr(bytes.size() - std::min(bytes.size(), overlap));
    free_what_was_read();

    std::vector<std::string> lines;
    for (;;) {
        const std::size_t end = fresh.find('\n');
        partial_ += fresh.substr(0, std::min(end, longest_line - partial_.size()));
        if (end == std::string_view::npos) return lines;
        lines.push_back(std::exchange(partial_, {}));
        fresh.remove_prefix(end + 1);
    }
}

off_t LogFile::skip_backlog() {
    const off_t backlog = size() - offset_;
    if (backlog <= largest_backlog) return 0;
    offset_ += backlog;
    last_bytes_ = partial_ = {};
    free_what_was_read();
    return backlog;
}

void LogFile::free_what_was_read() {
    // Truncating would not move the writer's position, and could lose what it writes meanwhile.
    const off_t end = offset_ - static_cast<off_t>(overlap);
    if (!owned_ || end - freed_ < 2 * bytes_per_read) return;
    fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, end);
    freed_ = end;
}

}  // namespace nccl_diag
