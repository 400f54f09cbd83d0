#include "logs/formats/nccl_log.h"
#include "logs/formats/quick_text.h"

namespace nccl_diag {
namespace {

using Level = NcclLine::Level;

/// Takes ":NUMBER" off the end of `text`.
inline bool pop_id(std::string_view& text, int& id) {
    constexpr std::size_t max_digits = 9;
    std::size_t start = text.size();
    unsigned value = 0;
    for (unsigned unit = 1; start > 0 && is_digit(text[start - 1]); unit *= 10) {
        value += unit * (text[--start] - '0');
    }
    const std::size_t digits = text.size() - start;
    if (start == 0 || digits == 0 || digits > max_digits || text[start - 1] != ':') return false;
    id = static_cast<int>(value);
    text = text.substr(0, start - 1);
    return true;
}

/// Reads "host:pid:tid" from the end of `text`.
bool read_identity(std::string_view text, NcclLine& line) {
    if (int tid = 0; !pop_id(text, tid) || !pop_id(text, line.pid)) return false;
    std::size_t start = text.size();
    while (start > 0 && is_name_letter(text[start - 1]))
        --start;
    line.host = text.substr(start);
    line.lead_in = text.substr(0, start);
    return !line.host.empty();
}

/// Reads "host:pid:tid [device]", which a warning or a trace follows with its place in the source.
bool read_prefix(std::string_view text, NcclLine& line) {
    const std::size_t size = text.size();
    const bool one_digit = size > 4 && text[size - 1] == ']' && text[size - 3] == '[' &&
                           is_digit(text[size - 2]) && text[size - 4] == ' ';
    if (one_digit && read_identity(text.substr(0, size - 4), line)) return true;
    for (auto at = text.rfind(" ["); at != std::string_view::npos && at > 0; at = text.rfind(" [", at - 1)) {
        if (leading_int(text.substr(at + 2)) && read_identity(text.substr(0, at), line)) return true;
    }
    return read_identity(text, line);
}

constexpr std::size_t level_length = 4;

std::optional<Level> level_at(std::string_view text) {
    if (begins(text, "INFO")) return Level::info;
    if (begins(text, "WARN")) return Level::warn;
    if (begins(text, "ATTN")) return Level::attention;
    if (begins(text, "TRACE") || begins(text, "CALL")) return Level::trace;
    return std::nullopt;
}

std::optional<NcclLine> parse_banner(std::string_view text) {
    const bool nccl = text.starts_with("NCCL version ") && !has(text.substr(13), " ");
    if (!nccl && !text.starts_with("RCCL version ")) return std::nullopt;
    return NcclLine{.level = Level::version, .message = text};
}

}  // namespace

[[gnu::flatten]] std::optional<NcclLine> parse_nccl_line(std::string_view text) {
    text = trimmed(text);
    // Searching for the mark's capital is far quicker than for the space before it.
    constexpr char mark[] = "NCCL ";
    for (auto at = find_literal(text, mark, 1); at != std::string_view::npos;
         at = find_literal(text, mark, at + 1)) {
        const auto rest = text.substr(at + sizeof mark - 1);
        const auto level = level_at(rest);
        const auto word = rest.substr(0, begins(rest, "TRACE") ? level_length + 1 : level_length);
        if (!level || text[at - 1] != ' ' || (rest.size() > word.size() && rest[word.size()] != ' '))
            continue;
        NcclLine line{.level = *level, .message = trimmed(rest.substr(word.size()))};
        if (read_prefix(text.substr(0, at - 1), line)) return line;
        return std::nullopt;
    }
    return parse_banner(text);
}

}  // namespace nccl_diag
