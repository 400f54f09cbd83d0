#include "logs/formats/reading.h"

namespace nccl_diag::logs {
namespace {

constexpr std::size_t reports_per_rank = 8;

/// What "[PG ID 2 PG GUID 5(tensor) Rank 3]", "[PG 5 (tensor) Rank 3]", "[PG 2 Rank 3]" or "[Rank 3]" says.
GroupTag tag_of(const LogLine& line) {
    std::string_view tag = until(after(line.text, "[PG "), "]");
    if (tag.empty()) return {.rank = leading_int(after(line.text, "[Rank ")).value_or(-1)};
    const int rank = leading_int(after(tag, "Rank ")).value_or(-1);
    const bool named = has_any(tag, {"GUID ", "("});
    if (has(tag, "GUID ")) tag = after(tag, "GUID ");
    // A bare number only counts this process's groups, so other ranks may mean another group by it.
    if (!named && line.labels.rank != rank) return {.rank = rank};
    const std::string_view name = until(tag, " (");
    return {process_group_text(name), name == "0" || has(tag, "(default_pg)"), rank};
}

Quote brief_quote(const LogLine& line, std::string_view words) {
    return line.quote(words.substr(0, 300));
}

/// `work` is "SeqNum=3, OpType=BROADCAST, NumelIn=10, NumelOut=10, Timeout(ms)=600000".
CollectiveProgress* read_work(const LogLine& line, std::string_view work) {
    const auto field = [&](std::string_view label) { return leading_int<std::uint64_t>(after(work, label)); };
    const std::uint64_t number = field("SeqNum=").value_or(0);
    const std::string_view type = until(after(work, "OpType="), ",");
    CollectiveProgress* progress = progress_in(line, tag_of(line), number);
    if (progress == nullptr || (progress->calls.history && progress->waits_in <= number)) return progress;
    progress->waits_in = number;
    progress->issued = std::max(progress->issued, number);
    progress->pending = torch_site(type);
    if (number != 0 && progress->pending == SiteKind::collective)
        progress->calls = track_of(number, torch_operation(type, field("NumelIn=").value_or(0)));
    return progress;
}

/// Every rank prints this, and RE2 is many times slower where it must capture.
void read_timeout(LogLine& line, const Groups& groups) {
    const Quote quote = brief_quote(line, groups[0]);
    if (CollectiveProgress* progress = read_work(line, until(after(groups[0], "WorkNCCL("), "("));
        progress != nullptr && !progress->timed_out) {
        progress->timed_out = true;
        progress->quote = quote;
    }
    line.add_event({.kind = FaultKind::timed_out,
                    .quote = quote,
                    .code = leading_int(after(groups[0], "ran for ")).value_or(0) / 1000});
}

void read_async_error(LogLine& line, const Groups& groups) {
    read_work(line, groups[1]);
    note_nccl_failure(line, groups);
}

void read_status(LogLine& line, const Groups& groups) {
    // Both are -1 until there is one, which some releases print unsigned.
    const auto count = [&](std::size_t group) {
        return static_cast<std::uint64_t>(
            std::max<std::int64_t>(groups.number<std::int64_t>(group).value_or(0), 0));
    };
    const std::uint64_t enqueued = count(1);
    const std::uint64_t completed = count(2);
    std::uint64_t failed = 0;
    for (const auto* label : {"at work: ", "NCCL work: ", "sequence id: "}) {
        const std::string_view lead = line.text.substr(0, groups[0].data() - line.text.data());
        failed = leading_int<std::uint64_t>(after(lead, label)).value_or(failed);
    }
    const std::uint64_t pending = failed != 0 ? failed : enqueued > completed ? completed + 1 : 0;
    CollectiveProgress* progress = progress_in(line, tag_of(line), pending);
    if (progress == nullptr) return;
    if (!progress->timed_out && progress->issued == 0) progress->quote = brief_quote(line, groups[0]);
    progress->issued = std::max(progress->issued, enqueued);
    if (progress->waits_in == 0) progress->waits_in = pending;
    progress->idle = progress->waits_in == 0 && enqueued == completed;
    progress->timed_out = progress->timed_out || has(line.text, "Timeout at NCCL work");
    // The signal shows a timeout, but of some other rank.
    if (has_any(line.text, {"collective timeout", "timeout signal", "global timeout"}))
        line.add_event({.kind = FaultKind::timed_out}, {});
    if (progress->timed_out) line.add_event({.kind = FaultKind::timed_out, .quote = progress->quote});
}

/// TORCH_DISTRIBUTED_DEBUG=DETAIL, and DistributedDataParallel's check of the model.
void read_disagreement(LogLine& line, const Groups& groups) {
    FaultEvent event{.kind = FaultKind::operations_differ, .quote = brief_quote(line, groups[0])};
    for (const std::size_t group : {1, 2}) {
        if (const auto rank = groups.number(group)) event.ranks.push_back(*rank);
    }
    std::ranges::sort(event.ranks);
    // DDP's checks go through NCCL, and compare whatever an aborted collective left behind.
    event.inconclusive = has_any(groups[0], {"DDP expects", "params["});
    line.add_event(std::move(event));
}

}  // namespace

CollectiveProgress* progress_in(const LogLine& line, const GroupTag& tag, std::uint64_t number) {
    ParseState& parsed = line.parsed;
    if (tag.rank < 0 || tag.rank >= max_logged_ranks || parsed.progress_reports.size() >= max_logged_ranks)
        return nullptr;
    auto& own = parsed.progress_of[{line.labels, tag.rank}];
    const auto found = std::ranges::find_if(own, [&](std::size_t index) {
        const CollectiveProgress& progress = parsed.progress_reports[index].progress;
        if (!progress.group.empty() && !tag.group.empty()) return progress.group == tag.group;
        return progress.waits_in == number && number != 0;
    });
    if (found == own.end() && own.size() >= reports_per_rank) return nullptr;
    const std::size_t index = found != own.end() ? *found : parsed.progress_reports.size();
    if (found == own.end()) {
        own.push_back(index);
        parsed.progress_reports.push_back(
            {{.rank = tag.rank, .quote = brief_quote(line, line.text)}, line.labels, parsed.file()});
    }
    CollectiveProgress& progress = parsed.progress_reports[index].progress;
    if (!tag.group.empty()) {
        progress.group = tag.group;
        progress.whole_job = tag.whole_job;
    }
    return &progress;
}

constinit const LineRules torch_watchdog_rules = {
    {R"((?:\[Rank \d+\] )?(?:Watchdog c|C)aught collective operation timeout: WorkNCCL\(.*Timeout\(ms\)=\d+\).*)",
     read_timeout},
    {R"(aught collective operation timeout|NCCL timeout in|Timeout at collective: )",
     note_event<FaultKind::timed_out>},
    {R"(Collective WorkNCCL\((.*?)Timeout\(ms\).* raised the following async exception)", read_async_error},
    {R"([Ll]ast enqueued (?:NCCL )?work: (-?\d+),.* last completed (?:NCCL )?work: (-?\d+))", read_status},
    {R"(watchdog got stuck for (\d+) ?seconds|Heartbeat monitor timed out)",
     [](LogLine& line, const Groups& groups) {
         line.add_event({.kind = FaultKind::watchdog_stuck, .code = groups.number(1).value_or(0)});
     }},
    {R"(Detected mismatch between collectives on ranks(?:\. Rank (\d+) is running(?:.* but Rank (\d+) is)?)?.*)",
     read_disagreement},
    // No model has none: that is the untouched buffer of an all-gather which was aborted.
    {R"(DDP expects same model across all ranks.* has inconsistent 0 params)",
     note_event<FaultKind::nccl_failed>},
    {R"(DDP expects same model across all ranks, but Rank (\d+) has.* while rank (\d+) has.*)",
     read_disagreement},
    {R"(params\[\d+\] in this process with sizes .* appears not to match.*)", read_disagreement},
    {R"(Ranks? ([\d, ]+) failed to pass monitoredBarrier.*)",
     [](LogLine& line, const Groups& groups) {
         line.add_event({.kind = FaultKind::ranks_absent, .ranks = numbers_in(groups[1])});
     }},
    {R"(\[([\d, ]+)\] (?:finished collective #\d+, but didn't join|are the lagging ranks).*)",
     [](LogLine& line, const Groups& groups) {
         line.add_event({.kind = FaultKind::ranks_absent, .ranks = numbers_in(groups[1])}, {});
     }},
};

}  // namespace nccl_diag::logs
