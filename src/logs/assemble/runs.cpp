#include "logs/assemble/runs.h"

#include <algorithm>

namespace nccl_diag::logs {
namespace {

/// Buffered output also puts one process's lines wholly after another's, so order alone shows no new run.
bool succeeds(const ParseState& parsed, const LoggedProcess& later, const LoggedProcess& former) {
    if (later.first_line <= former.last_line) return false;
    const auto& gpus = later.process.log.gpus;
    const Communicator* ours = widest_comm(later.process);
    const Communicator* theirs = widest_comm(former.process);
    const bool same_gpu = later.host == former.host && !gpus.empty() && gpus == former.process.log.gpus;
    const bool same_communicator =
        ours != nullptr && theirs != nullptr && ours->id != 0 && ours->id == theirs->id;
    if (same_gpu && !same_communicator && former.succeeded_at != 0) return true;
    const auto breaks = parsed.breaks.find(later.file);
    if (breaks == parsed.breaks.end()) return false;
    const auto next = std::ranges::lower_bound(breaks->second, former.last_line);
    return next != breaks->second.end() && *next < later.first_line;
}

/// Where the program begins, if a step that only prepared the nodes failed before it. A task that has ended
/// finishes no init; and that the file tells of another end shows that it is not stderr and then stdout.
std::map<int, std::uint64_t> begins_after_failed_step(const ParseState& parsed) {
    std::map<int, std::uint64_t> first_lines;
    std::set<int> succeeded;
    for (const LoggedProcess& logged : parsed.processes) {
        first_lines.emplace(logged.file, logged.first_line);
        if (logged.succeeded_at != 0) succeeded.insert(logged.file);
    }
    std::map<int, std::uint64_t> begins;
    for (const PendingEvent& pending : parsed.events) {
        const FaultKind kind = pending.event.kind;
        const bool end =
            kind == FaultKind::exited || kind == FaultKind::killed || kind == FaultKind::out_of_memory;
        if (!end || !pending.labels.task || !succeeded.contains(pending.file)) continue;
        const std::uint64_t first = first_lines[pending.file];
        const auto breaks = parsed.breaks.find(pending.file);
        if (pending.event.quote.line < first && breaks != parsed.breaks.end() &&
            breaks->second.back() > first)
            begins[pending.file] = first;
    }
    return begins;
}

/// Tells when every rank of a run has closed its communicators, so that the next process begins another.
class Closings {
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
    bool all_closed() const { return !open_ && size_ > 1 && std::ssize(ranks_) >= size_; }

  private:
    std::set<int> ranks_;
    int size_ = 0;
    bool open_ = false;
};

/// After the last break from line `from` to before `to`; `otherwise` if there is none.
std::uint64_t after_break(const ParseState& parsed, int file, std::uint64_t from, std::uint64_t to,
                          std::uint64_t otherwise) {
    const auto breaks = parsed.breaks.find(file);
    if (breaks == parsed.breaks.end()) return otherwise;
    const auto after = std::ranges::lower_bound(breaks->second, to);
    return after != breaks->second.begin() && *std::prev(after) >= from ? *std::prev(after) + 1 : otherwise;
}

}  // namespace

const Communicator* widest_comm(const Process& process) {
    const auto widest = std::ranges::max_element(process.communicators, {}, &Communicator::size);
    return widest == process.communicators.end() ? nullptr : &*widest;
}

Runs::Runs(const ParseState& parsed) {
    // Of the run so far: its processes by rank, and the last line of those that began before each.
    std::map<int, const LoggedProcess*> holders;
    std::uint64_t reach = 0;
    std::uint64_t last_gap = 0;
    int file = -1;
    Closings closings;
    for (const LoggedProcess& logged : parsed.processes) {
        if (logged.file != file) {
            holders.clear();
            reach = last_gap = 0;
            file = logged.file;
            closings = {};
        }
        if (logged.first_line > reach && closings.all_closed()) {
            last_begins_[file] = after_break(parsed, file, reach, logged.first_line, reach + 1);
            ++earlier_;
            holders.clear();
            closings = {};
        }
        closings.add(logged.process);
        if (reach != 0 && logged.first_line > reach) last_gap = logged.first_line;
        reach = std::max(reach, logged.last_line);
        const Communicator* comm = widest_comm(logged.process);
        if (comm == nullptr && !logged.rank) continue;
        const LoggedProcess*& holder = holders[logged.rank ? *logged.rank : comm->rank];
        if (holder == nullptr || last_gap <= holder->last_line || !succeeds(parsed, logged, *holder)) {
            holder = &logged;
            continue;
        }
        // The run began at the last break before this, or else where no earlier process spoke any more.
        const std::uint64_t begin = after_break(parsed, file, holder->last_line, logged.first_line, last_gap);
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
