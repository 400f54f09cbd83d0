#include "agent/ledger_reader.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <string_view>

#include "agent/ledger_records.h"
#include "env/catalogue.h"
#include "protocol/timing.h"
#include "util/secrets.h"

namespace nccl_diag {
namespace {

/// How many closed communicators stay in the evidence; and how many while they may not have been reported.
constexpr std::size_t closed_kept = 64;
constexpr std::size_t closed_kept_briefly = 512;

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

void forget(Process& process, std::uint32_t serial) {
    std::erase_if(process.communicators, [&](const Communicator& one) { return one.serial == serial; });
}

}  // namespace

void LedgerReader::store(Communicator fresh, bool moved, Process& process, Moment now) const {
    const auto place =
        std::ranges::lower_bound(process.communicators, fresh.serial, {}, &Communicator::serial);
    const bool known = place != process.communicators.end() && place->serial == fresh.serial;
    if (moved) process.advanced_at = now;
    fresh.changed_at = known && !moved ? place->changed_at : now;
    if (known) {
        fresh.entered_at = place->entered_at;
        *place = std::move(fresh);
        return;
    }
    // The probe's timestamp is finer than our polling, but is clamped: a time namespace has another clock.
    fresh.entered_at = std::min(std::max(fresh.entered_at, refreshed_at_.value_or(process.started_at)), now);
    process.communicators.insert(place, std::move(fresh));
}

bool LedgerReader::refresh_slot(std::size_t slot, Process& process, Moment now, bool detail) {
    const ledger::Summary& summary = shared_->summaries[slot];
    SlotSeen& seen = slots_[slot];
    const std::uint32_t serial = summary.life.serial.get();
    const std::uint64_t replays = replays_of(summary, shared_->driver);
    const std::uint64_t revision = revision_of(summary) + replays;
    // The slot was reused before we read its close. Our stale counts would make the rank seem to have quit
    // early.
    const bool lost = serial != seen.serial && seen.serial != 0 && !seen.closed;
    if (lost) forget(process, seen.serial);
    if (serial != seen.serial) seen = {};

    const bool moved = revision != seen.revision;
    // A closed communicator has no part in the graphs that are launched later.
    if (seen.closed && revision - replays == seen.own_revision) return lost;
    if (!moved && (seen.serial == 0 || seen.in_detail == detail)) return lost;
    std::optional<Communicator> fresh = read_record(summary, shared_->details[slot], detail);
    if (!fresh || fresh->serial != serial) return lost;

    const bool is_closed = has_closed(*fresh);
    std::erase_if(closed_, [&](const Closed& entry) { return entry.serial == serial; });
    if (is_closed) closed_.push_back({serial, now});
    seen = {serial, revision, detail, is_closed, revision - replays};
    fresh->replays = replays;
    if (detail && !is_closed) fresh->queued = read_queue(summary, shared_->details[slot], shared_->driver);
    // Pages that stayed mapped would count against the agent's memory.
    if (detail || is_closed)
        madvise(const_cast<ledger::Detail*>(&shared_->details[slot]), sizeof(ledger::Detail), MADV_DONTNEED);
    store(std::move(*fresh), moved, process, now);
    return true;
}

bool LedgerReader::forget_old_closed(Process& process, Moment now) {
    std::size_t surplus = 0;
    for (; surplus < closed_.size(); ++surplus) {
        const bool reported = now - closed_[surplus].at > time_to_report;
        if (closed_.size() - surplus <= (reported ? closed_kept : closed_kept_briefly)) break;
        forget(process, closed_[surplus].serial);
    }
    closed_.erase(closed_.begin(), closed_.begin() + static_cast<std::ptrdiff_t>(surplus));
    return surplus > 0;
}

std::optional<LedgerReader> LedgerReader::open(const Descriptor& ledger) {
    // A file that could shrink would let its owner kill us with SIGBUS.
    const int seals = fcntl(ledger.get(), F_GET_SEALS);
    struct stat file {};
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(ledger.get(), &file) != 0) return std::nullopt;
    if (file.st_size != sizeof(ledger::Ledger)) return std::nullopt;
    void* memory = mmap(nullptr, sizeof(ledger::Ledger), PROT_READ, MAP_SHARED, ledger.get(), 0);
    if (memory == MAP_FAILED) return std::nullopt;
    LedgerReader reader;
    reader.shared_ = {static_cast<const ledger::Ledger*>(memory),
                      [memory](const auto*) { munmap(memory, sizeof(ledger::Ledger)); }};
    if (reader.shared_->magic != ledger::magic || reader.shared_->version != ledger::format_version)
        return std::nullopt;
    return reader;
}

bool LedgerReader::refresh(Process& process, Moment now, bool detail) {
    bool changed = false;
    const std::uint64_t environment_version = shared_->environment.version();
    if (environment_version != environment_version_) {
        if (const std::optional<ledger::Environment> environment = shared_->environment.get()) {
            process.environment = parse_environment(*environment);
            std::erase_if(process.environment.edit(),
                          [](const auto& variable) { return holds_a_secret(variable.second); });
            for (auto& [name, value] : process.environment.edit()) {
                value = env::saved_value(name, value);
            }
            environment_version_ = environment_version;
            changed = true;
        }
    }

    const std::size_t used = std::min<std::size_t>(shared_->slots_used.get(), ledger::slot_count);
    slots_.resize(std::max(slots_.size(), used));
    for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
        changed |= refresh_slot(slot, process, now, detail);
    }
    changed |= forget_old_closed(process, now);
    // A site is in the ledger before the operation that names it, so the sites are read last. A closed
    // communicator is always read in detail.
    if (detail || !closed_.empty() || !program_.is_settled()) program_.refresh(*shared_, process);
    process.driver_probed = shared_->driver.seen.get() != 0;
    refreshed_at_ = now;
    return changed;
}

bool LedgerReader::is_corrupt() const {
    const ledger::Ledger& shared = *shared_;
    const std::size_t used = shared.slots_used.get();
    if (shared.magic != ledger::magic || shared.version != ledger::format_version ||
        used > ledger::slot_count || used < slots_.size()) {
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
    const std::uint32_t stored = shared_->exit_status_plus_one.get();
    return stored >= 1 && stored <= 256 ? std::optional<int>(stored - 1) : std::nullopt;
}

LogPiece LedgerReader::read_log() {
    const ledger::Log& log = shared_->log;
    std::uint64_t& from = log_read_;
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
    const ledger::Driver& driver = shared_->driver;
    return {driver.waits_ended.get(), driver.polls.get(), driver.error_polls.get()};
}

}  // namespace nccl_diag
