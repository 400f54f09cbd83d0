#pragma once

#include <functional>

#include "inputs/progress.h"
#include "logs/input/lines.h"

namespace nccl_diag {

/// Hands each line of a file, or of standard input for "-", to `take`, as LineSink::line() describes it.
/// Throws UnreadableInput.
inline void read_lines(const std::string& path,
                       const std::function<void(std::string_view text, std::uint64_t number, bool cut)>& take,
                       Progress* progress = nullptr) {
    struct Sink final : LineSink {
        void line(std::string_view text, std::uint64_t number, bool cut) override {
            take_line(text, number, cut);
        }
        void too_long(std::uint64_t /*number*/) override {}
        void progress() override {
            if (shown != nullptr) shown->show(source->consumed());
        }

        std::function<void(std::string_view, std::uint64_t, bool)> take_line;
        Progress* shown = nullptr;
        std::unique_ptr<ByteSource> source;
    } sink;
    sink.take_line = take;
    sink.shown = progress;
    sink.source = open_input(path);
    split_lines(*sink.source, sink);
}

}  // namespace nccl_diag
