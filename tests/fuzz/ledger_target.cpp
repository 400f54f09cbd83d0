// Writes into the ledgers of two ranks, which their agents read at each divider.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "agent/ledger_reader.h"
#include "ledger/layout.h"
#include "protocol/messages.h"
#include "shown.h"

namespace nccl_diag::fuzz {
namespace {

enum class Region : std::uint8_t { head, summary, detail, program };

/// Eight bytes for some word of a ledger. Any values name one.
struct Write {
    std::uint8_t rank;
    std::uint8_t region_and_slot;
    std::uint16_t word;
    char bytes[8];
};

constexpr std::size_t fuzzed_slots[] = {0, 1, 2, ledger::slot_count - 1};

std::size_t offset_of(const Write& write) {
    const std::size_t slot = fuzzed_slots[write.region_and_slot / 4 % std::size(fuzzed_slots)];
    const std::size_t within = write.word * sizeof write.bytes;
    const auto region = static_cast<Region>(write.region_and_slot % 4);
    if (region == Region::head) return within % offsetof(ledger::Ledger, summaries);
    if (region == Region::program) return offsetof(ledger::Ledger, program) + within;
    const std::size_t size = region == Region::summary ? sizeof(ledger::Summary) : sizeof(ledger::Detail);
    return (region == Region::summary ? offsetof(ledger::Ledger, summaries)
                                      : offsetof(ledger::Ledger, details)) +
           slot * size + within % size;
}

void expect_sound(const Process& process) {
    expect(std::ranges::adjacent_find(process.communicators, std::ranges::greater_equal(),
                                      &Communicator::serial) == process.communicators.end(),
           "communicators are in order of serial");
    const Message update = Update{.task = {.processes = {process}}};
    expect(std::holds_alternative<Update>(decode(encode(update))), "the collector takes what was read");
}

class WatchedLedger {
  public:
    WatchedLedger() : file_(memfd_create("ledger", MFD_ALLOW_SEALING)) {
        expect(ftruncate(file_.get(), sizeof(ledger::Ledger)) == 0 &&
                   fcntl(file_.get(), F_ADD_SEALS, F_SEAL_SHRINK) == 0,
               "a ledger can be made");
    }

    void apply(const Write& write) {
        const auto offset = static_cast<off_t>(offset_of(write));
        expect(pwrite(file_.get(), write.bytes, sizeof write.bytes, offset) > 0, "a ledger can be written");
    }

    void look(Moment now, bool detail) {
        if (!reader_) reader_ = LedgerReader::open(Descriptor(dup(file_.get())));
        if (!reader_) return;
        process.probed = true;
        if (reader_->refresh(process, now, detail)) expect_sound(process);
        if (const auto status = reader_->exit_status()) process.exit = Exit{.at = now, .status = status};
        reader_->read_log();
    }

    Process process{.pid = 1, .is_task = true};

  private:
    Descriptor file_;
    std::optional<LedgerReader> reader_;
};

Input run_ledger(std::string_view input) {
    std::array<WatchedLedger, 2> ledgers;
    Moment now;
    std::vector<std::string_view> parts = parts_of(input);
    parts.resize(std::min<std::size_t>(parts.size(), 8));
    for (std::string_view& part : parts) {
        for (Write write{}; part.size() >= sizeof write; part.remove_prefix(sizeof write)) {
            std::memcpy(&write, part.data(), sizeof write);
            ledgers[write.rank % 2].apply(write);
        }
        now = now + 1;
        for (WatchedLedger& one : ledgers) {
            one.look(now, &part == &parts.back() || part.size() % 2 == 1);
        }
    }
    Evidence evidence{.now = now + 60};
    for (const int rank : {0, 1}) {
        Process& process = ledgers[rank].process;
        process.activity = Activity{.since = now, .until = evidence.now};
        evidence.tasks.push_back({.id = rank,
                                  .node = "n1",
                                  .contact = Contact::live,
                                  .heard_at = evidence.now,
                                  .processes = {process}});
    }
    return diagnose_and_show(std::move(evidence), input.size() / sizeof(Write));
}

std::string writes_for(int rank, Region region, int slot, const void* memory, std::size_t size) {
    std::string input;
    for (std::size_t word = 0; word < size / sizeof(Write::bytes); ++word) {
        Write write{static_cast<std::uint8_t>(rank),
                    static_cast<std::uint8_t>(slot * 4 + static_cast<int>(region)),
                    static_cast<std::uint16_t>(word),
                    {}};
        std::memcpy(write.bytes, static_cast<const char*>(memory) + word * sizeof write.bytes,
                    sizeof write.bytes);
        if (std::ranges::count(write.bytes, 0) != sizeof write.bytes)
            input.append(reinterpret_cast<const char*>(&write), sizeof write);
    }
    return input;
}

std::string head_writes(int rank) {
    // Only the pages that are written come to exist.
    void* memory =
        mmap(nullptr, sizeof(ledger::Ledger), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    auto& head = *static_cast<ledger::Ledger*>(memory);
    head.magic = ledger::magic;
    head.version = ledger::format_version;
    head.slots_used.set(3);
    head.environment.set({"NCCL_DEBUG=INFO\0NCCL_ALGO=Ring"});
    std::string input = writes_for(rank, Region::head, 0, &head, offsetof(ledger::Ledger, summaries));
    munmap(memory, sizeof head);
    return input;
}

void issue_collectives(std::string_view counts, ledger::CollectiveCounts& totals,
                       ledger::CollectiveRing& recent) {
    ledger::Sums sums{};
    for (const char count : counts) {
        const ledger::Collective collective{static_cast<std::uint64_t>(count), ledger::no_root,
                                            ledger::Function::all_reduce, ledger::Type::float32};
        sums = sums.then(ledger::fingerprint(collective));
        recent.ring[sums.count].set(collective);
        if (sums.count > 1) continue;
        recent.shapes[0].set({collective, 1});
        totals.shape_count.set(1);
        totals.milestones[0].set(sums);
    }
    totals.latest.set(sums);
    totals.written.set(sums.count);
}

/// The first slot's communicator spans the job, and the others are shrunk from it.
std::string record_writes(int rank, int slot, ledger::State state, std::string_view counts) {
    const auto summary = std::make_unique<ledger::Summary>();
    const auto detail = std::make_unique<ledger::Detail>();
    const auto child = static_cast<std::uint32_t>(slot);
    summary->life.revision.set(1 + counts.size());
    summary->life.serial.set(child + 1);
    summary->life.state.set(state);
    summary->life.wrapped.set(1);
    summary->life.profiled.set(1);
    summary->life.identity.set({7 + child, 7, 1000, rank, 2,
                                slot == 0 ? ledger::Origin::unique_id : ledger::Origin::shrink, child, child,
                                child, "ncclCommInitRank"});
    issue_collectives(counts, summary->calls.counts, detail->calls);
    issue_collectives(counts, summary->launches.counts, detail->launches);
    summary->gpu.started.set(counts.size());
    summary->gpu.busy[ledger::sending].set(counts.size() > 2 ? 3 : 0);
    detail->lanes[ledger::sending][0].set({counts.size(), 0, 0});
    detail->lanes[ledger::sending][1].set({1, 0, 1});
    summary->life.peer_extent.set(1);
    detail->peers[0].rank_plus_one.set(2 - rank);
    detail->peers[0].called[rank].set(1);
    detail->peers[0].launched[rank].set(1);
    return writes_for(rank, Region::summary, slot, summary.get(), sizeof *summary) +
           writes_for(rank, Region::detail, slot, detail.get(), sizeof *detail);
}

std::vector<std::string> ledger_seeds() {
    using enum ledger::State;
    const std::string first = head_writes(0) + head_writes(1) + record_writes(0, 0, ready, "aaa");
    return {first + record_writes(1, 0, ready, "aa"), first + record_writes(1, 0, ready, "aba"),
            first + record_writes(1, 0, ready, "aaa") + record_writes(0, 1, initialising, ""),
            joined<std::string>(
                {first, record_writes(1, 0, initialising, ""), record_writes(1, 0, aborted, "a")})};
}

/// Keeps the writes in step, which inserting or erasing a byte does not.
std::optional<std::string> mutate_ledger(std::string_view input, Random& random) {
    const std::vector<std::string_view> views = parts_of(input);
    std::vector<std::string> parts(views.begin(), views.end());
    const std::string& from = parts[random() % parts.size()];
    if (from.size() < sizeof(Write)) return std::nullopt;
    Write write{};
    std::memcpy(&write, from.data() + random() % (from.size() / sizeof write) * sizeof write, sizeof write);
    if (random() % 2 == 0) write.word += random() % 9 - 4;
    if (random() % 8 == 0) write.region_and_slot += 3;
    constexpr std::uint32_t halves[] = {0, 1, 2, 3, 0x100, 0x10000, 0x7fffffff, 0x80000000, 0xffffffff};
    for (const int half : {0, 4}) {
        if (random() % 3 != 0) std::memcpy(write.bytes + half, &halves[random() % std::size(halves)], 4);
    }
    if (random() % 16 == 0) parts.emplace_back();
    std::string& to = parts[random() % parts.size()];
    to.insert(to.size() - to.size() % sizeof write, reinterpret_cast<const char*>(&write), sizeof write);
    return joined(parts);
}

}  // namespace

const Target ledger_target{"ledger", run_ledger, ledger_seeds, mutate_ledger};

}  // namespace nccl_diag::fuzz
