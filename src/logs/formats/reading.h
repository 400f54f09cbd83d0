#pragma once

#include <array>
#include <initializer_list>
#include <string_view>

#include "evidence/subject.h"
#include "logs/assemble/parse_state.h"
#include "logs/formats/program_output.h"
#include "logs/formats/tracebacks.h"
#include "logs/input/values.h"
#include "util/strings.h"

namespace nccl_diag::logs {

/// Collects one report of NCCL's RAS, text or JSON, and turns it into events.
struct RasReport {
    /// A rank, or those of a count that RAS does not list.
    struct Entry {
        LineLabels labels;
        std::uint64_t launched = 0;
        std::size_t ranks = 1;
        Quote quote;
    };
    enum class Section { other, missing, counts, errors, states };

    /// Call at the report's end. Leaves this ready for another.
    void finish(ParseState& parsed);

    bool open = false;
    bool timed_out = false;  ///< Some process did not answer in time.
    int gpus = 0;
    std::set<int> groups_of_whole_job;
    std::vector<Entry> missing;
    std::set<int> dead_pids;
    /// By communicator, then by function.
    std::map<std::string, std::map<std::string, std::vector<Entry>>> counts;

    Section section = Section::other;
    std::string communicator;
    bool whole_job = false;
    std::string function;
    std::int64_t left_to_list = 0;  ///< Of the missing ranks.
    std::string condition;          ///< Of the ranks listed next: an error or a state.
};

void read_ras_json(ParseState& parsed, Value report);

/// What the rules remember from line to line within one file.
struct FileState {
    RasReport ras;
    bool in_stacks = false;
    Tracebacks tracebacks;
    ProgramOutput output;
    bool cancelled = false;       ///< By Slurm, with no sign yet of another run.
    bool launcher_ended = false;  ///< It has reported its workers' end, with no sign yet of another run.
    bool program_ended = false;   ///< By an uncaught exception, with no sign yet of another run.
    std::string cancelled_job;    ///< The last that Slurm has cancelled, and the line that says so.
    std::uint64_t cancelled_at = 0;
    std::set<int> spawned;             ///< The workers that DeepSpeed has started, and not yet seen succeed.
    std::uint64_t test_passed_at = 0;  ///< Its line, with no sign yet of another program.
    std::set<std::pair<int, int>> forced;   ///< The channel and pid of each worker that torchrun had to kill.
    int last_process = -1;                  ///< Whose line of NCCL's came last.
    std::optional<PendingEvent> mpi_abort;  ///< Open MPI has named the rank, but not yet its error code.
    std::optional<std::size_t> test_event;  ///< Of the table that nccl-tests is printing.
};

/// A line as the rules see it.
struct LogLine {
    /// As an aggregate it would first be zeroed whole, which took a quarter of the time for a program's own
    /// line.
    LogLine(ParseState& into, FileState& of_file, std::string_view words, std::uint64_t at,
            const std::optional<Seconds>& stamp)
        : parsed(into), state(of_file), text(words), number(at), time(stamp) {}

    ParseState& parsed;
    FileState& state;
    std::string_view text;  ///< Without its prefixes.
    std::uint64_t number = 0;
    LineLabels labels;
    std::optional<Seconds> time;
    /// A message may have been written into a progress bar, or after other text.
    std::size_t quote_from = 0;
    const Traceback* traceback = nullptr;  ///< The one that this line ends.

    Tracebacks::Writer writer() const { return {labels.stream, labels.rank.value_or(-1)}; }
    OutputStream& stream() const { return parsed.streams[labels.stream]; }
    Quote quote(std::string_view words = {}) const {
        return {.line = number,
                .text = std::string(trimmed(words.empty() ? text.substr(quote_from) : words))};
    }
    /// Quotes the whole line, unless the event has a quote.
    void add_event(FaultEvent event) const { add_event(std::move(event), labels); }
    void add_event(FaultEvent event, LineLabels about, bool from_kernel = false) const {
        parsed.add_event(
            {.event = completed(std::move(event)), .labels = std::move(about), .from_kernel = from_kernel});
    }
    /// The same for an event that the job may survive.
    void hold_event(FaultEvent event) const { state.output.hold({completed(std::move(event)), labels}); }
    /// With the line's quote and time, and what its traceback shows.
    FaultEvent completed(FaultEvent event) const;
};

/// What a pattern's parentheses matched, from 1. Group 0 is the whole match.
struct Groups {
    static constexpr std::size_t max_count = 8;
    std::array<std::string_view, max_count> texts;

    std::string_view operator[](std::size_t index) const { return texts.at(index); }
    template <typename Number = int>
    std::optional<Number> number(std::size_t index) const {
        return leading_int<Number>(texts.at(index));
    }
};

struct LineRule {
    const char* pattern;  ///< In RE2's syntax.
    void (*read)(LogLine& line, const Groups& groups);
};
using LineRules = std::initializer_list<LineRule>;

/// A rule's action that only adds an event of the line's writer.
template <FaultKind kind>
void note_event(LogLine& line, const Groups&) {
    line.add_event({.kind = kind});
}

/// The same for a cancellation of the job. `reason` says how it was ended, if that came from outside.
inline void add_cancel(const LogLine& line, int code, std::optional<Reason> reason = {}) {
    line.add_event({.kind = FaultKind::cancelled, .reason = reason, .code = code}, {});
}

template <Reason reason, int code = cancelled_from_outside>
void note_cancel(LogLine& line, const Groups&) {
    add_cancel(line, code, reason);
}

/// The same for a line that says that the job has finished.
template <int said_by>
void note_finish(LogLine& line, const Groups&) {
    line.hold_event({.kind = FaultKind::finished, .code = said_by});
}

/// Nothing for a signal that does not ask a job to end.
std::optional<Reason> ending_by_signal(int signal);

/// A host's name as a launcher gives it, without its domain.
std::string host_named(std::string_view text);

/// Adds the end of a process as its launcher reports it. `code` is Python's: a status, or minus a signal.
void note_end(const LogLine& line, int code, LineLabels labels);

/// A rule's action for a failed call to NCCL, whose error may be a peer's.
inline void note_nccl_failure(LogLine& line, const Groups&) {
    const bool remote = has(line.text, "remote process exited");
    line.add_event({.kind = remote ? FaultKind::peer_closed : FaultKind::nccl_failed});
}

/// Gives the line to the first of the rules below whose pattern occurs in it. False if there is none.
/// The lines before it may show that it is not the program's own output, whose rules then do not apply.
bool apply_first_rule(LogLine& line, std::uint64_t shape, bool may_be_output);

extern const LineRules slurm_rules;
extern const LineRules launcher_rules;
extern const LineRules mpi_rules;
extern const LineRules torch_watchdog_rules;
extern const LineRules torch_nccl2_rules;
extern const LineRules torch_store_rules;
extern const LineRules nccl_test_rules;
extern const LineRules ras_rules;
extern const LineRules stack_rules;
extern const LineRules kernel_rules;
extern const LineRules traceback_rules;
extern const LineRules finish_rules;
/// NCCL's and CUDA's words without their prefix, and Python's exceptions. These must follow those above.
extern const LineRules error_rules;
/// The program's own lines. These come last, get no groups, and must not depend on the digits in a line.
extern const LineRules output_rules;

/// Adds the exception of class `name` that the line states.
void add_exception(const LogLine& line, std::string_view name);

/// Call it for a line that nccl-tests never prints. If a test has just passed, the script was checking its
/// nodes, and the program's own run begins after that test.
void note_program(const LogLine& line);

/// A process group as a line of PyTorch's names it, and the rank in it of the line's writer.
struct GroupTag {
    std::string group;
    bool whole_job = false;
    int rank = -1;
};

/// The writer's progress in that group, or if the line names none, the one that waits in collective
/// `number`. Null if there are too many.
CollectiveProgress* progress_in(const LogLine& line, const GroupTag& tag, std::uint64_t number);

/// Adds the event that a warning or a retry of NCCL's stands for.
void add_nccl_message(const LogLine& line, std::string_view message, bool warning = true,
                      std::string_view source = {});

/// Adds an error of CUDA's. Those that a program can cause get the kind `otherwise`.
void add_cuda_error(const LogLine& line, std::string_view words, FaultKind otherwise);

/// "1, 2" or "0-3,7". Cut off at max_logged_ranks.
std::vector<int> numbers_in(std::string_view list);

/// What a shell or a wrapper exits with when its child was signalled to end: SIGHUP, INT, USR1, USR2 or TERM.
inline bool is_passed_on_request(int status) {
    return status == 129 || status == 130 || status == 138 || status == 140 || status == 143;
}

/// Reads a dump of PyTorch's flight recorder, whose rank is the number that ends the file's name. Throws
/// UnreadableInput if it is none.
void read_flight_record(ParseState& parsed, Value dump);

/// Reads what NCCL_TOPO_DUMP_FILE writes.
void read_topology(ParseState& parsed, std::string_view xml);

/// The same for the watchdog's "_ALLGATHER_BASE" and the flight recorder's "nccl:all_gather_into_tensor".
/// `elements` counts its input.
Operation torch_operation(std::string_view name, std::uint64_t elements);

/// A send, a receive or a collective.
SiteKind torch_site(std::string_view name);

std::string process_group_text(std::string_view name);

}  // namespace nccl_diag::logs
