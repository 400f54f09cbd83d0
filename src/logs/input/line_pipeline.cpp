#include "logs/input/line_pipeline.h"

#include "logs/assemble/parse_state.h"
#include "util/strings.h"

namespace nccl_diag::logs {
namespace {

constexpr std::size_t bytes_per_block = std::size_t{128} << 10;
constexpr std::size_t lines_per_block = 2048;

/// A process writes many lines in a row, whose equal beginnings need be parsed only once.
bool continue_burst(std::string_view last_text, const NcclLine& last, std::string_view text,
                    std::optional<NcclLine>& line) {
    if (last.host.empty() || last.message.empty()) return false;
    const auto head = static_cast<std::size_t>(last.message.data() - last_text.data());
    if (!text.starts_with(last_text.substr(0, head))) return false;
    const auto moved = [&](std::string_view part) {
        return std::string_view(text.data() + (part.data() - last_text.data()), part.size());
    };
    line = last;
    line->host = moved(last.host);
    line->lead_in = moved(last.lead_in);
    line->message = trimmed({text.data() + head, text.size() - head});
    return true;
}

}  // namespace

void LinePipeline::line(std::string_view text, std::uint64_t number, bool cut) {
    add(text, number, cut ? ParsedLine::Form::cut : ParsedLine::Form::cleaned);
}

void LinePipeline::lines(std::span<const std::string_view> texts, std::uint64_t first) {
    for (const std::string_view text : texts) {
        ParsedLine& parsed = add(text, first++, ParsedLine::Form::tidy);
        const ParsedLine* last = filling().lines.size() > 1 ? &parsed - 1 : nullptr;
        if (last != nullptr && last->nccl &&
            continue_burst(last->text, *last->nccl, parsed.text, parsed.nccl)) {
            parsed.origin = last->origin;
            continue;
        }
        parsed.nccl = parse_nccl_line(parsed.text);
        if (parsed.nccl) parsed.origin = key_of(parsed.nccl->host, parsed.nccl->pid);
    }
}

ParsedLine& LinePipeline::add(std::string_view text, std::uint64_t number, ParsedLine::Form form) {
    // The lines point into the block's text, which so must not move.
    const bool fits = filling().text.size() + text.size() <= filling().text.capacity();
    if (!filling().lines.empty() && (!fits || filling().lines.size() == lines_per_block)) hand_on();
    Block& block = filling();
    if (block.lines.empty()) block.text.reserve(std::max(bytes_per_block, text.size()));
    block.text += text;
    return block.lines.emplace_back(
        ParsedLine{std::string_view(block.text).substr(block.text.size() - text.size()), number, form});
}

void LinePipeline::hand_on() {
    if (!taker_.joinable()) taker_ = std::thread([this] { take_blocks(); });
    std::unique_lock lock(mutex_);
    ++handed_on_;
    changed_.notify_one();
    changed_.wait(lock, [this] { return handed_on_ - taken_ < block_count; });
    filling().text.clear();
    filling().lines.clear();
}

void LinePipeline::take_blocks() {
    for (std::unique_lock lock(mutex_);; ++taken_, changed_.notify_one()) {
        changed_.wait(lock, [this] { return taken_ < handed_on_ || stopping_; });
        if (taken_ == handed_on_) return;
        lock.unlock();
        try {
            if (!failure_) take_(blocks_[taken_ % block_count].lines);
        } catch (...) {
            failure_ = std::current_exception();
        }
        lock.lock();
    }
}

void LinePipeline::stop() {
    if (!taker_.joinable()) return;
    {
        const std::lock_guard lock(mutex_);
        stopping_ = true;
    }
    changed_.notify_one();
    taker_.join();
}

void LinePipeline::finish() {
    if (!taker_.joinable()) return take_(filling().lines);
    if (!filling().lines.empty()) hand_on();
    stop();
    if (failure_) std::rethrow_exception(failure_);
}

}  // namespace nccl_diag::logs
