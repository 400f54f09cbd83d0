#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace nccl_diag {

constexpr std::size_t max_hosts = std::size_t{1} << 20;

/// "n[1-2],gpu07" gives n1, n2 and gpu07, in that order, as `scontrol show hostnames` does.
/// Gives nothing for a malformed list, or one of more than `max_count` hosts.
std::vector<std::string> expand_hostlist(std::string_view text, std::size_t max_count = max_hosts);

/// The short form of the hosts, sorted and each once.
std::string compress_hostlist(const std::vector<std::string>& hosts);

}  // namespace nccl_diag
