#include "launcher/container_env.h"

#include <sys/stat.h>

#include <charconv>
#include <cstdlib>

#include "launcher/watch_variables.h"
#include "util/counted_texts.h"

namespace nccl_diag {
namespace {

constexpr std::size_t fixed_fields = 6;
constexpr std::string_view hex_digits = "0123456789abcdef";

}  // namespace

ContainerEnv ContainerEnv::of(Variables ours) {
    const auto take = [&](const char* name) {
        const auto taken = ours.extract(name);
        return taken ? taken.mapped() : "";
    };
    ContainerEnv container{.dump_pipes = take(dump_pipe_variable), .probe = take("NCCL_PROFILER_PLUGIN")};
    container.as_profiler = !container.probe.empty();
    const std::string preload = take("LD_PRELOAD");
    const std::size_t end = preload.rfind("/${PLATFORM}");
    if (container.probe.empty() && end != std::string::npos) {
        const std::size_t start = preload.find_last_of(": ", end) + 1;
        container.probe = preload.substr(start, end - start).append(probe_file);
    }
    ours.erase("ASAN_OPTIONS");
    ours.erase("NCCL_DIAG_USER_PROFILER");
    if (container.as_profiler) ours.erase("NCCL_ALLGATHERV_ENABLE");
    container.settings = std::move(ours);
    return container;
}

Variables ContainerEnv::plain_settings() const {
    Variables plain = settings;
    plain.erase("NCCL_DIAG_AGENT");
    plain.erase("NCCL_DIAG_GRANTED");
    return plain;
}

std::string ContainerEnv::encoded() const {
    std::vector<std::string> fields{
        dump_pipes,          probe, as_profiler ? "1" : "", std::to_string(probe_fd), copy_folder,
        empty_32_bit_library};
    for (const auto& [name, value] : settings) {
        fields.insert(fields.end(), {name, value});
    }
    std::string text;
    for (const unsigned char byte : counted_texts(fields)) {
        text += {hex_digits[byte >> 4], hex_digits[byte & 15]};
    }
    return text;
}

std::optional<ContainerEnv> ContainerEnv::decoded(const std::string& text) {
    std::string bytes;
    for (std::size_t at = 0; at + 1 < text.size(); at += 2) {
        unsigned byte = 0;
        if (std::from_chars(&text[at], &text[at + 2], byte, 16).ptr != &text[at + 2]) return std::nullopt;
        bytes += static_cast<char>(byte);
    }
    const auto fields = uncounted_texts(bytes);
    if (fields.size() < fixed_fields) return std::nullopt;
    ContainerEnv container{.dump_pipes = fields[0],
                           .probe = fields[1],
                           .as_profiler = !fields[2].empty(),
                           .probe_fd = std::atoi(fields[3].c_str()),
                           .copy_folder = fields[4],
                           .empty_32_bit_library = fields[5]};
    for (std::size_t at = fixed_fields; at + 1 < fields.size(); at += 2) {
        container.settings[fields[at]] = fields[at + 1];
    }
    return container;
}

bool is_apptainer(const std::string& program) {
    const std::string name = program.substr(program.rfind('/') + 1);
    return name == "apptainer" || name == "singularity";
}

bool is_same_file(const std::string& path, int fd) {
    struct stat named {};
    struct stat opened {};
    return stat(path.c_str(), &named) == 0 && fstat(fd, &opened) == 0 && named.st_dev == opened.st_dev &&
           named.st_ino == opened.st_ino;
}

}  // namespace nccl_diag
