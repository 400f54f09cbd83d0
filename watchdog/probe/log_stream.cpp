#include "probe/log_stream.h"

#include <algorithm>
#include <cstring>
#include <string_view>

#include "probe/session.h"

namespace nccl_diag::probe {
namespace {

/// Before this release NCCL prints its version by itself, and logs it too if the log is not on stdout.
constexpr int version_is_logged_from = 22200;
constexpr std::string_view info_mark = " NCCL INFO ";

/// The stream's own lock guards it.
struct LogStream {
    FILE* own;
    FILE* user_file;
    UserLog shown;
    int release;
    char line[4096];
    std::size_t line_length;
    bool in_warning;
    bool after_blank_line;
    char version[128];
    bool version_shown;
};

LogStream open_log;
ledger::Cell<bool> version_wanted;

void copy_to_ledger(std::string_view bytes) {
    Session* session = current_session.get();
    if (!session) return;
    ledger::Log& log = session->ledger->log;
    std::uint64_t end = log.written.get();
    log.begun.set(end + bytes.size());
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    while (!bytes.empty()) {
        const std::size_t at = end % ledger::log_capacity;
        const std::size_t size = std::min(bytes.size(), ledger::log_capacity - at);
        std::memcpy(log.bytes + at, bytes.data(), size);
        bytes.remove_prefix(size);
        end += size;
    }
    log.written.set(end);
}

/// NCCL flushes a file of the user's at each line, and leaves stdout to the program.
void show(std::string_view text) {
    std::fwrite(text.data(), 1, text.size(), open_log.user_file);
    if (open_log.user_file != stdout) std::fflush(open_log.user_file);
}

/// The message of a line that gives NCCL's version; empty for any other.
std::string_view version_in(std::string_view line) {
    const std::size_t mark = line.find(info_mark);
    if (mark == std::string_view::npos) return {};
    line.remove_prefix(mark + info_mark.size());
    return line.starts_with("NCCL version ") || line.starts_with("RCCL version ") ? line : std::string_view();
}

void show_version_if_due() {
    if (open_log.version[0] == '\0' || open_log.version_shown || !version_wanted.get()) return;
    open_log.version_shown = true;
    show(open_log.version);
}

/// A warning is an empty line and then one or more others, of which only the first has NCCL's prefix.
void show_if_warning(std::string_view line) {
    const std::size_t level = line.find(" NCCL ");
    const auto is = [&](const char* mark) {
        return level != std::string_view::npos && line.find(mark) == level;
    };
    if (is(" NCCL WARN ")) {
        if (!open_log.after_blank_line) show("\n");
        open_log.in_warning = true;
    } else if (is(" NCCL INFO ") || is(" NCCL ATTN ")) {
        open_log.in_warning = false;
    }
    open_log.after_blank_line = open_log.in_warning && line == "\n";
    if (open_log.in_warning) show(line);
}

void pass_on(std::string_view line) {
    const std::string_view version = version_in(line);
    const bool version_is_logged = open_log.release >= version_is_logged_from;
    if (open_log.shown == UserLog::everything) {
        if (version.empty() || version_is_logged || open_log.user_file != stdout) show(line);
        return;
    }
    if (version_is_logged && !version.empty()) {
        std::memcpy(open_log.version, version.data(), std::min(version.size(), sizeof open_log.version - 1));
        show_version_if_due();
    }
    if (open_log.shown == UserLog::warnings) show_if_warning(line);
}

ssize_t write_log(void* /*cookie*/, const char* bytes, std::size_t size) {
    const KeepErrno keep;
    copy_to_ledger({bytes, size});
    for (const char letter : std::string_view(bytes, open_log.shown == UserLog::nothing ? 0 : size)) {
        open_log.line[open_log.line_length++] = letter;
        if (letter != '\n' && open_log.line_length < sizeof open_log.line) continue;
        pass_on({open_log.line, open_log.line_length});
        open_log.line_length = 0;
    }
    return static_cast<ssize_t>(size);
}

int close_log(void* /*cookie*/) {
    open_log.own = nullptr;
    return open_log.user_file == stdout ? 0 : std::fclose(open_log.user_file);
}

}  // namespace

FILE* open_log_stream(FILE* user_file, UserLog shown, int release) {
    open_log = {.user_file = user_file, .shown = shown, .release = release};
    open_log.own = fopencookie(nullptr, "w", {.write = write_log, .close = close_log});
    return open_log.own;
}

void show_version_line() {
    version_wanted.set(true);
    if (!open_log.own) return;
    flockfile(open_log.own);
    show_version_if_due();
    funlockfile(open_log.own);
}

}  // namespace nccl_diag::probe
