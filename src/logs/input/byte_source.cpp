#include "logs/input/byte_source.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

#include <cstring>
#include <utility>

#include "util/descriptor.h"
#include "util/not_utf8.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

constexpr std::size_t block_size = std::size_t{64} << 10;

class FileSource : public ByteSource {
  public:
    explicit FileSource(const std::string& path)
        : file_(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
        if (file_.get() < 0) throw UnreadableInput(std::strerror(errno));
    }
    std::uint64_t consumed() const override { return consumed_; }

  private:
    std::size_t produce(char* buffer, std::size_t size) override {
        ssize_t count = 0;
        while ((count = ::read(file_.get(), buffer, size)) < 0) {
            if (errno != EINTR) throw UnreadableInput(std::strerror(errno));
        }
        consumed_ += count;
        return count;
    }

    Descriptor file_;
    std::uint64_t consumed_ = 0;
};

class Decoder : public ByteSource {
  public:
    explicit Decoder(std::unique_ptr<ByteSource> inner) : inner_(std::move(inner)) {}
    std::uint64_t consumed() const override { return inner_->consumed(); }

  protected:
    bool between_frames_ = true;

  private:
    /// Takes what it can use off `input`, and returns how much it wrote.
    virtual std::size_t decode(std::string_view& input, char* buffer, std::size_t size) = 0;

    std::size_t produce(char* buffer, std::size_t size) override {
        for (;;) {
            const std::size_t before = input_.size();
            const std::size_t written = decode(input_, buffer, size);
            used_ += before - input_.size();
            produced_ += written;
            if (produced_ > free_expansion + max_expansion * used_) {
                throw UnreadableInput(fmt::format(
                    "expands more than {} times, the limit for an archive; unpack it to have it all read",
                    max_expansion));
            }
            if (written != 0) return written;
            if (before != input_.size() || refill()) continue;
            if (!between_frames_) throw UnreadableInput("the archive is cut short");
            return 0;
        }
    }

    bool refill() {
        std::string block(input_);
        const std::size_t kept = block.size();
        block.resize(kept + block_size);
        block.resize(kept + inner_->read(block.data() + kept, block_size));
        input_ = block_ = std::move(block);
        return input_.size() > kept;
    }

    std::unique_ptr<ByteSource> inner_;
    std::string block_;
    std::string_view input_;
    std::uint64_t used_ = 0;
    std::uint64_t produced_ = 0;
};

class GzipDecoder : public Decoder {
  public:
    explicit GzipDecoder(std::unique_ptr<ByteSource> inner) : Decoder(std::move(inner)) {
        if (inflateInit2(&stream_, MAX_WBITS + 16) != Z_OK) throw std::bad_alloc();
    }
    ~GzipDecoder() override { inflateEnd(&stream_); }

  private:
    std::size_t decode(std::string_view& input, char* buffer, std::size_t size) override {
        if (between_frames_ && input.empty()) return 0;
        stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(input.data()));
        stream_.avail_in = static_cast<uInt>(input.size());
        stream_.next_out = reinterpret_cast<Bytef*>(buffer);
        stream_.avail_out = static_cast<uInt>(size);
        const int result = inflate(&stream_, Z_NO_FLUSH);
        input.remove_prefix(input.size() - stream_.avail_in);
        const std::size_t written = size - stream_.avail_out;
        // If there is output, it is returned first. zlib reports the same damage again at the next call.
        if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR && written == 0)
            throw UnreadableInput("the gzip data is damaged");
        between_frames_ = result == Z_STREAM_END;
        if (between_frames_) inflateReset(&stream_);
        return written;
    }

    z_stream stream_{};
};

class ZstdDecoder : public Decoder {
  public:
    using Decoder::Decoder;

  private:
    std::size_t decode(std::string_view& input, char* buffer, std::size_t size) override {
        if (between_frames_ && input.empty()) return 0;
        ZSTD_inBuffer from{input.data(), input.size(), 0};
        ZSTD_outBuffer to{buffer, size, 0};
        const std::size_t result = ZSTD_decompressStream(stream_.get(), &to, &from);
        if (ZSTD_isError(result) != 0)
            throw UnreadableInput(fmt::format("zstd cannot unpack it: {}", ZSTD_getErrorName(result)));
        input.remove_prefix(from.pos);
        between_frames_ = result == 0;
        return to.pos;
    }

    std::unique_ptr<ZSTD_DStream, decltype(&ZSTD_freeDStream)> stream_{ZSTD_createDStream(),
                                                                       ZSTD_freeDStream};
};

}  // namespace

std::size_t ByteSource::read(char* buffer, std::size_t size) {
    if (peeked_.empty() && !problem_.empty()) throw UnreadableInput(problem_);
    if (peeked_.empty()) return produce(buffer, size);
    const std::size_t count = peeked_.copy(buffer, size);
    peeked_.erase(0, count);
    return count;
}

std::string_view ByteSource::peek(std::size_t size) {
    try {
        std::string block(std::max<std::size_t>(size, 4096), '\0');
        while (peeked_.size() < size && problem_.empty()) {
            const std::size_t count = produce(block.data(), block.size());
            if (count == 0) break;
            peeked_.append(block, 0, count);
        }
    } catch (const UnreadableInput& error) {
        if (peeked_.empty()) throw;
        problem_ = error.what();
    }
    return std::string_view(peeked_).substr(0, size);
}

std::string ByteSource::read_all(std::size_t limit) {
    std::string all;
    std::string block(block_size, '\0');
    while (const std::size_t count = read(block.data(), block.size())) {
        if (all.size() + count > limit)
            throw UnreadableInput(fmt::format("larger than {} MiB, the limit for such a file", limit >> 20));
        // Memory costs nothing until it is written, and doubling would copy a large file twice over.
        if (all.size() + count > all.capacity()) all.reserve(std::min(limit, 8 * (all.size() + count)));
        all.append(block, 0, count);
    }
    return all;
}

std::unique_ptr<ByteSource> open_input(const std::string& path) {
    std::unique_ptr<ByteSource> source = std::make_unique<FileSource>(path);
    const std::string_view magic = source->peek(4);
    // pzstd begins with a frame that is to be skipped.
    if (magic == "\x28\xb5\x2f\xfd" || magic == "\x50\x2a\x4d\x18") {
        source = std::make_unique<ZstdDecoder>(std::move(source));
    } else if (magic.starts_with("\x1f\x8b")) {
        source = std::make_unique<GzipDecoder>(std::move(source));
    }
    if (is_one_of(source->peek(2), {"\xff\xfe", "\xfe\xff"}))
        throw UnreadableInput("it " + not_utf8_message());
    return source;
}

}  // namespace nccl_diag
