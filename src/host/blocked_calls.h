#pragma once

#include <optional>

#include "evidence/stack.h"
#include "host/processes.h"
#include "host/sockets.h"

namespace nccl_diag {

/// Names the file, the lock or the address for which each thread of a process waits in a system call. It
/// reads the process's memory and asks its file systems, either of which may block: use it in a Child.
class BlockedCallReader {
  public:
    explicit BlockedCallReader(int pid) : pid_(pid) {}

    BlockedCall read(int tid);

  private:
    std::string target_of(std::uint64_t descriptor) const;
    BlockedCall on_path(std::uint64_t address) const;
    BlockedCall on_descriptor(std::uint64_t descriptor);
    BlockedCall on_any_of(const std::vector<std::uint64_t>& descriptors);
    BlockedCall on_lock(std::uint64_t descriptor) const;
    std::vector<std::uint64_t> polled(std::uint64_t address, std::uint64_t count) const;
    std::vector<std::uint64_t> selected(std::uint64_t address, std::uint64_t count) const;
    std::vector<std::uint64_t> in_epoll(std::uint64_t descriptor) const;

    int pid_;
    ProcessTable table_;
    std::optional<TcpSockets> sockets_;
};

}  // namespace nccl_diag
