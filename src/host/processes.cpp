#include "host/processes.h"

#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <ctime>

#include "util/files.h"
#include "util/strings.h"
#include "util/transform.h"

namespace nccl_diag {
namespace {

std::optional<ProcessStat> read_stat(const std::string& path) {
    const std::string text = file_text(path);
    // The name may hold anything, brackets and spaces included.
    const std::size_t open = text.find('(');
    const std::size_t close = text.rfind(')');
    if (close == std::string::npos || open > close) return std::nullopt;
    const auto fields = pieces_of(std::string_view(text).substr(close + 1), " ");
    if (fields.empty()) return std::nullopt;

    // Numbered as in proc(5).
    const auto field = [&](std::size_t number) {
        return number - 3 < fields.size() ? leading_number(fields[number - 3]).value_or(0) : 0;
    };
    static const auto ticks_per_second = static_cast<double>(sysconf(_SC_CLK_TCK));
    const auto seconds = [](std::uint64_t ticks) { return static_cast<double>(ticks) / ticks_per_second; };
    constexpr std::uint64_t exiting_flag = 4;
    return ProcessStat{.name = text.substr(open + 1, close - open - 1),
                       .state = fields[0][0],
                       .parent = static_cast<int>(field(4)),
                       .threads = static_cast<int>(field(20)),
                       .exiting = (field(9) & exiting_flag) != 0,
                       .minor_faults = field(10),
                       .major_faults = field(12),
                       .user_cpu = seconds(field(14)),
                       .cpu = seconds(field(14) + field(15)),
                       .reaped_cpu = seconds(field(16) + field(17)),
                       .started = seconds(field(22)),
                       .size = field(23),
                       .stack_base = field(28),
                       .wait_status = static_cast<int>(field(52))};
}

IoCounts read_io(const std::string& path) {
    const std::string text = file_text(path);
    const auto count = [&](const char* label) {
        return leading_number(labelled_text(text, label)).value_or(0);
    };
    return {.read = count("rchar:"),
            .written = count("wchar:"),
            .read_calls = count("syscr:"),
            .write_calls = count("syscw:"),
            .fetched = count("read_bytes:")};
}

int innermost_id(const std::string& status_path, int outer) {
    const std::string status = file_text(status_path);
    const auto ids = pieces_of(labelled_text(status, "NSpid:"), " \t");
    return ids.empty() ? outer : static_cast<int>(leading_number(ids.back()).value_or(outer));
}

template <typename Words>
std::vector<int> ids_among(const Words& words) {
    std::vector<int> ids;
    for (const auto& word : words) {
        if (const auto id = leading_number(word)) ids.push_back(static_cast<int>(*id));
    }
    std::ranges::sort(ids);
    return ids;
}

}  // namespace

std::string ProcessTable::path(int pid, const std::string& file) const {
    return root_ + "/proc/" + std::to_string(pid) + "/" + file;
}

std::string ProcessTable::thread_path(int pid, int tid, const std::string& file) const {
    return path(pid, "task/" + std::to_string(tid) + "/" + file);
}

std::optional<ProcessStat> ProcessTable::stat(int pid) const {
    return read_stat(path(pid, "stat"));
}

std::optional<ProcessStat> ProcessTable::thread_stat(int pid, int tid) const {
    return read_stat(thread_path(pid, tid, "stat"));
}

std::vector<int> ProcessTable::all() const {
    return ids_among(folder_entries(root_ + "/proc"));
}

std::vector<int> ProcessTable::threads(int pid) const {
    return ids_among(folder_entries(path(pid, "task")));
}

std::vector<int> ProcessTable::children(int pid) const {
    std::string listed;
    for (const int tid : threads(pid)) {
        listed += file_text(thread_path(pid, tid, "children")) + " ";
    }
    return ids_among(pieces_of(listed, " "));
}

std::vector<int> ProcessTable::main_children(int pid) const {
    return ids_among(split(file_text(thread_path(pid, pid, "children")), " "));
}

std::vector<int> ProcessTable::descendants(int pid) const {
    std::vector<int> found = children(pid);
    for (std::size_t next = 0; next < found.size(); ++next) {
        const std::vector<int> below = children(found[next]);
        found.insert(found.end(), below.begin(), below.end());
    }
    return found;
}

int ProcessTable::tracer(int pid) const {
    const std::string status = file_text(path(pid, "status"));
    return static_cast<int>(leading_number(labelled_text(status, "TracerPid:")).value_or(0));
}

int ProcessTable::inner_pid(int pid) const {
    return innermost_id(path(pid, "status"), pid);
}

int ProcessTable::inner_tid(int pid, int tid) const {
    return innermost_id(thread_path(pid, tid, "status"), tid);
}

IoCounts ProcessTable::io(int pid) const {
    return read_io(path(pid, "io"));
}

IoCounts ProcessTable::thread_io(int pid, int tid) const {
    return read_io(thread_path(pid, tid, "io"));
}

Seconds ProcessTable::waited_for_core(int pid, int tid) const {
    const std::string line = file_text(thread_path(pid, tid, "schedstat"));
    return static_cast<double>(leading_number(after(line, " ")).value_or(0)) / 1e9;
}

std::optional<RunCounts> ProcessTable::run_counts(int pid, int tid) const {
    // "RUNNING_NANOSECONDS QUEUED_NANOSECONDS TURNS", all 0 where the kernel has the counting switched off.
    const std::string text = file_text(thread_path(pid, tid, "schedstat"));
    const auto words = pieces_of(text, " ");
    if (words.size() < 3) return std::nullopt;
    const RunCounts counts{leading_number(words[0]).value_or(0), leading_number(words[2]).value_or(0)};
    return counts.turns > 0 ? std::optional(counts) : std::nullopt;
}

Variables ProcessTable::environment(int pid) const {
    const std::string text = file_text(path(pid, "environ"));
    Variables variables;
    for (const std::string_view entry : pieces_of(text, std::string_view("\0", 1))) {
        const std::size_t equals = entry.find('=');
        if (equals == std::string_view::npos) continue;
        variables.emplace(entry.substr(0, equals), entry.substr(equals + 1));
    }
    return variables;
}

bool ProcessTable::has_nccl(int pid) const {
    return has_any(file_text(path(pid, "maps")), {"/libnccl.so", "/librccl.so", "/libtorch_cpu.so"});
}

std::vector<OpenFile> ProcessTable::open_files(int pid) const {
    const std::string folder = path(pid, "fd/");
    return transformed(folder_entries(folder), [&](const std::string& fd) {
        return OpenFile{leading_int(fd).value_or(0), link_target(folder + fd)};
    });
}

std::vector<std::uint64_t> ProcessTable::socket_inodes(int pid) const {
    std::vector<std::uint64_t> inodes;
    for (const OpenFile& file : open_files(pid)) {
        if (const auto inode = socket_inode(file.target)) inodes.push_back(*inode);
    }
    return inodes;
}

std::uint64_t ProcessTable::position(int pid, int descriptor) const {
    const std::string text = file_text(path(pid, "fdinfo/" + std::to_string(descriptor)));
    return leading_number(labelled_text(text, "pos:")).value_or(0);
}

std::optional<std::uint64_t> socket_inode(const std::string& target) {
    return target.starts_with("socket:[") ? leading_number(after(target, "[")) : std::nullopt;
}

Descriptor open_pidfd(int pid) {
    return Descriptor(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
}

std::optional<int> reaped_status(const Descriptor& pidfd) {
    // The first version of the kernel's pidfd_info, which is newer than most distributions' headers.
    constexpr std::uint64_t exit_wanted = 8;
    struct Info {
        std::uint64_t mask = exit_wanted;
        std::uint64_t cgroup = 0;
        std::array<std::uint32_t, 11> ids{};
        std::int32_t status = 0;
    } info;
    if (ioctl(pidfd.get(), _IOWR(0xFF, 11, Info), &info) != 0 || (info.mask & exit_wanted) == 0) {
        return std::nullopt;
    }
    return info.status;
}

Seconds age_of(const ProcessStat& stat) {
    timespec now{};
    clock_gettime(CLOCK_BOOTTIME, &now);
    return std::max(0.0,
                    static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) * 1e-9 - stat.started);
}

}  // namespace nccl_diag
