#include "logs/assemble/parse_state.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "logs/formats/prefixes.h"
#include "logs/formats/quick_text.h"

namespace nccl_diag::logs {
namespace {

constexpr std::size_t max_host_length = 64;
constexpr std::size_t lines_in_all_tails = 100'000;
constexpr std::size_t communicators_of_all = 100'000;
constexpr std::size_t max_events = 40'000;
constexpr std::size_t max_events_per_kind_beyond = 256;
constexpr std::size_t max_events_per_origin = 6;
constexpr std::size_t max_anonymous_events = 64;
constexpr std::size_t max_breaks = 1024;

std::size_t text_hash(std::string_view text) {
    return text.empty() ? 0 : quick_hash(text);
}

/// Equal for events that differ only in ports, sizes and times.
std::size_t repeat_key_of(const FaultEvent& event) {
    std::size_t hash = mixed_hash(text_hash(event.peer), text_hash(event.device));
    for (const char letter : event.quote.text) {
        if (!is_digit(letter) && (letter < 'a' || letter > 'f')) hash = mixed_hash(hash, letter);
    }
    for (const int rank : event.ranks) {
        hash = mixed_hash(hash, rank);
    }
    return mixed_hash(mixed_hash(hash, event.kind == FaultKind::timed_out ? 0 : event.code), event.total);
}

void order_and_trim_tail(LoggedProcess& logged, std::size_t length) {
    auto& tail = logged.process.log.tail;
    std::rotate(tail.begin(), tail.begin() + static_cast<std::ptrdiff_t>(logged.oldest_in_tail), tail.end());
    logged.oldest_in_tail = 0;
    if (tail.size() <= length) return;
    tail.erase(tail.begin(), tail.end() - static_cast<std::ptrdiff_t>(length));
    tail.shrink_to_fit();
}

}  // namespace

/// The known process with this pid whose host is `host` with letters gained or lost at its start; else -1.
int ParseState::process_with_like_host(std::string_view host, int pid) {
    const auto latest = latest_with_pid_.find(pid);
    if (latest == latest_with_pid_.end()) return -1;
    if (processes[latest->second].host.ends_with(host)) return latest->second;
    for (std::size_t skipped = 1; skipped + 1 < host.size() && !hosts_.contains(host); ++skipped) {
        const auto known = spellings_.find(mixed_hash(text_hash(host.substr(skipped)), pid));
        if (known != spellings_.end()) return known->second.process;
    }
    return -1;
}

int ParseState::process_index(std::string_view host, int pid, std::uint64_t line, std::uint64_t uses) {
    host.remove_prefix(host.size() - std::min(host.size(), max_host_length));
    const std::size_t key = mixed_hash(text_hash(host), pid);
    if (const auto known = spellings_.find(key); known != spellings_.end()) {
        known->second.uses += uses;
        return known->second.process;
    }
    int index = process_with_like_host(host, pid);
    if (spellings_.size() >= 2 * max_logged_ranks || (index < 0 && processes.size() >= max_logged_ranks))
        return index;
    if (index < 0) index = add_process(host, pid, line);
    spellings_[key] = {std::string(host), index, uses};
    return index;
}

int ParseState::add_process(std::string_view host, int pid, std::uint64_t line) {
    processes.push_back({.last_line = line,
                         .file = file(),
                         .first_line = line,
                         .host = std::string(host),
                         .process = {.pid = pid, .is_task = true}});
    hosts_.emplace(host);
    if (std::exchange(after_break_, false)) {
        recorded_.clear();
        progress_of.clear();
    }
    // Each process gets a share of the memory, which halves whenever their number doubles.
    if (std::has_single_bit(processes.size() - 1)) {
        for (LoggedProcess& logged : processes) {
            order_and_trim_tail(logged, tail_length());
            trim_communicators(logged);
            logged.process.communicators.shrink_to_fit();
        }
    }
    return latest_with_pid_[pid] = static_cast<int>(processes.size()) - 1;
}

int ParseState::stream_of(const Prefixes& prefixes) {
    if (!prefixes.task || *prefixes.task < 0 || *prefixes.task >= max_logged_ranks || prefixes.local_rank ||
        prefixes.pid != 0 || !prefixes.host.empty() || !prefixes.pod.empty())
        return find_stream(prefixes);
    if (*prefixes.task >= std::ssize(stream_of_task_)) stream_of_task_.resize(*prefixes.task + 1, -1);
    int& known = stream_of_task_[*prefixes.task];
    if (known < 0) known = find_stream(prefixes);
    return known;
}

int ParseState::find_stream(const Prefixes& prefixes) {
    const bool labelled =
        prefixes.task || prefixes.pid != 0 || !prefixes.host.empty() || !prefixes.pod.empty();
    std::size_t hash = mixed_hash(text_hash(prefixes.host), text_hash(prefixes.pod));
    for (const int part : {prefixes.task.value_or(-1), prefixes.local_rank.value_or(-1), prefixes.pid,
                           labelled ? -1 : file()}) {
        hash = mixed_hash(hash, part);
    }
    if (const auto known = stream_index_.find(hash); known != stream_index_.end()) return known->second;
    if (labelled && streams.size() >= max_logged_ranks) return stream_of({});
    streams.push_back({.task = prefixes.task,
                       .local_rank = prefixes.local_rank,
                       .pid = prefixes.pid,
                       .host = std::string(short_host(prefixes.host).substr(0, max_host_length)),
                       .labelled = labelled});
    return stream_index_[hash] = static_cast<int>(streams.size()) - 1;
}

void ParseState::join(int index, int stream) {
    processes[index].stream = stream;
    streams[stream].processes.push_back(index);
}

void ParseState::add_event(PendingEvent pending) {
    if (events.size() >= max_events && beyond_limit_[pending.event.kind] >= max_events_per_kind_beyond)
        return;
    auto& text = pending.event.quote.text;
    if (text.size() > max_kept_line_length) text = text.substr(0, max_kept_line_length);
    const LineLabels& labels = pending.labels;
    const bool has_origin = labels.process >= 0 || labels.rank || labels.task || labels.pid != 0;
    auto& keys = recorded_[{pending.event.kind, labels}];
    const std::size_t key = repeat_key_of(pending.event);
    if (std::ranges::count(keys, key) != 0) return;
    // Plugins print many warnings as they load, so there is room for more of those than of other events.
    const std::size_t room = !has_origin || pending.event.kind == FaultKind::warning ? max_anonymous_events
                                                                                     : max_events_per_origin;
    if (keys.size() >= room && pending.event.kind != FaultKind::test_began &&
        pending.event.kind != FaultKind::test_passed)
        return;
    keys.push_back(key);
    if (events.size() >= max_events) ++beyond_limit_[pending.event.kind];
    pending.file = file();
    events.push_back(std::move(pending));
}

std::size_t ParseState::tail_length() const {
    return std::clamp<std::size_t>(lines_in_all_tails / std::bit_ceil(processes.size()), 2, 200);
}

void ParseState::add_to_tail(LoggedProcess& logged, std::string_view line) {
    auto& tail = logged.process.log.tail;
    line = line.substr(0, max_kept_line_length);
    if (tail.size() < tail_length()) {
        tail.emplace_back(line);
        return;
    }
    tail[logged.oldest_in_tail] = line;
    logged.oldest_in_tail = (logged.oldest_in_tail + 1) % tail.size();
}

void ParseState::trim_communicators(LoggedProcess& logged) const {
    auto& all = logged.process.communicators;
    const std::size_t max_count =
        std::bit_floor(std::clamp<std::size_t>(communicators_of_all / processes.size(), 4, 64));
    while (all.size() >= max_count) {
        // The largest gives the job-wide rank.
        const Communicator* largest = &*std::ranges::max_element(all, {}, &Communicator::size);
        all.erase(std::ranges::min_element(all, {}, [&](const Communicator& comm) {
            return std::pair(&comm == largest, comm.state == CommunicatorState::initialising);
        }));
    }
}

void ParseState::saw_time(Seconds time) {
    (lacks_year(time) ? yearless : dated).add(time);
}

void ParseState::saw_rank(int rank) {
    if (rank >= 0 && rank < max_logged_ranks) ranks_seen.insert(rank);
}

void ParseState::saw_world(std::int64_t size) {
    if (size <= max_logged_ranks) world_size = std::max(world_size, static_cast<int>(size));
}

void ParseState::mark_break(std::uint64_t line) {
    auto& lines = breaks[file()];
    if (lines.size() >= max_breaks) lines.erase(lines.begin(), lines.begin() + max_breaks / 2);
    lines.push_back(line);
    after_break_ = true;
}

void ParseState::mark_restart(std::uint64_t line) {
    restarts[file()] = line;
    if (files.size() == 1) worker_pids.clear();
    recorded_.clear();
    progress_of.clear();
}

void ParseState::close() {
    std::vector<const Spelling*> usual(processes.size());
    const auto merit = [](const Spelling& one) {
        return std::tuple(one.uses, -std::ssize(one.host), one.host);
    };
    for (const auto& [key, spelling] : spellings_) {
        const Spelling*& best = usual[spelling.process];
        if (best == nullptr || merit(spelling) > merit(*best)) best = &spelling;
    }
    for (std::size_t index = 0; index < processes.size(); ++index) {
        LoggedProcess& logged = processes[index];
        logged.host = usual[index]->host;
        order_and_trim_tail(logged, tail_length());
    }
    recorded_.clear();
    progress_of.clear();
}

}  // namespace nccl_diag::logs
