#include "launcher/passage.h"

#include <charconv>
#include <cstdlib>

#include "launcher/watch_variables.h"
#include "posix/counted_texts.h"

namespace nccl_diag {
namespace {

constexpr std::size_t fixed_fields = 5;
constexpr std::string_view hex_digits = "0123456789abcdef";

}  // namespace

Passage Passage::of(Variables ours) {
    const auto take = [&](const char* name) {
        const auto taken = ours.extract(name);
        return taken ? taken.mapped() : "";
    };
    const std::string log = take("NCCL_DEBUG_FILE");
    Passage passage{.dump_pipes = take(dump_pipe_variable),
                    .log_folder = log.substr(0, log.rfind('/')),
                    .probe = take("NCCL_PROFILER_PLUGIN")};
    for (const char* name : {"LD_PRELOAD", "ASAN_OPTIONS", "NCCL_DIAG_USER_PROFILER"}) {
        ours.erase(name);
    }
    if (variable_text(ours, "NCCL_DEBUG") == log_variables("").at("NCCL_DEBUG")) ours.erase("NCCL_DEBUG");
    passage.settings = std::move(ours);
    return passage;
}

Variables Passage::plain_settings() const {
    Variables plain = settings;
    plain.erase("NCCL_DIAG_AGENT");
    return plain;
}

std::string Passage::encoded() const {
    std::vector<std::string> fields{dump_pipes, log_folder, probe, std::to_string(probe_fd), copy_folder};
    for (const auto& [name, value] : settings) {
        fields.insert(fields.end(), {name, value});
    }
    std::string text;
    for (const unsigned char byte : counted_texts(fields)) {
        text += {hex_digits[byte >> 4], hex_digits[byte & 15]};
    }
    return text;
}

std::optional<Passage> Passage::decoded(const std::string& text) {
    std::string bytes;
    for (std::size_t at = 0; at + 1 < text.size(); at += 2) {
        unsigned byte = 0;
        if (std::from_chars(&text[at], &text[at + 2], byte, 16).ptr != &text[at + 2]) return std::nullopt;
        bytes += static_cast<char>(byte);
    }
    const auto fields = uncounted_texts(bytes);
    if (fields.size() < fixed_fields) return std::nullopt;
    Passage passage{.dump_pipes = fields[0],
                    .log_folder = fields[1],
                    .probe = fields[2],
                    .probe_fd = std::atoi(fields[3].c_str()),
                    .copy_folder = fields[4]};
    for (std::size_t at = fixed_fields; at + 1 < fields.size(); at += 2) {
        passage.settings[fields[at]] = fields[at + 1];
    }
    return passage;
}

bool is_apptainer(const std::string& program) {
    const std::string name = program.substr(program.rfind('/') + 1);
    return name == "apptainer" || name == "singularity";
}

}  // namespace nccl_diag
