#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace nccl_diag {

/// The whole file, or nothing with errno set: EFBIG if it is longer than `limit`. Suits /proc too.
std::optional<std::string> read_file(const std::string& path, std::size_t limit = std::size_t{16} << 20);

/// The same, but nothing for a pipe or device, which could block or give what was meant for another reader.
std::optional<std::string> read_plain_file(const std::string& path, std::size_t limit);

/// False, with errno set, if not everything was written.
bool write_all(int fd, std::string_view bytes);

/// Replaces `path` whole or not at all, private to the owner, following no link at `path`.
/// Throws std::system_error.
void replace_file(const std::string& path, std::string_view content);

/// Creates `path` with mode 0700, or accepts a real folder that the caller already owns.
/// Throws std::system_error.
void make_private_folder(const std::string& path);

}  // namespace nccl_diag
