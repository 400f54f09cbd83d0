#include "logs/runs.h"

#include <algorithm>

namespace nccl_diag::logs {
namespace {

/// Buffered output also puts one process's lines wholly after another's, so order alone shows no new run.
bool succeeds(const Casebook& book, const Witness& later, const Witness& former) {
    if (later.first_line <= former.last_line) return false;
    const auto& gpus = later.process.log.gpus;
    const Communicator* ours = widest_view(later.process);
    const Communicator* theirs = widest_view(former.process);
    const bool same_gpu = later.host == former.host && !gpus.empty() && gpus == former.process.log.gpus;
    const bool same_communicator =
        ours != nullptr && theirs != nullptr && ours->id != 0 && ours->id == theirs->id;
    if (same_gpu && !same_communicator && former.succeeded_at != 0) return true;
    const auto breaks = book.breaks.find(later.file);
    if (breaks == book.breaks.end()) return false;
    const auto next = std::ranges::lower_bound(breaks->second, former.last_line);
    return next != breaks->second.end() && *next < later.first_line;
}

/// Where the program begins, if a step that only prepared the nodes failed before it. A task that has ended
/// finishes no init; and that the file tells of another end shows that it is not stderr and then stdout.
std::map<int, std::uint64_t> begins_after_failed_step(const Casebook& book) {
    std::map<int, std::uint64_t> first_lines;
    std::set<int> succeeded;
    for (const Witness& witness : book.witnesses) {
        first_lines.emplace(witness.file, witness.first_line);
        if (witness.succeeded_at != 0) succeeded.insert(witness.file);
    }
    std::map<int, std::uint64_t> begins;
    for (const Note& note : book.notes) {
        const Sign sign = note.clue.sign;
        const bool end = sign == Sign::exited || sign == Sign::killed || sign == Sign::out_of_memory;
        if (!end || !note.voice.task || !succeeded.contains(note.file)) continue;
        const std::uint64_t first = first_lines[note.file];
        const auto breaks = book.breaks.find(note.file);
        if (note.clue.quote.line < first && breaks != book.breaks.end() && breaks->second.back() > first)
            begins[note.file] = first;
    }
    return begins;
}

/// Tells when every rank of a run has closed its communicators, so that the next process begins another.
class Closings {
  public:
    void add(const Process& process) {
        const Communicator* widest = widest_view(process);
        if (widest == nullptr) return;
        size_ = std::max(size_, widest->size);
        for (const Communicator& view : process.communicators) {
            open_ = open_ || view.state != CommunicatorState::destroyed;
            if (!open_ && view.size == size_) ranks_.insert(view.rank);
        }
    }
    bool all_closed() const { return !open_ && size_ > 1 && std::ssize(ranks_) >= size_; }

  private:
    std::set<int> ranks_;
    int size_ = 0;
    bool open_ = false;
};

/// After the last break from line `from` to before `to`; `otherwise` if there is none.
std::uint64_t after_break(const Casebook& book, int file, std::uint64_t from, std::uint64_t to,
                          std::uint64_t otherwise) {
    const auto breaks = book.breaks.find(file);
    if (breaks == book.breaks.end()) return otherwise;
    const auto after = std::ranges::lower_bound(breaks->second, to);
    return after != breaks->second.begin() && *std::prev(after) >= from ? *std::prev(after) + 1 : otherwise;
}

}  // namespace

const Communicator* widest_view(const Process& process) {
    const auto widest = std::ranges::max_element(process.communicators, {}, &Communicator::size);
    return widest == process.communicators.end() ? nullptr : &*widest;
}

Runs::Runs(const Casebook& book) {
    // Of the run so far: its processes by rank, and the last line of those that began before each.
    std::map<int, const Witness*> holders;
    std::uint64_t reach = 0;
    std::uint64_t last_gap = 0;
    int file = -1;
    Closings closings;
    for (const Witness& witness : book.witnesses) {
        if (witness.file != file) {
            holders.clear();
            reach = last_gap = 0;
            file = witness.file;
            closings = {};
        }
        if (witness.first_line > reach && closings.all_closed()) {
            last_begins_[file] = after_break(book, file, reach, witness.first_line, reach + 1);
            ++earlier_;
            holders.clear();
            closings = {};
        }
        closings.add(witness.process);
        if (reach != 0 && witness.first_line > reach) last_gap = witness.first_line;
        reach = std::max(reach, witness.last_line);
        const Communicator* view = widest_view(witness.process);
        if (view == nullptr && !witness.rank) continue;
        const Witness*& holder = holders[witness.rank ? *witness.rank : view->rank];
        if (holder == nullptr || last_gap <= holder->last_line || !succeeds(book, witness, *holder)) {
            holder = &witness;
            continue;
        }
        // The run began at the last break before this, or else where no earlier process spoke any more.
        const std::uint64_t begin = after_break(book, file, holder->last_line, witness.first_line, last_gap);
        last_begins_[file] = begin;
        ++earlier_;
        holder = &witness;
        std::erase_if(holders, [&](const auto& entry) { return entry.second->last_line < begin; });
    }
    for (const auto& begins : {book.restarts, begins_after_failed_step(book)}) {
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
