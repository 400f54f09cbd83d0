#include "logs/formats/program_output.h"

#include <algorithm>

#include "logs/formats/reading.h"

namespace nccl_diag::logs {
namespace {

constexpr std::size_t max_held_events = 256;
constexpr std::size_t max_held_of_all_files = 80'000;
constexpr std::size_t last_lines_per_file = 4;
constexpr std::size_t max_last_lines = 2 * last_lines_per_file;
/// The lines that several ranks print for one step are closer than this.
constexpr Seconds min_step_gap = 0.5;

/// Loggers put a name or a level before their stamp, as in "[titan] 2026-03-13 10:04:40".
std::optional<Seconds> stamp_within(std::string_view text) {
    constexpr std::size_t max_lead = 64;
    for (std::size_t at = 0; at < std::min(text.size(), max_lead); ++at) {
        std::string_view rest = text.substr(at);
        if (at > 0 && is_digit(text[at - 1])) continue;
        // Seconds since 1970 are in UTC, whereas Slurm and the launchers give local time.
        if (rest.find_first_not_of("0123456789") == 10) continue;
        if (const auto time = take_stamp(rest)) return time;
    }
    return std::nullopt;
}

bool is_unfinished_bar(std::string_view text) {
    return has(text, "%|") && !has(text, "100%|");
}

/// A traceback with a rank before it is taken for that rank's end. But a program may print one itself, or be
/// started again, so a launcher's later word that all succeeded overrules it, unless one reports a failure
/// too.
void excuse_errors_before_success(std::ranges::subrange<std::deque<PendingEvent>::iterator> events) {
    std::uint64_t succeeded_at = 0;
    for (const PendingEvent& pending : events) {
        const FaultEvent& event = pending.event;
        if (event.kind == FaultKind::exited || event.kind == FaultKind::killed) return;
        if (event.kind == FaultKind::finished && event.code == said_by_launcher)
            succeeded_at = event.quote.line;
    }
    for (PendingEvent& pending : events) {
        FaultEvent& event = pending.event;
        if (event.kind == FaultKind::exception && event.quote.line < succeeded_at) event.survived = true;
    }
}

}  // namespace

void ProgramOutput::add_step(std::string_view text, std::uint64_t number,
                             const std::optional<Seconds>& time) {
    ++done_.steps;
    done_.step_bytes += text.size();
    steps_.add(text, number, time);
    steps_.mark_own();
    last_lines_.mark_own();
    ends_in_a_step_ = true;
}

void ProgramOutput::add_other(std::string_view text, std::uint64_t number, bool is_work) {
    ends_in_a_step_ = false;
    // A failure's own message goes on in indented lines and stacks, and wandb sums up any run as it exits.
    if (!begins(text, " ", "\t", "frame #", "wandb: ", "\xe2")) {
        done_.other_lines += is_work ? 1 : 0;
        last_lines_.mark_own();
    }
    // "Error(s) in loading state_dict for Model:" says what they are on its next line.
    if (held_.empty()) return;
    Quote& last = held_.back().pending.event.quote;
    if (last.line + 1 == number && last.text.ends_with(':'))
        last.text += ' ' + std::string(trimmed(text).substr(0, 200));
}

void ProgramOutput::hold(PendingEvent pending) {
    FaultEvent& event = pending.event;
    event.quote.text.resize(std::min(event.quote.text.size(), max_kept_line_length));
    for (auto held = held_.rbegin(); held != held_.rend() && held->before.steps == done_.steps; ++held) {
        FaultEvent& same = held->pending.event;
        if (held->before.other_lines + 8 < done_.other_lines) break;
        if (same.kind != event.kind || same.quote.text != event.quote.text ||
            held->pending.labels != pending.labels)
            continue;
        ++same.repeats;
        same.code = std::max(same.code, event.code);
        return;
    }
    if (held_.size() == max_held_events) {
        // The first exceptions and the last say most, and any other line about an error says less.
        const auto older = held_.begin() + max_held_events / 2;
        const auto least = std::find_if(held_.begin(), older, [](const Held& held) {
            return held.pending.event.kind == FaultKind::error_line;
        });
        held_.erase(least);
    }
    held_.push_back({std::move(pending), done_});
}

/// Python flushes up to 8 KB of buffered steps as it exits, after its last traceback. So the surer the event
/// is of an end, the more must follow it.
bool ProgramOutput::went_on_after(const Held& held) const {
    const FaultEvent& event = held.pending.event;
    const std::uint64_t steps = done_.steps - held.before.steps;
    const std::uint64_t lines = done_.other_lines - held.before.other_lines;
    const bool much_follows = done_.step_bytes - held.before.step_bytes > 16'384 || lines > 300;
    if (event.kind == FaultKind::finished) {
        if (event.code == said_by_script) return steps > 0 || lines > 12;
        const bool ends_in_a_bar = steps > 0 && ends_in_a_step_ && is_unfinished_bar(steps_.back(0).text);
        return much_follows || ends_in_a_bar;
    }
    const auto outlasts_it = [&](const Held& later) {
        const FaultEvent& end = later.pending.event;
        // Transformers prints its summary without a flush, so that may follow an exception which came later.
        const bool may_be_buffered =
            has(end.quote.text, "train_runtime") || later.before.steps == held.before.steps;
        return end.kind == FaultKind::finished && end.quote.line > event.quote.line &&
               end.code >= (event.code == 1 && may_be_buffered ? said_by_launcher : said_by_trainer);
    };
    if (much_follows || std::ranges::any_of(held_, outlasts_it)) return true;
    if (event.code == 1) return false;
    // Without a traceback, it may be only a message that a warning has passed on.
    const bool is_bare = event.kind == FaultKind::exception && event.inconclusive;
    return steps > 4 || lines > (is_bare ? 6 : 60);
}

Rhythm ProgramOutput::rhythm_of(const Ring& ring, const std::string& file) {
    Rhythm found;
    std::vector<Seconds> gaps;
    Seconds later = 0;
    for (std::size_t age = 0; age < ring.count(); ++age) {
        const Ring::Line& line = ring.back(age);
        if (!line.is_own) continue;
        const std::optional<Seconds> time = line.time ? line.time : stamp_within(line.text);
        if (found.quote.text.empty()) {
            found.quote = {file, line.number, std::string(trimmed(line.text))};
            found.has_own_stamp = time.has_value();
        }
        if (!time || (found.time && lacks_year(*time) != lacks_year(*found.time))) continue;
        if (found.time && later - *time >= min_step_gap) gaps.push_back(later - *time);
        if (!found.time) found.time = time;
        later = *time;
    }
    std::ranges::sort(gaps);
    if (gaps.size() > 1) found.usual_gap = gaps[gaps.size() / 2];
    if (!gaps.empty()) found.longest_gap = gaps.back();
    return found;
}

bool ProgramOutput::follows_a_pause(std::string_view step, std::optional<Seconds> time) const {
    constexpr Seconds min_pause = 60;
    if (!time) time = stamp_within(step);
    if (!time || !has_steps()) return false;
    const Ring::Line& last = steps_.back(0);
    const std::optional<Seconds> before = last.time ? last.time : stamp_within(last.text);
    return before && *time - *before > min_pause && *time - *before > 5 * rhythm_of(steps_, "").usual_gap;
}

void ProgramOutput::mark_end(const ParseState& parsed) {
    const auto restart = parsed.restarts.find(parsed.file());
    if (lines_before_end_ && (restart == parsed.restarts.end() || restart->second < end_line_)) return;
    lines_before_end_ = rhythm_of(last_lines_, parsed.files.back());
    end_line_ = last_lines_.back(0).number;
}

void ProgramOutput::finish(ParseState& parsed, std::size_t first_event) {
    for (Held& held : held_) {
        held.pending.event.survived = held.pending.event.survived || went_on_after(held);
        held.pending.file = parsed.file();
        if (parsed.events.size() < max_held_of_all_files) parsed.events.push_back(held.pending);
    }
    std::stable_sort(parsed.events.begin() + static_cast<std::ptrdiff_t>(first_event), parsed.events.end(),
                     [](const PendingEvent& one, const PendingEvent& other) {
                         return one.event.quote.line < other.event.quote.line;
                     });

    excuse_errors_before_success(
        {parsed.events.begin() + static_cast<std::ptrdiff_t>(first_event), parsed.events.end()});

    const std::string& file = parsed.files.back();
    const auto keep_later = [](Rhythm& kept, Rhythm own) {
        if (kept.quote.text.empty() || own.time > kept.time) kept = std::move(own);
    };
    keep_later(parsed.steps, rhythm_of(steps_, file));
    keep_later(parsed.own_lines, lines_before_end_.value_or(rhythm_of(last_lines_, file)));
    // Of what a progress bar has drawn on one line, only the last is shown.
    std::vector<Quote> lines;
    for (std::size_t age = 0; age < last_lines_.count() && lines.size() < last_lines_per_file; ++age) {
        const auto& line = last_lines_.back(age);
        if (lines.empty() || lines.back().line != line.number)
            lines.push_back({file, line.number, std::string(trimmed(line.text))});
    }
    if (parsed.last_lines.size() + lines.size() <= max_last_lines)
        parsed.last_lines.insert(parsed.last_lines.end(), lines.rbegin(), lines.rend());
}

namespace {

void read_step(LogLine& line, const Groups&) {
    // A requeued job appends to its old output, and may print nothing else that shows its new start.
    if (line.state.cancelled && line.state.output.follows_a_pause(line.text, line.time)) {
        line.state.cancelled = false;
        line.parsed.mark_restart(line.number);
    }
    line.state.output.add_step(line.text, line.number, line.time);
}

void read_error_line(LogLine& line, const Groups&) {
    // A traceback's lines of source are indented.
    if (!line.text.starts_with("  ")) line.hold_event({.kind = FaultKind::error_line});
    line.state.output.add_other(line.text, line.number, false);
}

}  // namespace

constinit const LineRules finish_rules = {
    {R"(\[after training is done\]|\[exiting program (?:at iteration|after \d)|`Trainer\.fit` stopped: |Signaling Trainer to stop|['"]train_runtime['"]: |Training completed\. Do not forget)",
     note_finish<said_by_trainer>},
    // PyTorch and wandb print these as the interpreter exits, which an exception makes it do too.
    {R"(process group has NOT been destroyed before|destroy_process_group\(\) was not called before program exit|^wandb: Find logs at: )",
     note_finish<said_by_script>},
};

constinit const LineRules output_rules = {
    {R"((?i)(?:^|[^\w-])(?:(?:global|train|training)[_/ ])?(?:step|iter|iteration|epoch)\W{1,12}\d|loss\w*\W{1,4}\d|\d+/\d+ \[\d+:\d+|\d ?(?:it/s|s/it)\b|throughput\W.*\d|HTTP/\d\.\d" \d+ OK)",
     read_step},
    {R"((?i)^\W*(?:all )?(?:done|finished)\W*$|\b(?:training|job|run|experiments?|script|program|benchmarks?|evaluation|inference|all \w+)(?: \d+)?(?: is| has| was| has been| successfully)? (?:done|finished|completed?|ended)\b|\b(?:finished|completed|done|end of) training\W*(?:$|in |at |after )|\b(?:finished|completed) successfully|^\W*(?:total )?(?:training|run|elapsed) ?time\W{1,4}\d)",
     note_finish<said_by_script>},
    {R"((?i:\b(?:error|fatal|panic)\b)|\w(?:Error|Exception)\b|Permission denied|quota exceeded|No space left on device|Check failed: )",
     read_error_line},
};

}  // namespace nccl_diag::logs
