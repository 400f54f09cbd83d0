
#include <fmt/core.h>

#include "logs/formats/reading.h"

namespace nccl_diag::logs {
namespace {

using RasEntry = RasReport::Entry;
using Section = RasReport::Section;

LineLabels ras_labels(std::optional<std::int64_t> rank, bool whole_job, std::optional<std::int64_t> pid,
                      std::string_view address) {
    const bool loopback = address.starts_with("127.") || address == "::1";
    return {.rank = whole_job && rank >= 0 && rank < max_logged_ranks ? std::optional(static_cast<int>(*rank))
                                                                      : std::nullopt,
            .pid = static_cast<int>(pid.value_or(0)),
            .host = std::string(loopback ? "" : address.substr(0, 64))};
}

/// A rank that is short of one function and ahead in another has issued something else in its place.
void add_count_events(ParseState& parsed, const std::map<std::string, std::vector<RasEntry>>& by_function) {
    std::vector<PendingEvent> behind;
    std::map<LineLabels, std::set<bool>> ways_of_differing;
    for (const auto& [function, entries] : by_function) {
        std::map<std::uint64_t, std::size_t> ranks_at;
        for (const RasEntry& entry : entries) {
            ranks_at[entry.launched] += entry.ranks;
        }
        const std::uint64_t highest = ranks_at.rbegin()->first;
        const std::uint64_t usual =
            std::ranges::max_element(ranks_at, {}, [](const auto& count) { return count.second; })->first;
        for (const RasEntry& entry : entries) {
            if (entry.launched != usual) ways_of_differing[entry.labels].insert(entry.launched > usual);
            if (entry.launched == highest) continue;
            behind.push_back({{.kind = FaultKind::ras_behind,
                               .quote = entry.quote,
                               .device = function,
                               .code = static_cast<std::int64_t>(entry.launched),
                               .total = static_cast<std::int64_t>(highest)},
                              entry.labels});
        }
    }
    for (PendingEvent& pending : behind) {
        if (pending.labels != LineLabels{} && ways_of_differing[pending.labels].size() == 2) {
            pending.event.kind = FaultKind::operations_differ;
            if (pending.labels.rank) pending.event.ranks = {*pending.labels.rank};
        }
        parsed.add_event(std::move(pending));
    }
}

void add_count(RasReport& ras, RasEntry entry) {
    if (ras.counts.size() > 1024 || ras.counts[ras.communicator].size() > 16) return;
    auto& entries = ras.counts[ras.communicator][ras.function];
    if (entries.size() < max_logged_ranks) entries.push_back(std::move(entry));
}

void read_ras_rank(LogLine& line, const Groups& groups) {
    RasReport& ras = line.state.ras;
    if (!ras.open) return;
    const std::string_view said = groups[2].empty() ? std::string_view(ras.condition) : groups[2];
    RasEntry entry{.labels = ras_labels(groups.number(1), ras.whole_job, groups.number(3), groups[4]),
                   .launched = leading_int<std::uint64_t>(after(said, "operation ")).value_or(0),
                   .quote = line.quote()};
    if (ras.section == Section::counts) {
        if (groups[2].empty()) entry.ranks = 0;
        return add_count(ras, std::move(entry));
    }
    if (ras.section == Section::errors)
        return line.add_event({.kind = has(said, "Remote") ? FaultKind::peer_closed : FaultKind::nccl_failed},
                              entry.labels);
    if (ras.section == Section::missing && ras.left_to_list-- > 0 && ras.missing.size() < max_logged_ranks)
        ras.missing.push_back(entry);
    if (ras.section == Section::states && has_any(said, {"NOCOMM", "FINALIZE"}))
        line.add_event({.kind = FaultKind::ras_gone}, entry.labels);
}

void read_ras_rank_count(LogLine& line, const Groups& groups) {
    RasReport& ras = line.state.ras;
    ras.condition = groups[2].substr(0, 128);
    if (!ras.open || ras.section != Section::counts) return;
    add_count(ras, {.launched = leading_int<std::uint64_t>(after(groups[2], "operation ")).value_or(0),
                    .ranks = groups.number<std::size_t>(1).value_or(0),
                    .quote = line.quote()});
}

void read_ras_heading(LogLine& line, const Groups& groups) {
    RasReport& ras = line.state.ras;
    ras.section = has(groups[0], "Missing")  ? Section::missing
                  : has(groups[0], "counts") ? Section::counts
                  : has(groups[0], "status") ? Section::states
                                             : Section::errors;
    ras.function = groups[1].substr(0, 32);
    ras.left_to_list = leading_int(after(groups[0], "from ")).value_or(0);
    ras.open = true;
}

void read_ras_communicator(ParseState& parsed, Value communicator, bool whole_job, RasReport& ras) {
    ras.communicator = communicator["hash"].text().substr(0, 18);
    const auto entry_of = [&](Value rank, const std::string& words) {
        return RasEntry{
            .labels = ras_labels(rank["rank"].number(), whole_job, rank["pid"].number(), rank["host"].text()),
            .quote = {.text = fmt::format("rank {} of communicator {} {}", rank["rank"].number().value_or(-1),
                                          ras.communicator, words)}};
    };
    const Value ranks = communicator["ranks"];
    for (std::size_t i = 0; i < ranks.size(); ++i) {
        const Value counts = ranks.at(i)["collective_counts"];
        for (std::size_t function = 0; function < std::min<std::size_t>(counts.size(), 16); ++function) {
            const std::int64_t launched = counts.at(function).number().value_or(0);
            ras.function = counts.key_at(function).substr(0, 32);
            RasEntry entry =
                entry_of(ranks.at(i), fmt::format("has launched {} of {}", launched, ras.function));
            entry.launched = launched;
            add_count(ras, std::move(entry));
        }
        constexpr int remote_error = 6;
        constexpr int in_progress = 7;
        const std::int64_t error = ranks.at(i)["status"]["async_error"].number().value_or(0);
        if (error == 0 || error == in_progress) continue;
        const RasEntry entry = entry_of(ranks.at(i), fmt::format("has the error {}", error));
        parsed.add_event({{.kind = error == remote_error ? FaultKind::peer_closed : FaultKind::nccl_failed,
                           .quote = entry.quote},
                          entry.labels});
    }
    const Value missing = communicator["missing_ranks"];
    for (std::size_t i = 0; i < missing.size(); ++i) {
        ras.missing.push_back(entry_of(missing.at(i), "is missing"));
        if (missing.at(i)["status"]["considered_dead"].number() == 1)
            ras.dead_pids.insert(ras.missing.back().labels.pid);
    }
}

}  // namespace

void RasReport::finish(ParseState& parsed) {
    for (const Entry& entry : missing) {
        const bool silent = timed_out && !dead_pids.contains(entry.labels.pid);
        parsed.add_event(
            {{.kind = silent ? FaultKind::ras_silent : FaultKind::ras_gone, .quote = entry.quote},
             entry.labels});
    }
    for (const auto& [hash, by_function] : counts) {
        add_count_events(parsed, by_function);
    }
    *this = {};
}

void read_ras_json(ParseState& parsed, Value report) {
    const Value communicators = report["communicators"];
    if (communicators.size() == 0)
        parsed.add_event({{.kind = FaultKind::ras_empty, .quote = {.text = "no communicators"}}});
    std::int64_t largest = 0;
    std::set<std::tuple<std::string_view, std::int64_t, std::int64_t>> gpus;
    for (std::size_t i = 0; i < communicators.size(); ++i) {
        largest = std::max(largest, communicators.at(i)["size"].number().value_or(0));
        const Value ranks = communicators.at(i)["ranks"];
        for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
            const Value one = ranks.at(rank);
            gpus.emplace(one["host"].text(), one["pid"].number().value_or(0),
                         one["cuda_dev"].number().value_or(0));
        }
    }
    for (std::size_t i = 0; i < communicators.size(); ++i) {
        RasReport ras{.timed_out = report["ras"]["timeouts_count"].number() > 0};
        const bool whole_job = communicators.at(i)["size"].number() == largest && largest >= std::ssize(gpus);
        read_ras_communicator(parsed, communicators.at(i), whole_job, ras);
        ras.finish(parsed);
    }
}

constinit const LineRules ras_rules = {
    {R"(^\s*Job summary$)",
     [](LogLine& line, const Groups&) {
         line.state.ras.finish(line.parsed);
         line.state.ras.open = true;
     }},
    {R"(^ +\d+ +\d+ +\d+(?: +\d+ +(\d+))? *$|^ +(\d+) +\d+ +\d+ +[\d-]+ +(\d+) +\d+ +[A-Z])",
     [](LogLine& line, const Groups& groups) {
         RasReport& ras = line.state.ras;
         if (!ras.open) return;
         if (groups[2].empty()) {
             const std::string_view row = trimmed(line.text);
             ras.gpus = leading_int(row.substr(row.rfind(' ') + 1)).value_or(0);
         } else if (groups.number(3) == ras.gpus && ras.groups_of_whole_job.size() < 64) {
             ras.groups_of_whole_job.insert(groups.number(2).value_or(0));
         }
     }},
    {R"(^\s*#(\d+)-\d+ \(([0-9a-f]+)\) [A-Z]+$)",
     [](LogLine& line, const Groups& groups) {
         RasReport& ras = line.state.ras;
         ras.communicator = groups[2].substr(0, 16);
         // An excerpt without the summary is taken to be about the whole job.
         ras.whole_job = ras.gpus == 0 || ras.groups_of_whole_job.contains(groups.number(1).value_or(0));
         ras.section = Section::other;
     }},
    {R"(^\s*(?:Missing communicator data from \d+ rank|Communicator ranks have different (?:status|(\w+) operation counts)|(?:Initialization|Asynchronous) errors? on \d+ rank))",
     read_ras_heading},
    {R"(^\s*(\d+) ranks ((?:have launched|have not launched|have status|reported) .*))", read_ras_rank_count},
    {R"(^\s*Rank (\d+) (?:((?:has|reported) .*) )?-- (?:GPU \S+ managed by process (\d+) on node (\S+)|\[process))",
     read_ras_rank},
    {R"(^\s*\d+ job process\w* \w+ considered dead|^\s*(Missing) communicator data from \d+ job process)",
     [](LogLine& line, const Groups& groups) {
         line.state.ras.condition = groups[1].empty() ? "dead" : "";
         line.state.ras.open = true;
     }},
    {R"(^\s*Process (\d+) on node (\S+) managing GPU)",
     [](LogLine& line, const Groups& groups) {
         RasReport& ras = line.state.ras;
         if (ras.condition != "dead" || ras.dead_pids.size() >= max_logged_ranks) return;
         ras.dead_pids.insert(groups.number(1).value_or(0));
         line.add_event({.kind = FaultKind::ras_gone}, ras_labels({}, false, groups.number(1), groups[2]));
     }},
    {R"(^\s*Encountered \d+ communication timeout)",
     [](LogLine& line, const Groups&) { line.state.ras.timed_out = true; }},
    {R"(No communicator data collected)",
     [](LogLine& line, const Groups&) { line.add_event({.kind = FaultKind::ras_empty}, {}); }},
};

}  // namespace nccl_diag::logs
