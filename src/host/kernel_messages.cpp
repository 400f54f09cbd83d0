#include "host/kernel_messages.h"

#include <fcntl.h>

#include <array>
#include <cerrno>

#include "util/strings.h"

namespace nccl_diag {

KernelMessages::KernelMessages(const std::string& root)
    : device_(open((root + "/dev/kmsg").c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)) {
    if (device_ && lseek(device_.get(), 0, SEEK_END) < 0) device_.reset();
}

std::vector<KernelMessage> KernelMessages::take() {
    std::vector<KernelMessage> messages;
    std::array<char, 8192> record;
    for (int reads = 0; device_ && reads < 4096; ++reads) {
        const ssize_t size = read(device_.get(), record.data(), record.size());
        if (size < 0 && errno == EPIPE) continue;  // Some were overwritten.
        if (size <= 0) break;
        // "PRIORITY,NUMBER,MICROSECONDS,FLAGS;TEXT", then indented properties.
        for (const std::string_view line : pieces_of({record.data(), static_cast<std::size_t>(size)}, "\n")) {
            const std::size_t text = line.find(';');
            const auto fields = pieces_of(line.substr(0, text), ",");
            if (line.starts_with(' ') || text == std::string_view::npos || fields.size() < 3) continue;
            messages.push_back({{static_cast<double>(leading_number(fields[2]).value_or(0)) * 1e-6},
                                std::string(line.substr(text + 1))});
        }
    }
    return messages;
}

}  // namespace nccl_diag
