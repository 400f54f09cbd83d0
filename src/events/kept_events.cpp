#include "events/kept_events.h"

#include "util/strings.h"

namespace nccl_diag {
namespace {

constexpr int max_events_per_kind = 4;
/// Plugins warn freely as they load, and must not crowd out the warning that matters.
constexpr int max_warnings = 12;

bool equal_but_for_numbers(std::string_view left, std::string_view right) {
    const auto skip_digits = [](std::string_view& text) {
        while (!text.empty() && is_digit(text.front()))
            text.remove_prefix(1);
    };
    for (;; left.remove_prefix(1), right.remove_prefix(1)) {
        skip_digits(left);
        skip_digits(right);
        if (left.empty() || right.empty()) return left.empty() && right.empty();
        if (left.front() != right.front()) return false;
    }
}

bool repeats(const FaultEvent& kept, const FaultEvent& event) {
    if (kept.peer != event.peer || kept.device != event.device || kept.code != event.code) return false;
    return is_connect(event) ? kept.peer_port == event.peer_port
                             : equal_but_for_numbers(kept.quote.text, event.quote.text);
}

}  // namespace

bool keep_event(std::vector<FaultEvent>& events, FaultEvent event) {
    int of_its_kind = 0;
    for (FaultEvent& kept : events) {
        if (kept.kind != event.kind && !(is_connect(kept) && is_connect(event))) continue;
        ++of_its_kind;
        if (!repeats(kept, event)) continue;
        ++kept.repeats;
        const bool gave_up =
            kept.kind == FaultKind::connect_retried && event.kind == FaultKind::connect_failed;
        if (gave_up) {
            kept.kind = event.kind;
            kept.quote = std::move(event.quote);
        }
        return gave_up;
    }
    if (of_its_kind >= (event.kind == FaultKind::warning ? max_warnings : max_events_per_kind)) return false;
    events.push_back(std::move(event));
    return true;
}

bool forget_retries(std::vector<FaultEvent>& events) {
    return std::erase_if(
               events, [](const FaultEvent& event) { return event.kind == FaultKind::connect_retried; }) > 0;
}

}  // namespace nccl_diag
