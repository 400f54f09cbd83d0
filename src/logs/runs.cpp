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
    for (const Witness& witness : book.witnesses) {
        if (witness.file != file) {
            holders.clear();
            reach = last_gap = 0;
            file = witness.file;
        }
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
        std::uint64_t begin = last_gap;
        if (const auto breaks = book.breaks.find(file); breaks != book.breaks.end()) {
            const auto after = std::ranges::lower_bound(breaks->second, witness.first_line);
            if (after != breaks->second.begin() && *std::prev(after) >= holder->last_line)
                begin = *std::prev(after) + 1;
        }
        last_begins_[file] = begin;
        ++earlier_;
        holder = &witness;
        std::erase_if(holders, [&](const auto& entry) { return entry.second->last_line < begin; });
    }
    for (const auto& [restarted, line] : book.restarts) {
        if (last_begins_.emplace(restarted, line).second) ++earlier_;
    }
}

bool Runs::is_earlier(int file, std::uint64_t line) const {
    const auto begin = last_begins_.find(file);
    return begin != last_begins_.end() && line < begin->second;
}

}  // namespace nccl_diag::logs
