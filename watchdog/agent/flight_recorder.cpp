#include "agent/flight_recorder.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include "util/files.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

constexpr std::size_t max_dump_size = std::size_t{64} << 20;

std::string_view last_part(std::string_view path) {
    return path.substr(path.rfind('/') + 1);
}

/// The rank in a pipe's name, which is STEM, the rank and ".pipe".
std::optional<int> rank_of_pipe(std::string_view path, std::string_view stem) {
    const std::string_view name = last_part(path), start = last_part(stem);
    const auto rank = name.starts_with(start) ? leading_number(name.substr(start.size())) : std::nullopt;
    if (!rank || name != fmt::format("{}{}.pipe", start, *rank)) return std::nullopt;
    return static_cast<int>(*rank);
}

/// The default has moved from release to release.
std::vector<std::string> dump_prefixes(Variables& variables) {
    const std::string home_cache = (variables["HOME"].empty() ? "/tmp" : variables["HOME"]) + "/.cache";
    return {variables["TORCH_FR_DUMP_TEMP_FILE"],
            variables["TORCH_NCCL_DEBUG_INFO_TEMP_FILE"],
            variables["XDG_CACHE_HOME"].empty() ? ""
                                                : variables["XDG_CACHE_HOME"] + "/torch/comm_lib_trace_rank_",
            home_cache + "/torch/comm_lib_trace_rank_",
            home_cache + "/torch/nccl_trace_rank_",
            "/tmp/nccl_trace_rank_"};
}

/// Changes whenever the file is written. Empty unless it is a plain file of the user's own.
std::string version_of_file(const std::string& path) {
    struct stat file {};
    if (stat(path.c_str(), &file) != 0 || !S_ISREG(file.st_mode) || file.st_uid != geteuid()) return {};
    return fmt::format("{}.{} {}", file.st_mtim.tv_sec, file.st_mtim.tv_nsec, file.st_size);
}

bool write_to_pipe(const std::string& path) {
    struct stat file {};
    if (stat(path.c_str(), &file) != 0 || !S_ISFIFO(file.st_mode)) return false;
    const Descriptor pipe(open(path.c_str(), O_WRONLY | O_NONBLOCK | O_CLOEXEC));
    return pipe && write_all(pipe.get(), "1");
}

}  // namespace

std::optional<std::string> DumpRequest::answer() {
    for (Place& place : places) {
        const std::string version = version_of_file(place.path);
        const bool settled = version == std::exchange(place.version_seen, version);
        if (!settled || version.empty() || version == place.version_before) continue;
        // A pickle's last instruction.
        if (auto dump = read_file(place.path, max_dump_size); dump && dump->ends_with('.')) return dump;
    }
    return std::nullopt;
}

std::optional<DumpRequest> request_dump(int pid, Variables variables) {
    const std::string stem = variables["TORCH_NCCL_DEBUG_INFO_PIPE_FILE"];
    if (stem.empty()) return std::nullopt;
    // Its descriptors and its root reach the same files when it is in a container.
    const ProcessTable table;
    for (const std::string& number : folder_entries(table.path(pid, "fd"))) {
        const std::string descriptor = table.path(pid, "fd/" + number);
        const auto rank = rank_of_pipe(link_target(descriptor), stem);
        if (!rank) continue;
        DumpRequest request{.rank = *rank};
        for (const std::string& prefix : dump_prefixes(variables)) {
            if (prefix.empty()) continue;
            const std::string path =
                table.path(pid, fmt::format("{}{}{}", prefix[0] == '/' ? "root" : "cwd/", prefix, *rank));
            request.places.push_back({path, version_of_file(path)});
        }
        if (write_to_pipe(descriptor)) return request;
    }
    return std::nullopt;
}

}  // namespace nccl_diag
