#include <fmt/core.h>

#include <numeric>

#include "logs/formats/reading.h"
#include "logs/input/byte_source.h"
#include "stacks/call_paths.h"
#include "util/format.h"

namespace nccl_diag::logs {
namespace {

constexpr std::size_t max_recorded_groups = 64;
constexpr std::size_t max_recorded_parts = 256;

/// The operations kept of one group. Fewer once there are many dumps.
std::uint64_t window_for(const ParseState& parsed) {
    return parsed.progress_reports.size() < 256 ? 2048 : parsed.progress_reports.size() < 4096 ? 64 : 16;
}

std::uint64_t count_in(Value value) {
    return static_cast<std::uint64_t>(std::max<std::int64_t>(value.number().value_or(0), 0));
}

std::uint64_t sequence_of(Value entry) {
    return count_in(entry[entry["collective_seq_id"].exists() ? "collective_seq_id" : "seq_id"]);
}

std::string_view entry_name(Value entry) {
    return entry["profiling_name"].text();
}

bool is_p2p(Value entry) {
    return entry["is_p2p"].number() == 1 || torch_site(entry_name(entry)) != SiteKind::collective;
}

/// The number of elements in each of the first few tensors.
std::vector<std::uint64_t> elements_in(Value sizes) {
    std::vector<std::uint64_t> elements;
    for (std::size_t tensor = 0; tensor < std::min<std::size_t>(sizes.size(), 16); ++tensor) {
        std::uint64_t product = 1;
        for (std::size_t axis = 0; axis < std::min<std::size_t>(sizes.at(tensor).size(), 16); ++axis) {
            product *= count_in(sizes.at(tensor).at(axis));
        }
        elements.push_back(product);
    }
    return elements;
}

Operation recorded_operation(Value entry) {
    const auto inputs = elements_in(entry["input_sizes"]);
    Operation operation = torch_operation(entry_name(entry), std::reduce(inputs.begin(), inputs.end()));
    // nccl2 records a gather into a list of unequal tensors as one all-gather, whose inputs rightly differ.
    if (const Value outputs = entry["output_sizes"];
        operation.function == "AllGather" && outputs.size() > 1) {
        const auto parts = elements_in(outputs);
        if (std::ranges::count(parts, operation.count) != std::ssize(parts) || outputs.size() > parts.size())
            operation.fingerprint = 0;
    }
    operation.type = entry["input_dtypes"].at(0).text().substr(0, 32);
    return operation;
}

CallPlace recorded_place(Value entry) {
    const Value frames = entry["frames"];
    std::vector<Frame> stack;
    for (std::size_t i = std::min(frames.size(), max_recorded_parts); i-- > 0;) {
        stack.push_back({.function = std::string(frames.at(i)["name"].text().substr(0, 128)),
                         .file = std::string(frames.at(i)["filename"].text().substr(0, 512)),
                         .line = static_cast<int>(count_in(frames.at(i)["line"])),
                         .python = true});
    }
    return call_place(frames_that_matter(stack));
}

CallSiteId site_of(Value entry, std::vector<CallPlace>& sites) {
    constexpr std::size_t max_sites = 64;
    const CallPlace place = recorded_place(entry);
    const auto index = static_cast<std::size_t>(std::ranges::find(sites, place) - sites.begin());
    if (place.path.empty() || index == max_sites) return 0;
    if (index == sites.size()) sites.push_back(place);
    return static_cast<CallSiteId>(index + 1);
}

History recorded_history(const std::vector<Value>& entries, std::uint64_t last, std::uint64_t window,
                         std::vector<CallPlace>& sites) {
    History history{.digest = {.count = last}, .shapes = {{}}};
    std::map<std::uint64_t, Value> by_number;
    std::set<std::uint64_t> coalesced;
    for (const Value entry : entries) {
        const std::uint64_t number = sequence_of(entry);
        if (is_p2p(entry) || number == 0 || number > last || last - number >= window) continue;
        if (!by_number.emplace(number, entry).second) coalesced.insert(number);
    }
    if (by_number.empty()) return history;
    history.recent.resize(last - by_number.begin()->first + 1);
    history.sites.resize(history.recent.size());
    for (const auto& [number, entry] : by_number) {
        history.sites[number - by_number.begin()->first] = site_of(entry, sites);
        Shape shape{recorded_operation(entry)};
        if (coalesced.contains(number)) shape.operation.fingerprint = 0;
        const auto known = std::ranges::find(history.shapes, shape);
        history.recent[number - by_number.begin()->first] = static_cast<int>(known - history.shapes.begin());
        if (known == history.shapes.end()) history.shapes.push_back(std::move(shape));
    }
    return history;
}

/// Finds the operation that the rank waits in. The parts of a coalesced batch are never marked complete, so
/// only an entry after the last complete one counts as pending.
void find_pending(const std::vector<Value>& entries, CollectiveProgress& progress) {
    const auto done = std::find_if(entries.rbegin(), entries.rend(),
                                   [](Value entry) { return entry["state"].text() == "completed"; });
    progress.idle = done == entries.rbegin();
    const Value entry = progress.idle ? entries.back() : *done.base();
    const std::string_view name = entry_name(entry);
    progress.called = recorded_place(entry);
    progress.quote.text =
        fmt::format("{} of {}, number {}, is {}{}", name.substr(0, 64), group_text(progress),
                    is_p2p(entry) ? count_in(entry["p2p_seq_id"]) : sequence_of(entry),
                    progress.idle ? "the last and is complete" : "not complete",
                    progress.called.path.empty() ? "" : "; issued at " + progress.called.path);
    if (progress.idle) {
        progress.completed = progress.issued;
        return;
    }
    if (!is_p2p(entry)) {
        progress.waits_in = sequence_of(entry);
        progress.completed = std::max<std::uint64_t>(progress.waits_in, 1) - 1;
        return;
    }
    progress.pending = torch_site(name) == SiteKind::collective ? SiteKind::p2p : torch_site(name);
    progress.p2p_peer = leading_int(after(name, has(name, "->") ? "->" : "<-")).value_or(-1);
}

void read_members(ParseState& parsed, Value config, std::optional<int> rank, CollectiveProgress& progress) {
    std::string_view list = config["ranks"].text();
    if (list.starts_with('[')) list.remove_prefix(1);
    std::vector<int> members = numbers_in(list);
    progress.size = static_cast<int>(members.size());
    if (progress.whole_job) {
        progress.rank = rank.value_or(-1);
        parsed.saw_world(progress.size);
        return;
    }
    if (const auto own = std::ranges::find(members, rank.value_or(-1)); own != members.end())
        progress.rank = static_cast<int>(own - members.begin());
    if (members.size() <= max_recorded_parts) progress.members = std::move(members);
}

RecordedCounts counts_in(Value status) {
    RecordedCounts counts;
    for (std::size_t i = 0; i < std::min(status.size(), max_recorded_groups); ++i) {
        counts[leading_int<std::uint64_t>(status.key_at(i)).value_or(0)] = {
            count_in(status.at(i)["last_enqueued_collective"]),
            count_in(status.at(i)["last_completed_collective"])};
    }
    return counts;
}

}  // namespace

void read_flight_record(ParseState& parsed, Value dump) {
    // The first releases to have a recorder dump the entries alone.
    const Value entries = dump.is_list() ? dump : dump["entries"];
    if (dump.is_list() ? !dump.at(0)["state"].exists() : !entries.exists() && !dump["pg_config"].exists())
        throw UnreadableInput("it is not a flight recorder's dump");
    std::optional<int> rank = number_in_name(parsed.files.back());
    if (rank >= max_logged_ranks) rank.reset();
    parsed.saw_rank(rank.value_or(-1));

    std::map<std::string, std::vector<Value>> by_group;
    for (std::size_t i = entries.size() - std::min<std::size_t>(entries.size(), 100'000); i < entries.size();
         ++i) {
        const Value entry = entries.at(i);
        std::string group(entry["process_group"].at(0).text().substr(0, 64));
        if (group.empty()) group = std::to_string(count_in(entry["pg_id"]));
        if (entry_name(entry).starts_with("gloo:")) continue;
        if (by_group.size() < max_recorded_groups || by_group.contains(group))
            by_group[group].push_back(entry);
    }
    // A dump may hold only unfinished operations, so a rank has nothing pending in a group that has no entry.
    const Value configs = dump["pg_config"];
    for (std::size_t i = 0; i < configs.size() && by_group.size() < max_recorded_groups; ++i) {
        if (has(configs.at(i)["ranks"].text(), ",")) by_group[std::string(configs.key_at(i).substr(0, 64))];
    }
    if (by_group.empty()) by_group["0"];

    const auto counts = std::make_shared<const RecordedCounts>(counts_in(dump["pg_status"]));
    for (const auto& [name, own] : by_group) {
        const Value config = configs[name];
        const std::string_view description =
            (own.empty() || config["desc"].exists() ? config["desc"] : own.front()["process_group"].at(1))
                .text();
        CollectiveProgress progress{.group = process_group_text(name),
                                    .whole_job = name == "0" || description == "default_pg",
                                    .from_dump = true};
        if (!progress.whole_job && description != "undefined")
            progress.description = description.substr(0, 64);
        read_members(parsed, config, rank, progress);
        if (!own.empty()) {
            for (const Value entry : own) {
                if (!is_p2p(entry)) progress.issued = std::max(progress.issued, sequence_of(entry));
            }
            find_pending(own, progress);
            progress.calls = {
                .count = progress.issued,
                .history = recorded_history(own, progress.issued, window_for(parsed), progress.call_sites)};
        }
        parsed.progress_reports.push_back({std::move(progress), {.rank = rank}, parsed.file(), counts});
        auto& local_id = parsed.progress_reports.back().local_id;
        if (own.empty() && name == "0") local_id = 0;
        if (!own.empty() && own.front()["pg_id"].exists()) local_id = count_in(own.front()["pg_id"]);
    }
}

}  // namespace nccl_diag::logs
