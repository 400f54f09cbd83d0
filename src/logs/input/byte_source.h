#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

namespace nccl_diag {

/// An input cannot be read, or read further. The message leaves out its name.
struct UnreadableInput : std::runtime_error {
    using std::runtime_error::runtime_error;
};

/// Compressed input may expand to this much, and then to `max_expansion` times its size.
inline constexpr std::uint64_t free_expansion = std::uint64_t{64} << 20;
inline constexpr std::uint64_t max_expansion = 500;

class ByteSource {
  public:
    virtual ~ByteSource() = default;

    /// Fills some of `buffer`; 0 at the end. Throws UnreadableInput.
    std::size_t read(char* buffer, std::size_t size);
    /// The first bytes, which read() will still give. Fewer only if the input ends.
    std::string_view peek(std::size_t size);
    /// All that is left. Throws UnreadableInput if that is more than `limit`.
    std::string read_all(std::size_t limit);
    /// How much has been taken from the file itself.
    virtual std::uint64_t consumed() const = 0;

  private:
    virtual std::size_t produce(char* buffer, std::size_t size) = 0;

    std::string peeked_;
    std::string problem_;  ///< Met while peeking, and thrown once the bytes before it have been read.
};

/// A file, or standard input for "-". It is decompressed if it begins as gzip or zstd does. Throws
/// UnreadableInput if it cannot be opened or is not UTF-8, which a UTF-16 byte order mark shows.
std::unique_ptr<ByteSource> open_input(const std::string& path);

}  // namespace nccl_diag
