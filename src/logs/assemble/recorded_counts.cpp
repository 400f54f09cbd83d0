// A dump's counts are keyed by the rank's own number for each group, which only an entry of that group ties
// to its name. Ranks that have used the same numbers have made their groups alike, so they share those ties.

#include <fmt/core.h>

#include "logs/assemble/parse_state.h"
#include "util/format.h"
#include "util/transform.h"

namespace nccl_diag::logs {

void add_recorded_counts(std::deque<PendingProgress>& reports) {
    const auto key_of = [](const PendingProgress& report) {
        return std::pair(report.progress.group,
                         transformed(*report.counts, [](const auto& entry) { return entry.first; }));
    };
    std::map<std::pair<std::string, std::vector<std::uint64_t>>, std::uint64_t> local_ids;
    std::set<int> files_with_entries;
    for (const PendingProgress& report : reports) {
        if (!report.counts || !report.progress.calls.history) continue;
        files_with_entries.insert(report.file);
        if (report.local_id) local_ids.emplace(key_of(report), *report.local_id);
    }
    for (PendingProgress& report : reports) {
        CollectiveProgress& progress = report.progress;
        if (!report.counts || progress.calls.history) continue;
        if (const auto known = local_ids.find(key_of(report)); known != local_ids.end())
            report.local_id = known->second;
        const auto own = report.local_id ? report.counts->find(*report.local_id) : report.counts->end();
        // With the recorder off there are no entries at all, and only the counts show what is pending.
        const bool may_be_pending = !files_with_entries.contains(report.file);
        if (own == report.counts->end()) {
            progress.idle = !may_be_pending || std::ranges::all_of(*report.counts, [](const auto& entry) {
                return entry.second.first <= entry.second.second;
            });
            progress.quote.text = fmt::format("{} has nothing pending", group_text(progress));
            continue;
        }
        const auto [issued, completed] = own->second;
        progress.issued = issued;
        progress.waits_in = may_be_pending && issued > completed ? completed + 1 : 0;
        progress.idle = progress.waits_in == 0;
        progress.quote.text = fmt::format("{} issued, {} complete in {}", count_text(issued, "collective"),
                                          completed, group_text(progress));
    }
    std::erase_if(reports, [](const PendingProgress& report) {
        const CollectiveProgress& progress = report.progress;
        return report.counts && !progress.calls.history && !progress.idle && progress.waits_in == 0;
    });
}

}  // namespace nccl_diag::logs
