#include "logs/casebook.h"

#include <algorithm>
#include <bit>

#include <utility>

#include "logs/scan.h"
#include "logs/stamps.h"

namespace nccl_diag::logs {
namespace {

constexpr std::size_t longest_host = 64;
constexpr std::size_t longest_kept_line = 400;
constexpr std::size_t lines_in_all_tails = 100'000;
constexpr std::size_t communicators_of_all = 100'000;
constexpr std::size_t notes_of_all = 40'000;
constexpr std::size_t notes_per_sign_beyond = 256;
constexpr std::size_t notes_per_voice = 6;
constexpr std::size_t notes_of_no_one = 64;
constexpr std::size_t most_breaks = 1024;

std::size_t folded(std::size_t seed, std::size_t value) {
    return (seed ^ value) * 0x9e3779b97f4a7c15 + (seed >> 29);
}

std::size_t text_hash(std::string_view text) {
    return std::hash<std::string_view>{}(text);
}

/// Equal for clues that differ only in ports, sizes and times.
std::size_t gist_of(const Clue& clue) {
    std::size_t hash = folded(text_hash(clue.peer), text_hash(clue.device));
    for (const char letter : clue.quote.text) {
        if (!scan::is_digit(letter) && (letter < 'a' || letter > 'f')) hash = folded(hash, letter);
    }
    for (const int rank : clue.ranks) {
        hash = folded(hash, rank);
    }
    return folded(folded(hash, clue.sign == Sign::timed_out ? 0 : clue.code), clue.total);
}

void straighten_tail(Witness& witness, std::size_t length) {
    auto& tail = witness.process.log.tail;
    std::rotate(tail.begin(), tail.begin() + static_cast<std::ptrdiff_t>(witness.oldest_in_tail), tail.end());
    witness.oldest_in_tail = 0;
    if (tail.size() <= length) return;
    tail.erase(tail.begin(), tail.end() - static_cast<std::ptrdiff_t>(length));
    tail.shrink_to_fit();
}

}  // namespace

Casebook::Alias& Casebook::slot_of(std::uint64_t key) {
    for (std::size_t slot = key >> 32;; ++slot) {
        Alias& alias = aliases_[slot & (aliases_.size() - 1)];
        if (alias.key == key || alias.key == 0) return alias;
    }
}

int Casebook::witness_with_like_host(std::string_view host, int pid) {
    const auto latest = latest_with_pid_.find(pid);
    if (latest == latest_with_pid_.end()) return -1;
    if (witnesses[latest->second].host.ends_with(host)) return latest->second;
    for (std::size_t skipped = 1; skipped + 1 < host.size() && !hosts_.contains(host); ++skipped) {
        if (const Alias& alias = slot_of(key_of(host.substr(skipped), pid)); alias.key != 0)
            return alias.witness;
    }
    return -1;
}

int Casebook::witness_of(std::string_view host, int pid, std::uint64_t line) {
    host.remove_prefix(host.size() - std::min(host.size(), longest_host));
    const std::uint64_t key = key_of(host, pid);
    Alias& alias = slot_of(key);
    if (alias.key == 0) return add_alias(key, host, pid, line);
    ++alias.uses;
    return alias.witness;
}

std::uint64_t key_of(std::string_view host, int pid) {
    return scan::quick_hash(host, static_cast<std::uint64_t>(pid) << 32) | 1;
}

void Casebook::expect(std::uint64_t key) const {
    __builtin_prefetch(&aliases_[(key >> 32) & (aliases_.size() - 1)]);
}

int Casebook::known_witness(std::uint64_t key) {
    Alias& alias = slot_of(key);
    if (alias.key == 0) return -1;
    ++alias.uses;
    __builtin_prefetch(&pulses[alias.witness]);
    return alias.witness;
}

int Casebook::add_alias(std::uint64_t key, std::string_view host, int pid, std::uint64_t line) {
    int index = witness_with_like_host(host, pid);
    if (spellings_.size() >= 2 * most_logged_ranks || (index < 0 && witnesses.size() >= most_logged_ranks))
        return index;
    if (index < 0) {
        index = latest_with_pid_[pid] = static_cast<int>(witnesses.size());
        witnesses.push_back({.last_line = line,
                             .file = file(),
                             .first_line = line,
                             .host = std::string(host),
                             .process = {.pid = pid, .is_task = true}});
        pulses.push_back({.calls = CallList(&call_memory), .last_line = line, .file = file()});
        hosts_.emplace(host);
        if (std::exchange(broken_, false)) {
            noted_.clear();
            standings_of.clear();
        }
        if (std::has_single_bit(witnesses.size() - 1)) {
            for (Witness& witness : witnesses) {
                straighten_tail(witness, tail_length());
                make_room(witness);
                witness.process.communicators.shrink_to_fit();
            }
        }
    }
    slot_of(key) = {key, index, 1};
    spellings_.emplace(key, host);
    if (2 * spellings_.size() <= aliases_.size()) return index;
    for (const Alias& alias : std::exchange(aliases_, std::vector<Alias>(2 * aliases_.size()))) {
        if (alias.key != 0) slot_of(alias.key) = alias;
    }
    return index;
}

int Casebook::channel_of(const Prefixes& prefixes) {
    const bool labelled =
        prefixes.task || prefixes.pid != 0 || !prefixes.host.empty() || !prefixes.pod.empty();
    std::size_t hash = folded(text_hash(prefixes.host), text_hash(prefixes.pod));
    for (const int part : {prefixes.task.value_or(-1), prefixes.local_rank.value_or(-1), prefixes.pid,
                           labelled ? -1 : file()}) {
        hash = folded(hash, part);
    }
    if (const auto known = channel_index_.find(hash); known != channel_index_.end()) return known->second;
    if (labelled && channels.size() >= most_logged_ranks) return channel_of({});
    channels.push_back({.task = prefixes.task,
                        .local_rank = prefixes.local_rank,
                        .pid = prefixes.pid,
                        .host = std::string(short_host(prefixes.host).substr(0, longest_host)),
                        .labelled = labelled});
    return channel_index_[hash] = static_cast<int>(channels.size()) - 1;
}

void Casebook::join(int witness, int channel) {
    witnesses[witness].channel = channel;
    channels[channel].witnesses.push_back(witness);
}

void Casebook::note(Note note) {
    if (notes.size() >= notes_of_all && beyond_limit_[note.clue.sign] >= notes_per_sign_beyond) return;
    auto& text = note.clue.quote.text;
    if (text.size() > longest_kept_line) text = text.substr(0, longest_kept_line);
    const Voice& voice = note.voice;
    const bool someones = voice.witness >= 0 || voice.rank || voice.task || voice.pid != 0;
    auto& gists = noted_[{note.clue.sign, voice}];
    const std::size_t gist = gist_of(note.clue);
    if (std::ranges::count(gists, gist) != 0) return;
    // Plugins warn freely as they load, and must not crowd out the warning that matters.
    const std::size_t room = !someones || note.clue.sign == Sign::warning ? notes_of_no_one : notes_per_voice;
    if (gists.size() >= room && note.clue.sign != Sign::test_began && note.clue.sign != Sign::test_passed)
        return;
    gists.push_back(gist);
    if (notes.size() >= notes_of_all) ++beyond_limit_[note.clue.sign];
    note.file = file();
    notes.push_back(std::move(note));
}

std::size_t Casebook::tail_length() const {
    return std::clamp<std::size_t>(lines_in_all_tails / std::bit_ceil(witnesses.size()), 2, 200);
}

void Casebook::add_to_tail(Witness& witness, std::string_view line) {
    auto& tail = witness.process.log.tail;
    line = line.substr(0, longest_kept_line);
    if (tail.size() < tail_length()) {
        tail.emplace_back(line);
        return;
    }
    tail[witness.oldest_in_tail] = line;
    witness.oldest_in_tail = (witness.oldest_in_tail + 1) % tail.size();
}

void Casebook::make_room(Witness& witness) const {
    auto& all = witness.process.communicators;
    const std::size_t most =
        std::bit_floor(std::clamp<std::size_t>(communicators_of_all / witnesses.size(), 4, 64));
    while (all.size() >= most) {
        // The largest gives the job-wide rank.
        const Communicator* largest = &*std::ranges::max_element(all, {}, &Communicator::size);
        all.erase(std::ranges::min_element(all, {}, [&](const Communicator& view) {
            return std::pair(&view == largest, view.state == CommunicatorState::initialising);
        }));
    }
}

void Casebook::saw_time(Seconds time) {
    (lacks_year(time) ? yearless : dated).add(time);
}

void Casebook::saw_rank(int rank) {
    if (rank >= 0 && rank < most_logged_ranks) ranks_heard.insert(rank);
}

void Casebook::saw_world(std::int64_t size) {
    if (size <= most_logged_ranks) world_size = std::max(world_size, static_cast<int>(size));
}

void Casebook::mark_break(std::uint64_t line) {
    auto& lines = breaks[file()];
    if (lines.size() >= most_breaks) lines.erase(lines.begin(), lines.begin() + most_breaks / 2);
    lines.push_back(line);
    broken_ = true;
}

void Casebook::mark_restart(std::uint64_t line) {
    restarts[file()] = line;
    noted_.clear();
    standings_of.clear();
}

void Casebook::close() {
    std::vector<const Alias*> usual(witnesses.size());
    const auto merit = [&](const Alias& one) {
        return std::pair(one.uses, -std::ssize(spellings_[one.key]));
    };
    for (const Alias& alias : aliases_) {
        if (alias.key == 0) continue;
        const Alias*& best = usual[alias.witness];
        if (best == nullptr || merit(alias) > merit(*best)) best = &alias;
    }
    for (std::size_t index = 0; index < witnesses.size(); ++index) {
        Witness& witness = witnesses[index];
        witness.host = spellings_[usual[index]->key];
        witness.last_line = std::max(witness.last_line, pulses[index].last_line);
        witness.process.log.stage = pulses[index].stage;
        straighten_tail(witness, tail_length());
    }
    noted_.clear();
    standings_of.clear();
}

}  // namespace nccl_diag::logs
