#pragma once

#include <string>
#include <string_view>

/// What hosts, addresses and paths look like in running text.
namespace nccl_diag::shapes {

bool is_alphanumeric(char letter);

/// Letters, digits, '.', '-' and '_'.
bool is_name_letter(char letter);

/// The name that `text` begins with, less the punctuation that ends a sentence.
std::string_view leading_name(std::string_view text);

/// The name with '#' for each run of digits.
std::string name_pattern(std::string_view name);

/// The IP or hardware address, GID or GPU's UUID that `text` begins with; empty if there is none.
std::string_view leading_address(std::string_view text);

/// Bare digits that the words before them show to be a GID, a GUID or a UUID. A GID holds an IP address.
std::string_view labelled_address(std::string_view before, std::string_view text);

/// One spelling for all of an address's. Empty for loopback and the like, which are nobody's own.
std::string canonical_address(std::string_view address);

/// A source file or a library, whose name a bug report needs.
bool is_code_file(std::string_view name);

/// Whether a dotted name ends as hosts' names do, rather than as modules' and files'.
bool has_host_ending(std::string_view name);

/// The path that `text` begins with. NCCL's "NET/IB/0" and "misc/socket.cc" are none.
std::string_view leading_path(std::string_view text);

}  // namespace nccl_diag::shapes
