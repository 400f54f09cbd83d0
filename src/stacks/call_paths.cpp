#include "stacks/call_paths.h"

#include <algorithm>
#include <set>
#include <span>

#include "stacks/code_kinds.h"
#include "stacks/places.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

bool only_passes_on(const Frame& frame) {
    const std::string_view name = bare_function(frame);
    return !frame.python || has_any(name, {"wrap", "decorate", "_call_impl"}) || name.starts_with("inner") ||
           is_one_of(name, {"__call__", "_fn", "<lambda>"});
}

/// The first frame past the user's own that is more than a decorator; the number of frames if there is none.
std::size_t callee_in(const Frames& frames) {
    const std::vector<std::size_t>& users = traits_of(frames).users;
    const auto from = frames.begin() + static_cast<std::ptrdiff_t>(users.empty() ? 0 : users.back() + 1);
    return std::find_if_not(from, frames.end(), only_passes_on) - frames.begin();
}

/// The user's innermost frame, and before it those that called it with no library in between. Many programs
/// make all their collectives in one helper, whose line alone says little.
std::span<const std::size_t> innermost_users(const Frames& frames) {
    constexpr std::size_t max_frames = 3;
    const std::span users(traits_of(frames).users);
    const auto at = [&](std::size_t depth) { return frames.begin() + static_cast<std::ptrdiff_t>(depth); };
    std::size_t first = users.empty() ? 0 : users.size() - 1;
    while (first > 0 && users.size() - first < max_frames &&
           std::all_of(at(users[first - 1] + 1), at(users[first]), only_passes_on)) {
        --first;
    }
    return users.subspan(first);
}

}  // namespace

Frames frames_that_matter(const Frames& frames) {
    const std::span users = innermost_users(frames);
    std::set<std::size_t> kept(users.begin(), users.end());
    kept.insert({callee_in(frames), frames.size() - 1});
    std::set<CodeKind> kinds{CodeKind::other};
    for (std::size_t depth = frames.size(); depth-- > 0;) {
        if (kinds.insert(code_kind(frames[depth])).second) kept.insert(depth);
    }
    std::vector<Frame> few;
    for (const std::size_t depth : kept) {
        if (depth < frames.size()) few.push_back(frames[depth]);
    }
    return few;
}

std::string call_path(const Frames& frames) {
    std::string path;
    for (const std::size_t depth : innermost_users(frames)) {
        const std::string line = source_line(frames[depth]);
        const std::string& function = frames[depth].function;
        path += (path.empty() ? "" : " > ") + (line.empty() || function == "<module>" ? line : line + ' ') +
                (function == "<module>" ? "" : function);
    }
    if (path.empty()) return {};
    const std::size_t callee = callee_in(frames);
    if (callee == frames.size()) return path;
    path += " > " + frames[callee].function;
    const auto is_backward = [](const Frame& frame) { return code_kind(frame) == CodeKind::backward; };
    const bool in_backward =
        std::any_of(frames.begin() + static_cast<std::ptrdiff_t>(callee), frames.end(), is_backward);
    return in_backward && !path.ends_with("backward") ? path + " > backward" : path;
}

CallPlace call_place(const Frames& frames) {
    return {place_of(frames), call_path(frames), traits_of(frames).code, traits_of(frames).python};
}

std::string place_apart_from(const Frames& frames, const std::vector<Frames>& others) {
    const std::span users = innermost_users(frames);
    for (auto depth = users.rbegin(); depth != users.rend(); ++depth) {
        const Frame& frame = frames[*depth];
        const auto has_it = [&](const Frames& other) { return std::ranges::count(other, frame) != 0; };
        if (!source_line(frame).empty() && std::ranges::none_of(others, has_it)) return source_line(frame);
    }
    return place_of(frames);
}

const Frames& call_site(const Process& process, CallSiteId site) {
    static const Frames unknown;
    return site < process.call_sites.size() ? process.call_sites[site] : unknown;
}

std::optional<Frame> traceback_frame(std::string_view line) {
    if (!trimmed(line).starts_with("File \"")) return std::nullopt;
    return Frame{.function = std::string(trimmed(after(after(line, "\", line "), ", in "))),
                 .file = std::string(until(after(line, "\""), "\"")),
                 .line = leading_int(after(line, "\", line ")).value_or(0),
                 .python = true};
}

std::optional<ProgramError> last_traceback(std::string_view output) {
    constexpr std::size_t max_text_length = 240;
    const std::size_t mark = output.rfind("Traceback (most recent call last):");
    if (mark == std::string_view::npos) return std::nullopt;
    const std::size_t start = output.find_last_of("\r\n", mark) + 1;
    const std::string_view prefix = output.substr(start, mark - start);
    const std::string_view heading =
        start < 2 ? "" : output.substr(0, start).substr(output.rfind('\n', start - 2) + 1);
    // Python prints this for an error in a destructor or an exit handler, which ends nothing.
    if (has(heading, "Exception ignored")) return std::nullopt;
    std::vector<Frame> frames;
    for (std::string_view line : pieces_of(after(output.substr(mark), "\n"), "\n")) {
        if (line.starts_with(prefix)) line.remove_prefix(prefix.size());
        if (std::optional<Frame> frame = traceback_frame(line)) {
            frames.push_back(std::move(*frame));
        } else if (!frames.empty() && !trimmed(line).empty() && !line.starts_with(' ')) {
            return ProgramError{std::string(trimmed(line).substr(0, max_text_length)),
                                frames_that_matter(frames), has(heading, "Exception in thread")};
        }
    }
    return std::nullopt;
}

}  // namespace nccl_diag
