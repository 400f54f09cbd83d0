// What only flight-recorder dumps show.

#include <algorithm>
#include <set>

#include "diagnose/logged/observations.h"
#include "diagnose/waits/digests.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

/// No rank can finish one of these before all have begun it.
bool needs_every_rank(const Operation* operation) {
    return operation != nullptr &&
           is_one_of(operation->function, {"AllReduce", "AllGather", "ReduceScatter"});
}

}  // namespace

std::optional<Absence> missing_completions(const LogIndex& log, const std::vector<GroupProgress>& groups) {
    std::optional<Absence> absence;
    std::set<std::optional<int>> found;
    for (const GroupProgress& group : groups) {
        const CollectiveProgress& ahead = *std::ranges::max(group, {}, &CollectiveProgress::completed);
        for (const CollectiveProgress* progress : group) {
            std::uint64_t later = progress->waits_in + 1;
            const std::uint64_t last =
                progress->waits_in == 0 ? 0 : std::min(ahead.completed, progress->issued);
            while (later <= last && operation_at(progress->calls, later) != nullptr &&
                   !needs_every_rank(operation_at(progress->calls, later)))
                ++later;
            const RankId id = member_of(log, *progress);
            if (!progress->from_dump || later > last ||
                !needs_every_rank(operation_at(progress->calls, later)) || !found.insert(id.rank).second)
                continue;
            Details& details = add_site(absence, site_of(ahead));
            absence->doing = Doing::misses_completions;
            absence->is_out_of_action = true;
            if (details.size() < max_details_of_sites) {
                cite(details, progress->quote, id);
                details.push_back({Detail::peer_finished,
                                   {.who = {id},
                                    .others = {member_of(log, ahead)},
                                    .count = static_cast<std::int64_t>(later)}});
            }
            absence->awaited.push_back(id);
        }
    }
    return absence;
}

std::optional<Absence> without_dumps(const LogIndex& log, const std::vector<GroupProgress>& groups) {
    std::set<int> dumped;
    for (const CollectiveProgress& progress : log.progress_reports) {
        if (progress.from_dump) dumped.insert(progress.origin.rank.value_or(-1));
    }
    if (dumped.contains(-1) || log.lines_missing || 4 * std::ssize(dumped) < 3 * log.world_size)
        return std::nullopt;
    std::optional<Absence> absence;
    for (const GroupProgress& group : groups) {
        const CollectiveProgress& first = *group.front();
        const auto waits_alike = [&](const CollectiveProgress* one) {
            return one->waits_in == first.waits_in;
        };
        if (!first.from_dump || first.waits_in == 0 || !std::ranges::all_of(group, waits_alike)) continue;
        for (int member = 0; member < first.size; ++member) {
            const RankId id =
                member_of(log, {.whole_job = first.whole_job, .rank = member, .members = first.members});
            // One that says in a log that it waits has only failed to write its dump.
            if (!id.rank || !dumped.insert(*id.rank).second || log.events.complaint_of(id) != nullptr)
                continue;
            if (!absence) {
                absence = {.site = site_of(first), .support = {Certainty::possible}};
                cite(absence->support.details, first.quote, first.origin);
            }
            absence->awaited.push_back(id);
        }
    }
    if (absence) absence->support.details.push_back({Detail::left_no_dump, {.who = absence->awaited}});
    return absence;
}

}  // namespace nccl_diag
