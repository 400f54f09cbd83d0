#include "logs/formats/tracebacks.h"

#include <cctype>

#include "stacks/call_paths.h"
#include "util/strings.h"

namespace nccl_diag::logs {
namespace {

constexpr std::size_t max_open_tracebacks = 256;
constexpr std::size_t max_traceback_frames = 128;
/// Other writers' lines may come between a traceback's own. After this many, its end has been lost.
constexpr int max_lines_between = 8;

/// The package rich draws a frame as "│ /app/train.py:21 in step │".
std::optional<Frame> rich_frame(std::string_view text) {
    if (!text.starts_with("│ /") || !has(text, ".py:")) return std::nullopt;
    text = after(text, " ");
    return Frame{.function = std::string(until(after(text, " in "), " ")),
                 .file = std::string(until(text, ":")),
                 .line = leading_int(after(text, ".py:")).value_or(0),
                 .python = true};
}

void add_frame(Traceback& traceback, Frame frame) {
    if (!std::exchange(traceback.has_frames, true) &&
        is_one_of(frame.function, {"<module>", "_run_module_as_main", "_bootstrap"}))
        traceback.is_uncaught = true;
    traceback.in_rendezvous = traceback.in_rendezvous || has(frame.file, "rendezvous");
    if (traceback.frames.size() == max_traceback_frames)
        traceback.frames.erase(traceback.frames.begin() + max_traceback_frames / 2);
    traceback.frames.push_back(std::move(frame));
}

}  // namespace

std::string_view exception_class(std::string_view text) {
    const std::string_view name = until(text, ":");
    const auto is_of_name = [](unsigned char letter) {
        return std::isalnum(letter) != 0 || letter == '_' || letter == '.' || letter == '(' || letter == ')';
    };
    if (name.empty() || !std::ranges::all_of(name, is_of_name)) return {};
    // A logger's "INFO" is all capitals, and its "wandb" has none. A class in a module may be either.
    const auto is_lower = [](unsigned char letter) { return std::islower(letter) != 0; };
    const auto is_upper = [](unsigned char letter) { return std::isupper(letter) != 0; };
    const bool is_class = is_digit(name.front()) ? false
                          : has(name, ".")
                              ? !name.ends_with('.') && !name.ends_with(".py")
                              : name == "Exception" || (std::ranges::any_of(name, is_lower) &&
                                                        std::ranges::count_if(name, is_upper) > 1);
    return is_class ? name : std::string_view();
}

Tracebacks::Open* Tracebacks::open(Writer writer) {
    if (open_.size() >= max_open_tracebacks && !open_.contains(writer)) return nullptr;
    return &open_[writer];
}

void Tracebacks::begin(Writer writer) {
    Open* own = open(writer);
    if (own == nullptr) return;
    own->other_lines = 0;
    own->traceback.is_mixed = std::exchange(own->traceback.has_frames, false) || own->traceback.is_mixed;
}

void Tracebacks::announce(Writer writer, bool is_ignored) {
    if (Open* own = open(writer))
        (is_ignored ? own->traceback.is_ignored : own->traceback.is_uncaught) = true;
}

std::optional<Traceback> Tracebacks::take_while_open(Writer writer, std::string_view text) {
    const auto found = open_.find(writer);
    if (found == open_.end()) return std::nullopt;
    auto& [traceback, other_lines] = found->second;
    std::optional<Frame> frame = traceback_frame(text);
    if (!frame) frame = rich_frame(text);
    if (frame) {
        other_lines = 0;
        add_frame(traceback, std::move(*frame));
        return std::nullopt;
    }
    if (text.starts_with(' ') || text.starts_with("│")) return std::nullopt;
    std::optional<Traceback> ended;
    if (!exception_class(text).empty() && (traceback.has_frames || traceback.is_ignored)) {
        ended = std::move(traceback);
        if (ended->is_mixed) ended->frames.clear();
    }
    if (ended || ++other_lines > max_lines_between) open_.erase(found);
    return ended;
}

}  // namespace nccl_diag::logs
