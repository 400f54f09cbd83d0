#include "logs/assemble/identities.h"

#include <algorithm>

namespace nccl_diag::logs {
namespace {

/// The line after the last break in [from, to); `otherwise` if there is none.
std::uint64_t after_break(const ParseState& parsed, int file, std::uint64_t from, std::uint64_t to,
                          std::uint64_t otherwise) {
    const auto breaks = parsed.breaks.find(file);
    if (breaks == parsed.breaks.end()) return otherwise;
    const auto after = std::ranges::lower_bound(breaks->second, to);
    return after != breaks->second.begin() && *std::prev(after) >= from ? *std::prev(after) + 1 : otherwise;
}

/// The line after the launcher's report in which `line` stands. Such a report has a break for each worker.
std::uint64_t after_report(const ParseState& parsed, int file, std::uint64_t line) {
    constexpr std::uint64_t max_lines_per_worker = 10;
    for (std::uint64_t next = 0;
         (next = after_break(parsed, file, line + 1, line + 1 + max_lines_per_worker, 0)) != 0;) {
        line = next - 1;
    }
    return line + 1;
}

/// Whether `later` took over the rank of `former` in a new run: it has the same GPU, or a break lies between.
/// Buffered output also puts one process's lines wholly after another's, so order alone shows no new run.
bool is_successor(const ParseState& parsed, const LoggedProcess& later, const LoggedProcess& former) {
    if (later.first_line <= former.last_line) return false;
    const auto& gpus = later.process.log.gpus;
    const Communicator* ours = widest_comm(later.process);
    const Communicator* theirs = widest_comm(former.process);
    const bool same_gpu = later.host == former.host && !gpus.empty() && gpus == former.process.log.gpus;
    const bool same_communicator =
        ours != nullptr && theirs != nullptr && ours->id != 0 && ours->id == theirs->id;
    if (same_gpu && !same_communicator && former.succeeded_at != 0) return true;
    return after_break(parsed, later.file, former.last_line, later.first_line, 0) != 0;
}

/// By file, the line at which the program begins, if a step that only prepared the nodes failed before it.
/// A task that died before any process's first line is of an earlier step if an init then finished. A later
/// break must also exist, or the file may only be one step's stderr followed by its stdout.
std::map<int, std::uint64_t> begins_after_failed_step(const ParseState& parsed) {
    std::map<int, std::uint64_t> first_lines;
    std::set<int> succeeded;
    for (const LoggedProcess& logged : parsed.processes) {
        first_lines.emplace(logged.file, logged.first_line);
        if (logged.succeeded_at != 0) succeeded.insert(logged.file);
    }
    std::map<int, std::uint64_t> begins;
    for (const PendingEvent& pending : parsed.events) {
        if (!is_death(pending.event.kind) || !pending.labels.task || !succeeded.contains(pending.file))
            continue;
        const std::uint64_t first = first_lines[pending.file];
        const auto breaks = parsed.breaks.find(pending.file);
        if (pending.event.quote.line < first && breaks != parsed.breaks.end() &&
            breaks->second.back() > first)
            begins[pending.file] = first;
    }
    return begins;
}

/// Finds when every rank of a run has destroyed its communicators, so that the next process begins another.
class DestroyedCommunicators {
  public:
    void add(const Process& process) {
        const Communicator* widest = widest_comm(process);
        if (widest == nullptr) return;
        size_ = std::max(size_, widest->size);
        for (const Communicator& comm : process.communicators) {
            open_ = open_ || comm.state != CommunicatorState::destroyed;
            if (!open_ && comm.size == size_) ranks_.insert(comm.rank);
        }
    }
    bool all_destroyed() const { return !open_ && size_ > 1 && std::ssize(ranks_) >= size_; }

  private:
    std::set<int> ranks_;
    int size_ = 0;
    bool open_ = false;
};

}  // namespace

const Communicator* widest_comm(const Process& process) {
    const auto widest = std::ranges::max_element(process.communicators, {}, &Communicator::size);
    return widest == process.communicators.end() ? nullptr : &*widest;
}

Runs::Runs(const ParseState& parsed) {
    // Goes through the processes in the order of their first lines. `holders` has the present run's by rank,
    // `reach` is the last line of any so far, and `last_gap` the latest first line that came after it.
    std::map<int, const LoggedProcess*> holders;
    std::uint64_t reach = 0;
    std::uint64_t last_gap = 0;
    int file = -1;
    DestroyedCommunicators destroyed;
    for (const LoggedProcess& logged : parsed.processes) {
        if (logged.file != file) {
            holders.clear();
            reach = last_gap = 0;
            file = logged.file;
            destroyed = {};
        }
        if (logged.first_line > reach && destroyed.all_destroyed()) {
            last_begins_[file] = after_break(parsed, file, reach, logged.first_line, reach + 1);
            ++earlier_;
            holders.clear();
            destroyed = {};
        }
        destroyed.add(logged.process);
        if (reach != 0 && logged.first_line > reach) last_gap = logged.first_line;
        reach = std::max(reach, logged.last_line);
        const Communicator* comm = widest_comm(logged.process);
        if (comm == nullptr && !logged.rank) continue;
        const LoggedProcess*& holder = holders[logged.rank ? *logged.rank : comm->rank];
        if (holder == nullptr || last_gap <= holder->last_line || !is_successor(parsed, logged, *holder)) {
            holder = &logged;
            continue;
        }
        // The run began at the last break before this, or else where all earlier processes had fallen silent.
        // But a process without NCCL's lines is known only from the launcher's report at the end of its run.
        const std::uint64_t begin =
            comm == nullptr ? std::min(after_report(parsed, file, holder->last_line), logged.first_line)
                            : after_break(parsed, file, holder->last_line, logged.first_line, last_gap);
        last_begins_[file] = begin;
        ++earlier_;
        holder = &logged;
        std::erase_if(holders, [&](const auto& entry) { return entry.second->last_line < begin; });
    }
    for (const auto& begins : {parsed.restarts, begins_after_failed_step(parsed)}) {
        for (const auto& [restarted, line] : begins) {
            const auto [known, fresh] = last_begins_.emplace(restarted, line);
            known->second = std::max(known->second, line);
            if (fresh) ++earlier_;
        }
    }
}

bool Runs::is_earlier(int file, std::uint64_t line) const {
    const auto begin = last_begins_.find(file);
    return begin != last_begins_.end() && line < begin->second;
}

}  // namespace nccl_diag::logs
