#include "agent/ledger_reader.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <string_view>

#include "agent/ledger_records.h"
#include "env/catalogue.h"
#include "util/secrets.h"

namespace nccl_diag {
namespace {

/// How many closed communicators stay in the evidence; and how many while they may not have been reported.
constexpr std::size_t closed_kept = 64;
constexpr std::size_t closed_kept_briefly = 512;
constexpr Seconds time_to_report = 2;

struct Closed {
    std::uint32_t serial;
    Moment at;
};

/// What was last taken from one slot.
struct SlotSeen {
    std::uint32_t serial = 0;
    std::uint64_t revision = 0;
    bool in_detail = false;
    bool closed = false;
    std::uint64_t own_revision = 0;  ///< Without the replays.
};

std::map<std::string, std::string> parse_environment(const ledger::Environment& environment) {
    std::map<std::string, std::string> variables;
    std::string_view rest(environment.text, sizeof environment.text);
    for (std::size_t end = rest.find('\0'); end != 0 && end < rest.size(); end = rest.find('\0')) {
        const std::string_view variable = rest.substr(0, end);
        const std::size_t equals = variable.find('=');
        // The first of a repeated name counts, as it does for getenv.
        if (equals < end) variables.emplace(variable.substr(0, equals), variable.substr(equals + 1));
        rest.remove_prefix(end + 1);
    }
    return variables;
}

auto place_of(std::vector<Communicator>& communicators, std::uint32_t serial) {
    return std::ranges::lower_bound(communicators, serial, {}, &Communicator::serial);
}

void forget(Process& process, std::uint32_t serial) {
    const auto place = place_of(process.communicators, serial);
    if (place != process.communicators.end() && place->serial == serial) process.communicators.erase(place);
}

}  // namespace

struct LedgerReader::State {
    explicit State(void* memory) : mapping(memory), shared(*static_cast<const ledger::Ledger*>(memory)) {}
    State(const State&) = delete;
    State& operator=(const State&) = delete;
    ~State() { munmap(mapping, sizeof shared); }

    bool refresh_slot(std::size_t slot, Process& process, Moment now, bool detail);
    void store(Communicator fresh, bool moved, Process& process, Moment now) const;
    bool forget_old_closed(Process& process, Moment now);

    void* mapping;
    const ledger::Ledger& shared;
    std::vector<SlotSeen> slots;
    std::vector<Closed> closed;  ///< Oldest first.
    std::uint64_t environment_version = 0;
    std::uint64_t log_read = 0;
    std::optional<Moment> refreshed_at;
    bool touched_details = false;
};

void LedgerReader::State::store(Communicator fresh, bool moved, Process& process, Moment now) const {
    const auto place = place_of(process.communicators, fresh.serial);
    const bool known = place != process.communicators.end() && place->serial == fresh.serial;
    if (moved) process.advanced_at = now;
    fresh.changed_at = known && !moved ? place->changed_at : now;
    if (known) {
        fresh.entered_at = place->entered_at;
        *place = std::move(fresh);
        return;
    }
    // The probe's stamp is finer than our polling, but in a time namespace its clock is not ours.
    fresh.entered_at = std::min(std::max(fresh.entered_at, refreshed_at.value_or(process.started_at)), now);
    process.communicators.insert(place, std::move(fresh));
}

bool LedgerReader::State::refresh_slot(std::size_t slot, Process& process, Moment now, bool detail) {
    const ledger::Summary& summary = shared.summaries[slot];
    SlotSeen& seen = slots[slot];
    const std::uint32_t serial = summary.life.serial.get();
    const std::uint64_t replays = replays_of(summary, shared.driver);
    const std::uint64_t revision = revision_of(summary) + replays;
    // Its end was overwritten unread. The counts that we have would make the rank seem to have quit early.
    const bool lost = serial != seen.serial && seen.serial != 0 && !seen.closed;
    if (lost) forget(process, seen.serial);
    if (serial != seen.serial) seen = {};

    const bool moved = revision != seen.revision;
    // A closed communicator has no part in the graphs that are launched later.
    if (seen.closed && revision - replays == seen.own_revision) return lost;
    if (!moved && (seen.serial == 0 || seen.in_detail == detail)) return lost;
    std::optional<Communicator> fresh = read_record(summary, shared.details[slot], detail);
    if (!fresh || fresh->serial != serial) return lost;

    const bool is_closed = has_closed(*fresh);
    std::erase_if(closed, [&](const Closed& entry) { return entry.serial == serial; });
    if (is_closed) closed.push_back({serial, now});
    touched_details = touched_details || detail || is_closed;
    seen = {serial, revision, detail, is_closed, revision - replays};
    fresh->replays = replays;
    if (detail && !is_closed) fresh->queued = read_queue(summary, shared.details[slot], shared.driver);
    store(std::move(*fresh), moved, process, now);
    return true;
}

bool LedgerReader::State::forget_old_closed(Process& process, Moment now) {
    std::size_t surplus = 0;
    for (; surplus < closed.size(); ++surplus) {
        const bool reported = now - closed[surplus].at > time_to_report;
        if (closed.size() - surplus <= (reported ? closed_kept : closed_kept_briefly)) break;
        forget(process, closed[surplus].serial);
    }
    closed.erase(closed.begin(), closed.begin() + static_cast<std::ptrdiff_t>(surplus));
    return surplus > 0;
}

std::optional<LedgerReader> LedgerReader::open(Descriptor ledger) {
    // A file that could shrink would let its owner kill us with SIGBUS.
    const int seals = fcntl(ledger.get(), F_GET_SEALS);
    struct stat file {};
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(ledger.get(), &file) != 0) return std::nullopt;
    if (file.st_size != sizeof(ledger::Ledger)) return std::nullopt;
    void* memory = mmap(nullptr, sizeof(ledger::Ledger), PROT_READ, MAP_SHARED, ledger.get(), 0);
    if (memory == MAP_FAILED) return std::nullopt;
    auto state = std::make_unique<State>(memory);
    if (state->shared.magic != ledger::magic || state->shared.version != ledger::format_version) {
        return std::nullopt;
    }
    return LedgerReader(std::move(state));
}

LedgerReader::LedgerReader(std::unique_ptr<State> state) : state_(std::move(state)) {}
LedgerReader::LedgerReader(LedgerReader&&) noexcept = default;
LedgerReader& LedgerReader::operator=(LedgerReader&&) noexcept = default;
LedgerReader::~LedgerReader() = default;

bool LedgerReader::refresh(Process& process, Moment now, bool detail) {
    State& state = *state_;
    bool changed = false;
    const std::uint64_t environment_version = state.shared.environment.version();
    if (environment_version != state.environment_version) {
        if (const std::optional<ledger::Environment> environment = state.shared.environment.get()) {
            process.environment = parse_environment(*environment);
            std::erase_if(process.environment,
                          [](const auto& variable) { return holds_a_secret(variable.second); });
            for (auto& [name, value] : process.environment) {
                value = env::saved_value(name, value);
            }
            state.environment_version = environment_version;
            changed = true;
        }
    }

    const std::size_t used = std::min<std::size_t>(state.shared.slots_used.get(), ledger::slot_count);
    state.slots.resize(std::max(state.slots.size(), used));
    for (std::size_t slot = 0; slot < state.slots.size(); ++slot) {
        changed |= state.refresh_slot(slot, process, now, detail);
        // Pages that stayed mapped would count against the agent's memory.
        if (std::exchange(state.touched_details, false)) {
            madvise(const_cast<ledger::Detail*>(&state.shared.details[slot]), sizeof(ledger::Detail),
                    MADV_DONTNEED);
        }
    }
    changed |= state.forget_old_closed(process, now);
    process.driver_probed = state.shared.driver.seen.get() != 0;
    state.refreshed_at = now;
    return changed;
}

bool LedgerReader::is_corrupt() const {
    const ledger::Ledger& shared = state_->shared;
    const std::size_t used = shared.slots_used.get();
    if (shared.magic != ledger::magic || shared.version != ledger::format_version ||
        used > ledger::slot_count || used < state_->slots.size()) {
        return true;
    }
    return std::any_of(shared.summaries, shared.summaries + used, [](const ledger::Summary& summary) {
        const ledger::Life& life = summary.life;
        const int flags = life.peers_incomplete.get() | life.wrapped.get() | life.profiled.get() |
                          life.launches_partial.get() | summary.calls.in_call.get();
        return flags > 1 || life.state.get() > ledger::State::aborted ||
               life.peer_extent.get() > ledger::peer_capacity;
    });
}

std::optional<int> LedgerReader::exit_status() const {
    const std::uint32_t stored = state_->shared.exit_status_plus_one.get();
    return stored >= 1 && stored <= 256 ? std::optional<int>(stored - 1) : std::nullopt;
}

LogPiece LedgerReader::read_log() {
    const ledger::Log& log = state_->shared.log;
    std::uint64_t& from = state_->log_read;
    const std::uint64_t written = log.written.get();
    if (written == from) return {};
    LogPiece piece{.after_gap = written - from > ledger::log_capacity};
    if (piece.after_gap) from = written - max_log_piece;
    const std::size_t at = from % ledger::log_capacity;
    piece.bytes.assign(log.bytes + at, std::min({written - from, max_log_piece, ledger::log_capacity - at}));
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    const bool overtaken = log.begun.get() - from > ledger::log_capacity;
    from += piece.bytes.size();
    piece.more = from != written;
    // Pages that stayed mapped would count against the agent's memory.
    madvise(const_cast<char*>(log.bytes), sizeof log.bytes, MADV_DONTNEED);
    return overtaken ? LogPiece{.after_gap = true, .more = piece.more} : piece;
}

LedgerReader::DriverCounts LedgerReader::driver_counts() const {
    const ledger::Driver& driver = state_->shared.driver;
    return {driver.waits_ended.get(), driver.polls.get(), driver.error_polls.get()};
}

}  // namespace nccl_diag
