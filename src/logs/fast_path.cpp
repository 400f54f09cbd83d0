// The fast path for large logs. JobLog alone gives the same evidence, which tests/unit/logs checks.
//
// Nearly all of a large log is NCCL's lines of three kinds: connections, collective calls, and the lines of
// later inits. One thread reads and parses lines, while another applies those three kinds to a compact copy
// of each process's state, and gives all other lines to JobLog. The first
// thread also takes the prefixes off the program's own lines.

#include "logs/fast_path.h"

#include <array>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>

#include "logs/formats/quick_text.h"

namespace nccl_diag::logs {
namespace {

struct ParsedLine {
    /// Lets a line be made in its block, which is measurably faster than copying it there.
    ParsedLine(std::string_view whole, std::uint64_t at, bool is_cut)
        : text(whole), number(at), cut(is_cut) {}

    std::string_view text;
    std::uint64_t number;
    bool cut;
    bool is_piece = false;  ///< Its block has it as a Piece.
    std::optional<NcclLine> nccl;
    std::uint64_t key = 0;  ///< Of its process, if it is a whole INFO line; otherwise 0.
};

std::uint64_t key_of(std::string_view host, int pid) {
    return quick_hash(host, static_cast<std::uint64_t>(pid) << 32) | 1;
}

/// A process writes many lines in a row. If `line` begins as `last` does, only its message is new.
bool parse_like(const ParsedLine& last, ParsedLine& line) {
    if (last.key == 0 || line.cut || last.nccl->message.empty()) return false;
    const auto head = static_cast<std::size_t>(last.nccl->message.data() - last.text.data());
    if (!line.text.starts_with(last.text.substr(0, head))) return false;
    const std::string_view message = trimmed({line.text.data() + head, line.text.size() - head});
    if (message.empty()) return false;
    const auto moved = [&](std::string_view part) {
        return std::string_view(line.text.data() + (part.data() - last.text.data()), part.size());
    };
    NcclLine& nccl = line.nccl.emplace(*last.nccl);
    nccl.host = moved(nccl.host);
    nccl.lead_in = moved(nccl.lead_in);
    nccl.message = message;
    line.key = last.key;
    return true;
}

template <class T>
void prefetch(std::span<T> items) {
    for (std::size_t at = 0; at < items.size_bytes(); at += 64) {
        __builtin_prefetch(std::as_bytes(items).data() + at);
        asm volatile("");  // g++ would drop the loop, as one that does nothing.
    }
}

/// The parts of each LoggedProcess that the three kinds of line touch, in one cache line. With thousands of
/// processes, waiting for memory would otherwise take longer than parsing.
class ProcessCache {
  public:
    explicit ProcessCache(JobLog& log) : log_(log), parsed_(log.parsed) {
        log.before_process = [this](int index) { write_back(index); };
    }
    ~ProcessCache() { log_.before_process = nullptr; }

    void take(std::span<const ParsedLine> lines, std::span<const Piece> pieces) {
        constexpr std::size_t lookahead = 8;
        for (std::size_t at = 0; at < lines.size(); ++at) {
            // The other thread has written the block, so its lines are in another core's cache.
            if (at + 3 * lookahead < lines.size()) {
                prefetch(lines.subspan(at + 3 * lookahead, 1));
                prefetch(std::span(lines[at + 2 * lookahead].text.substr(0, 256)));
            }
            if (lines[at].is_piece) {
                if (pieces.size() > lookahead) prefetch(pieces.subspan(lookahead, 1));
                log_.take_piece(pieces.front(), lines[at].number, lines[at].cut);
                pieces = pieces.subspan(1);
                continue;
            }
            if (at + 2 * lookahead < lines.size()) {
                prefetch_for_milestone(lines[at + lookahead], lines[at + lookahead / 2]);
                __builtin_prefetch(&entries_[(lines[at + 2 * lookahead].key >> 32) & (entries_.size() - 1)]);
                if (has_calls_) __builtin_prefetch(entry_of(lines[at + lookahead].key).calls.data());
            }
            Entry& entry = entry_of(lines[at].key);
            if (entry.key != 0) ++entry.uses;
            if (entry.key == 0 || !take_cached(entry, lines[at])) take_slowly(lines[at], entry.index);
        }
        log_.state.output.copy_lines();
    }

    /// Brings the processes up to date. Returns how many lines were taken here.
    std::uint64_t finish() {
        for (const Entry& entry : entries_) {
            if (entry.uses == 0) continue;
            LoggedProcess& logged = parsed_.processes[entry.index];
            logged.process.log.stage = entry.stage;
            if (logged.file == parsed_.file()) logged.last_line = std::max(logged.last_line, entry.last_line);
            parsed_.process_index(logged.host, logged.process.pid, entry.last_line, entry.uses);
        }
        return lines_taken_;
    }

  private:
    struct alignas(64) Entry {
        std::uint64_t key = 0;     ///< 0 in a free entry.
        std::uint64_t routes = 0;  ///< A bit for each of `routes_` that JobLog has read of this process.
        std::span<LoggedCalls> calls;
        std::uint64_t last_line = 0;
        std::uint32_t uses = 0;
        int index = -1;
        int label_length = 0;
        InitStage stage = InitStage::none;
        bool finished_init = false;
    };
    static constexpr std::size_t max_routes = 64;

    /// The entry with this key, or the free one that it would take.
    Entry& entry_of(std::uint64_t key) {
        for (std::size_t slot = key >> 32;; ++slot) {
            Entry& entry = entries_[slot & (entries_.size() - 1)];
            if (entry.key == key || entry.key == 0) return entry;
        }
    }

    /// The start or end of an init touches all of its process, and then all of that process's communicators.
    void prefetch_for_milestone(const ParsedLine& later, const ParsedLine& sooner) {
        const auto process_of = [&](const ParsedLine& line, std::uint64_t& last_key) -> const LoggedProcess* {
            if (line.key == 0 || line.key == last_key || !begins(line.nccl->message, "ncclComm"))
                return nullptr;
            const int index = entry_of(last_key = line.key).index;
            return index < 0 ? nullptr : &parsed_.processes[index];
        };
        if (const LoggedProcess* logged = process_of(later, prefetched_[0])) prefetch(std::span(logged, 1));
        if (const LoggedProcess* logged = process_of(sooner, prefetched_[1])) {
            prefetch(std::span(logged->process.communicators));
            prefetch(std::span(logged->calls));
            prefetch(std::span(logged->process.log.gpus));
            prefetch(std::span(logged->process.log.stages));
            prefetch(std::span(logged->key_lines.progress.text));
        }
    }

    /// Does what JobLog::take_nccl() would for a line of the three kinds. False for any other line.
    bool take_cached(Entry& entry, const ParsedLine& line) {
        if (!is_usual_label(line.nccl->lead_in, entry.label_length)) return false;
        const std::string_view message = line.nccl->message;
        const bool later_init = entry.finished_init && parsed_.is_large_job();
        if (const std::string_view route = route_in(message); !route.empty()) {
            const std::size_t bit = std::ranges::find(routes_, quick_hash(route)) - routes_.begin();
            if (bit == routes_.size() || (entry.routes >> bit & 1) == 0 ||
                may_be_spliced({message.data(), route.data()}) ||
                (!later_init && entry.stage < InitStage::connecting))
                return false;
            entry.stage = std::max(entry.stage, InitStage::connecting);
        } else {
            if (may_be_spliced(message) || stands_for_many(message)) return false;
            if (is_call(message)) {
                has_calls_ = true;
                parsed_.calls.count(entry.calls, message, line.number);
            } else if (!later_init || is_retry(message) || !follow_later_init(message, entry.stage)) {
                return false;
            }
        }
        entry.last_line = line.number;
        ++lines_taken_;
        log_.state.last_process = entry.index;
        return true;
    }

    void take_slowly(const ParsedLine& line, int process) {
        log_.take(line.text, line.nccl, line.number, line.cut, process);
        for (const int index : stale_) {
            load(index);
        }
        stale_.clear();
        if (Entry& entry = entry_of(line.key); entry.key != 0) learn_route(entry, line.nccl->message);
    }

    /// A second connection by the same route adds nothing to what JobLog has read of the first.
    void learn_route(Entry& entry, std::string_view message) {
        const std::string_view route = route_in(message);
        if (route.empty() || may_be_spliced(message) || stands_for_many(message)) return;
        const std::size_t bit = std::ranges::find(routes_, quick_hash(route)) - routes_.begin();
        if (bit == max_routes) return;
        if (bit == routes_.size()) routes_.push_back(quick_hash(route));
        entry.routes |= std::uint64_t{1} << bit;
    }

    /// JobLog is about to change this process. A spliced line may be about several, or twice about one.
    void write_back(int index) {
        if (std::ranges::count(stale_, index) != 0) return;
        stale_.push_back(index);
        LoggedProcess& logged = parsed_.processes[index];
        const Entry& entry = entry_of(key_of(logged.host, logged.process.pid));
        if (entry.key != 0) logged.process.log.stage = entry.stage;
    }

    /// Only the first spelling of a process's host is cached, so each process has one entry.
    void load(int index) {
        if (2 * used_ >= entries_.size()) {
            for (const Entry& entry : std::exchange(entries_, std::vector<Entry>(2 * entries_.size()))) {
                if (entry.key != 0) entry_of(entry.key) = entry;
            }
        }
        LoggedProcess& logged = parsed_.processes[index];
        const std::uint64_t key = key_of(logged.host, logged.process.pid);
        Entry& entry = entry_of(key);
        if (std::exchange(entry.key, key) == 0) ++used_;
        entry.index = index;
        entry.calls = logged.calls;
        entry.label_length = logged.label_length;
        entry.stage = logged.process.log.stage;
        entry.finished_init = logged.finished_init;
    }

    JobLog& log_;
    ParseState& parsed_;
    std::vector<Entry> entries_ = std::vector<Entry>(16);  ///< Open addressing, at most half full.
    std::size_t used_ = 0;
    std::vector<std::uint64_t> routes_;          ///< Hashes of routes such as "NET/IB/0/GDRDMA".
    std::vector<int> stale_;                     ///< The processes that JobLog is changing.
    std::array<std::uint64_t, 2> prefetched_{};  ///< The latest keys, which need it no more.
    std::uint64_t lines_taken_ = 0;
    bool has_calls_ = false;
};

/// Parses lines into blocks on the reading thread, while another thread gives full blocks to the cache.
class Pipeline final : public LineSink {
  public:
    explicit Pipeline(JobLog& log) : log_(log), cache_(log) {}
    ~Pipeline() override { stop(); }

    void line(std::string_view text, std::uint64_t number, bool cut) override {
        // The lines point into the block's text, which so must not move.
        const bool fits = filling().text.size() + text.size() <= filling().text.capacity();
        if (!filling().lines.empty() && (!fits || filling().lines.size() == lines_per_block)) hand_on();
        Block& block = filling();
        if (block.lines.empty()) block.text.reserve(std::max(bytes_per_block, text.size()));
        block.text += text;
        text = std::string_view(block.text).substr(block.text.size() - text.size());
        ParsedLine& line = block.lines.emplace_back(text, number, cut);
        if (block.lines.size() > 1 && parse_like(*(&line - 1), line)) return;
        // Parsing into the line saves a copy, which would wait for the stores just made.
        new (&line.nccl) std::optional<NcclLine>(parse_nccl_line(text));
        if (line.nccl && line.nccl->level == NcclLine::Level::info && !cut) {
            line.key = key_of(line.nccl->host, line.nccl->pid);
        } else if (!line.nccl) {
            if (!read_only_piece(text, block.pieces.emplace_back())) return block.pieces.pop_back();
            line.is_piece = true;
        }
    }
    void too_long(std::uint64_t number) override { log_.too_long(number); }
    void progress() override { log_.progress(); }

    /// Waits until every line has been taken. Throws what the other thread threw.
    std::uint64_t finish() {
        stop();
        if (failure_) std::rethrow_exception(failure_);
        cache_.take(filling().lines, filling().pieces);
        return cache_.finish();
    }

  private:
    struct alignas(64) Block {
        std::string text;
        std::vector<ParsedLine> lines;
        std::vector<Piece> pieces;
    };
    static constexpr std::size_t block_count = 16;
    static constexpr std::size_t bytes_per_block = std::size_t{128} << 10;
    static constexpr std::size_t lines_per_block = 2048;

    Block& filling() { return blocks_[handed_on_ % block_count]; }

    void hand_on() {
        if (!taker_.joinable()) taker_ = std::thread([this] { take_blocks(); });
        std::unique_lock lock(mutex_);
        ++handed_on_;
        changed_.notify_one();
        changed_.wait(lock, [this] { return handed_on_ - taken_ < block_count; });
        filling().text.clear();
        filling().lines.clear();
        filling().pieces.clear();
    }

    void take_blocks() {
        for (std::unique_lock lock(mutex_);; ++taken_, changed_.notify_one()) {
            changed_.wait(lock, [this] { return taken_ < handed_on_ || stopping_; });
            if (taken_ == handed_on_) return;
            lock.unlock();
            try {
                const Block& block = blocks_[taken_ % block_count];
                if (!failure_) cache_.take(block.lines, block.pieces);
            } catch (...) {
                failure_ = std::current_exception();
            }
            lock.lock();
        }
    }

    void stop() {
        if (!taker_.joinable()) return;
        {
            const std::lock_guard lock(mutex_);
            stopping_ = true;
        }
        changed_.notify_one();
        taker_.join();
    }

    std::array<Block, block_count> blocks_;
    JobLog& log_;
    std::mutex mutex_;
    std::condition_variable changed_;
    std::size_t handed_on_ = 0;
    std::size_t taken_ = 0;
    bool stopping_ = false;
    std::exception_ptr failure_;
    std::thread taker_;               ///< Not started for an input of a single block.
    alignas(64) ProcessCache cache_;  ///< Apart from what the reading thread touches for each line.
};

}  // namespace

std::uint64_t read_lines_fast(ByteSource& source, JobLog& log) {
    Pipeline pipeline(log);
    try {
        split_lines(source, pipeline);
    } catch (const UnreadableInput&) {
        pipeline.finish();
        throw;
    }
    return pipeline.finish();
}

}  // namespace nccl_diag::logs
