#include "inputs/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <utility>

#include "util/clock.h"
#include "util/files.h"

namespace nccl_diag {

Progress::Progress(std::uint64_t total)
    : total_(total), due_(monotonic_seconds() + 1), on_terminal_(isatty(STDERR_FILENO) != 0) {}

void Progress::show(std::uint64_t done) {
    const double now = monotonic_seconds();
    if (now < due_) return;
    due_ = now + (on_terminal_ ? 0.2 : 5);
    std::string line = fmt::format("nccl-diag: read {} MB", done / 1'000'000);
    if (total_ != 0 && done <= total_)
        line += fmt::format(" of {} ({}%)", total_ / 1'000'000, 100 * done / total_);
    write_all(STDERR_FILENO, on_terminal_ ? '\r' + line : line + '\n');
    shown_ = on_terminal_;
}

void Progress::clear() {
    if (std::exchange(shown_, false)) write_all(STDERR_FILENO, "\r\x1b[K");
}

}  // namespace nccl_diag
