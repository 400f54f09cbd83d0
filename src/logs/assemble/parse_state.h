#pragma once

#include <deque>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "evidence/step.h"
#include "logs/assemble/logged_calls.h"
#include "logs/formats/prefixes.h"

namespace nccl_diag::logs {

inline constexpr int max_logged_ranks = 1 << 17;
inline constexpr std::size_t max_kept_line_length = 400;

/// What a line shows of its origin. Lines come in any order, so Identities resolves these only at the end.
struct LineLabels {
    int stream = -1;
    int process = -1;  ///< An index into ParseState::processes.
    std::optional<int> rank;
    std::optional<int> local_rank;
    std::optional<int> task;
    int pid = 0;
    std::string host;

    auto operator<=>(const LineLabels&) const = default;
};

/// A process that is known by host and pid.
struct LoggedProcess {
    std::uint64_t last_line = 0;     ///< In `file`.
    std::uint64_t succeeded_at = 0;  ///< The last line on which it finished an init or connected.
    std::size_t oldest_in_tail = 0;  ///< Until the end, its tail is a ring.
    int file = 0;
    int stream = -1;
    std::uint64_t first_line = 0;
    std::optional<int> rank;
    std::optional<int> local_rank;
    int label_length = -1;       ///< Of what usually stands before the host on its lines; -1 until known.
    bool finished_init = false;  ///< And has not warned since.
    bool lost_peer = false;
    bool has_warned = false;
    std::uint64_t failed_at = 0;   ///< The last line on which NCCL returned an error after a warning.
    bool version_assumed = false;  ///< From a banner that named no process.
    std::string host;
    std::vector<Interface> interfaces;
    std::vector<LoggedCalls> calls;
    Process process;
    KeyLines key_lines;
};

/// One stream of output: the lines that share their labels, or those of one file that have none.
struct OutputStream {
    std::optional<int> task;
    std::optional<int> local_rank;
    int pid = 0;
    std::string host;
    bool labelled = false;  ///< With something that no other node's lines have.
    int last_rank = -1;
    std::vector<int> processes;
    std::set<int> ranks;  ///< The first few that PyTorch's prefix gave.

    std::set<int> awaiting_error;  ///< Ranks, or -1, whose last line was PyTorch's "Last error:".
    LineLabels subject;            ///< The worker that a launcher's report of several lines is about.
};

struct PendingEvent {
    FaultEvent event;
    LineLabels labels;
    int file = 0;
    bool from_kernel = false;
};

inline bool is_death(FaultKind kind) {
    return kind == FaultKind::exited || kind == FaultKind::killed || kind == FaultKind::out_of_memory;
}

/// How many operations a dump's rank has issued and completed in each group, by its own number for the group.
using RecordedCounts = std::map<std::uint64_t, std::pair<std::uint64_t, std::uint64_t>>;

struct PendingProgress {
    CollectiveProgress progress;
    LineLabels labels;
    int file = 0;
    std::shared_ptr<const RecordedCounts> counts;  ///< Only of a dump.
    std::optional<std::uint64_t> local_id;         ///< The key of this group in `counts`, if known.
};

struct PendingStacks {
    int pid = 0;
    std::optional<int> number;  ///< In the file's name, which may be a rank.
    int file = 0;
    std::uint64_t line = 0;
    std::vector<ThreadStack> threads;
};

/// The first and last of some time stamps.
struct Span {
    std::optional<Seconds> first;
    Seconds last = 0;

    void add(Seconds time) {
        last = first ? std::max(last, time) : time;
        first = std::min(first.value_or(time), time);
    }
};

/// All that the inputs have said so far. Its size depends on the number of ranks, and not on that of lines.
class ParseState {
  public:
    /// Finds or adds the process that `line` names; -1 past max_logged_ranks. Counts `uses` of this spelling.
    int process_index(std::string_view host, int pid, std::uint64_t line, std::uint64_t uses = 1);
    int stream_of(const Prefixes& prefixes);
    void join(int index, int stream);
    /// Keeps the first few different events of each kind and origin.
    void add_event(PendingEvent pending);
    void add_to_tail(LoggedProcess& logged, std::string_view line);
    /// Forgets finished communicators, so that another fits.
    void trim_communicators(LoggedProcess& logged) const;
    void saw_time(Seconds time);
    void saw_rank(int rank);
    void saw_world(std::int64_t size);
    /// A launcher reports an end, or a program begins: processes that start after this may be a new run.
    void mark_break(std::uint64_t line);
    /// A new run surely begins here.
    void mark_restart(std::uint64_t line);
    /// Gives each process the spelling of its host that most lines had, and puts its tail in order.
    void close();
    int file() const { return static_cast<int>(files.size()) - 1; }

    /// In a large job, the inits that follow a process's first are neither timed nor kept in its tail.
    bool is_large_job() const { return processes.size() > 1024; }

    std::vector<std::string> files;  ///< The last is being read.
    std::deque<LoggedProcess> processes;
    std::deque<OutputStream> streams;
    std::deque<PendingEvent> events;
    std::deque<PendingProgress> progress_reports;
    std::vector<PendingStacks> stacks;
    std::map<int, std::map<std::string, std::string>> topologies;  ///< By file.
    CallCounter calls;
    std::array<std::uint64_t, 1024> shapes_seen{};  ///< Of recent lines, which need not be searched again.

    std::map<int, std::string> node_of_task;
    std::set<int> ranks_seen;
    std::set<std::string> job_ids;
    std::map<std::string, Quote> banners;              ///< NCCL versions that name no process.
    std::map<std::string, std::string> settings;       ///< From a listing of the environment.
    std::map<int, std::vector<std::uint64_t>> breaks;  ///< Line numbers, by file.
    std::map<int, std::uint64_t> restarts;             ///< The last one's line, by file.
    std::vector<Quote> last_lines;
    Rhythm steps;
    Rhythm own_lines;
    std::string step;
    int world_size = 0;
    std::set<int> worker_pids;    ///< That a launcher reported on.
    bool spawns_workers = false;  ///< A launcher runs within the tasks, so that they are not the ranks.
    bool tasks_are_mpi = false;
    bool lines_missing = false;
    bool input_skipped = false;
    bool init_is_timed = false;
    Span dated;
    Span yearless;

    /// Indexes into `progress_reports`, by origin and rank in the group.
    std::map<std::pair<LineLabels, int>, std::vector<std::size_t>> progress_of;

  private:
    /// One way in which a process's host is written. A line that is spliced into another gains or loses
    /// letters at the start of its host.
    struct Spelling {
        std::string host;
        int process = 0;
        std::uint64_t uses = 0;
    };
    int find_stream(const Prefixes& prefixes);
    int add_process(std::string_view host, int pid, std::uint64_t line);
    int process_with_like_host(std::string_view host, int pid);
    std::size_t tail_length() const;

    std::unordered_map<std::size_t, Spelling> spellings_;  ///< By a hash of host and pid.
    std::unordered_map<int, int> latest_with_pid_;
    std::set<std::string, std::less<>> hosts_;
    std::unordered_map<std::size_t, int> stream_index_;
    std::vector<int> stream_of_task_;  ///< For lines with srun's label and no other; -1 until known.
    std::map<std::pair<FaultKind, LineLabels>, std::vector<std::size_t>>
        recorded_;  ///< The repeat keys so far.
    std::map<FaultKind, std::size_t> beyond_limit_;
    bool after_break_ = false;
};

/// Gives the groups for which a dump has no entry their counts.
void add_recorded_counts(std::deque<PendingProgress>& reports);

/// Makes the evidence, with a task for each process or rank of the last run. Moves the data out of `parsed`.
Evidence assemble(ParseState& parsed);

}  // namespace nccl_diag::logs
