#include "logs/nccl_log.h"
#include "logs/scan.h"

namespace nccl_diag {
namespace {

using Level = NcclLine::Level;

bool is_host_letter(char letter) {
    return scan::is_digit(letter) || (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
           letter == '-' || letter == '_' || letter == '.';
}

/// Takes ":NUMBER" off the end of `text`.
bool pop_id(std::string_view& text, int& id) {
    std::size_t start = text.size();
    while (start > 0 && scan::is_digit(text[start - 1]))
        --start;
    if (start == 0 || text[start - 1] != ':') return false;
    const auto value = scan::number(text.substr(start));
    if (!value) return false;
    id = *value;
    text = text.substr(0, start - 1);
    return true;
}

/// Reads "host:pid:tid" from the end of `text`.
bool read_identity(std::string_view text, NcclLine& line) {
    if (!pop_id(text, line.tid) || !pop_id(text, line.pid)) return false;
    std::size_t start = text.size();
    while (start > 0 && is_host_letter(text[start - 1]))
        --start;
    line.host = text.substr(start);
    line.lead_in = text.substr(0, start);
    return !line.host.empty();
}

/// Reads "host:pid:tid [device]", which a warning or a trace follows with its place in the source.
bool read_prefix(std::string_view text, NcclLine& line) {
    for (auto at = text.rfind(" ["); at != std::string_view::npos && at > 0; at = text.rfind(" [", at - 1)) {
        const auto device = scan::number(text.substr(at + 2));
        if (device && read_identity(text.substr(0, at), line)) {
            line.device = *device;
            return true;
        }
    }
    return read_identity(text, line);
}

std::optional<Level> level_named(std::string_view word) {
    if (word == "INFO") return Level::info;
    if (word == "WARN") return Level::warn;
    if (word == "TRACE" || word == "CALL") return Level::trace;
    return std::nullopt;
}

std::optional<NcclLine> parse_banner(std::string_view text) {
    const bool nccl = text.starts_with("NCCL version ") && !scan::has(text.substr(13), " ");
    if (!nccl && !text.starts_with("RCCL version ")) return std::nullopt;
    return NcclLine{.level = Level::version, .message = text};
}

}  // namespace

std::optional<NcclLine> parse_nccl_line(std::string_view text) {
    text = scan::trimmed(text);
    // Searching for the mark's capital is far quicker than for the space before it.
    constexpr std::string_view mark = "NCCL ";
    for (auto at = text.find(mark, 1); at != std::string_view::npos; at = text.find(mark, at + 1)) {
        const auto rest = text.substr(at + mark.size());
        const auto word = rest.substr(0, rest.find(' '));
        const auto level = level_named(word);
        if (!level || text[at - 1] != ' ') continue;
        NcclLine line{.level = *level, .message = scan::trimmed(rest.substr(word.size()))};
        if (read_prefix(text.substr(0, at - 1), line)) return line;
        return std::nullopt;
    }
    return parse_banner(text);
}

}  // namespace nccl_diag
