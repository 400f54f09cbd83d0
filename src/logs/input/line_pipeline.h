#pragma once

#include <array>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "logs/formats/nccl_log.h"
#include "logs/input/lines.h"

namespace nccl_diag::logs {

struct ParsedLine {
    enum class Form : std::uint8_t { tidy, cleaned, cut, too_long };

    std::string_view text;
    std::uint64_t number = 0;
    Form form = Form::tidy;
    std::optional<NcclLine> nccl;  ///< Only for a tidy line.
    std::uint64_t origin = 0;      ///< The key of its host and pid.
};

/// Parses lines on the thread that reads them, while another thread makes sense of the earlier ones, in
/// order.
class LinePipeline : public LineSink {
  public:
    using Taker = std::function<void(std::span<const ParsedLine>)>;

    /// `on_progress` is called on the reading thread.
    LinePipeline(Taker take, std::function<void()> on_progress)
        : take_(std::move(take)), on_progress_(std::move(on_progress)) {}
    ~LinePipeline() override { stop(); }

    void line(std::string_view text, std::uint64_t number, bool cut) override;
    void lines(std::span<const std::string_view> texts, std::uint64_t first) override;
    void too_long(std::uint64_t number) override { add({}, number, ParsedLine::Form::too_long); }
    void progress() override { on_progress_(); }

    /// Returns once every line has been taken. Throws what the taker threw.
    void finish();

  private:
    struct alignas(64) Block {
        std::string text;
        std::vector<ParsedLine> lines;
    };
    static constexpr std::size_t block_count = 16;

    Block& filling() { return blocks_[handed_on_ % block_count]; }
    ParsedLine& add(std::string_view text, std::uint64_t number, ParsedLine::Form form);
    void hand_on();
    void take_blocks();
    void stop();

    std::array<Block, block_count> blocks_;
    Taker take_;
    std::function<void()> on_progress_;
    std::mutex mutex_;
    std::condition_variable changed_;
    std::size_t handed_on_ = 0;
    std::size_t taken_ = 0;
    bool stopping_ = false;
    std::exception_ptr failure_;
    std::thread taker_;  ///< Not started for an input of a single block.
};

}  // namespace nccl_diag::logs
