#pragma once

#include "nccl/communicator.h"

namespace standin {

/// One message: its length, then its bytes. Nothing says which operation it belongs to, and a receiver takes
/// what fits. So ranks that disagree go on exchanging wrong data, as they do in NCCL, until one runs short.
class Transfer {
  public:
    /// What a receiver does about a message that is too long.
    enum class Excess { drop, refuse };

    static Transfer send(Socket& socket, const void* data, size_t size);
    static Transfer receive(Socket& socket, void* data, size_t size, Excess excess);

    /// Moves all the transfers at once, those of one socket in order, and sleeps while none can move.
    static void run(
        ncclComm& comm, std::span<Transfer> transfers,
        const std::function<void(size_t index)>& on_done = [](size_t) {});

  private:
    bool done() const { return moved_ == sizeof length_ + length_; }
    size_t advance_send();
    size_t advance_receive();

    Socket* socket_ = nullptr;
    bool sending_ = false;
    Excess excess_ = Excess::drop;
    char* data_ = nullptr;
    size_t capacity_ = 0;
    uint64_t length_ = 0;
    /// Counts the length's own bytes too.
    size_t moved_ = 0;
};

}  // namespace standin
