#include "nccl/transfer.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>

#include "nccl/faults.h"

namespace standin {

Transfer Transfer::send(Socket& socket, const void* data, size_t size) {
    Transfer transfer = receive(socket, const_cast<void*>(data), size, Excess::drop);
    transfer.sending_ = true;
    transfer.length_ = size;
    return transfer;
}

Transfer Transfer::receive(Socket& socket, void* data, size_t size, Excess excess) {
    Transfer transfer;
    transfer.socket_ = &socket;
    transfer.excess_ = excess;
    transfer.data_ = static_cast<char*>(data);
    transfer.capacity_ = size;
    return transfer;
}

size_t Transfer::advance_send() {
    const size_t rate = bytes_per_second();
    const size_t header = std::min(moved_, sizeof length_), payload = moved_ - header;
    const size_t portion = rate > 0 ? rate / 50 + 1 : SIZE_MAX;
    iovec parts[] = {{reinterpret_cast<char*>(&length_) + header, sizeof length_ - header},
                     {data_ + payload, std::min(length_ - payload, portion)}};
    const size_t sent = socket_->send_some(parts);
    if (rate > 0) usleep(sent * 1'000'000 / rate);
    return sent;
}

size_t Transfer::advance_receive() {
    if (moved_ < sizeof length_) {
        return socket_->receive_some(reinterpret_cast<char*>(&length_) + moved_, sizeof length_ - moved_);
    }
    if (length_ > capacity_ && excess_ == Excess::refuse) {
        fail(ncclInvalidUsage, "transport/net_socket.cc:571",
             "NET/Socket : peer %s message truncated : receiving %zu bytes instead of %zu.",
             socket_->peer().text().c_str(), length_, capacity_);
    }
    const size_t payload = moved_ - sizeof length_;
    if (payload < capacity_)
        return socket_->receive_some(data_ + payload, std::min(capacity_, length_) - payload);
    char dropped[16384];
    return socket_->receive_some(dropped, std::min(sizeof dropped, length_ - payload));
}

void Transfer::run(ncclComm& comm, std::span<Transfer> transfers,
                   const std::function<void(size_t)>& on_done) {
    std::vector<pollfd> unfinished;
    do {
        if (comm.aborted) throw Failure{ncclInternalError};
        if (!unfinished.empty() && poll(unfinished.data(), unfinished.size(), 50) <= 0) continue;
        unfinished.clear();
        for (size_t i = 0; i < transfers.size(); ++i) {
            Transfer& transfer = transfers[i];
            const int fd = transfer.socket_->fd();
            if (transfer.done() || std::ranges::count(unfinished, fd, &pollfd::fd) > 0) continue;
            transfer.moved_ += transfer.sending_ ? transfer.advance_send() : transfer.advance_receive();
            if (transfer.done()) {
                if (corrupts_data() && !transfer.sending_ && transfer.capacity_ > 4096)
                    transfer.data_[2] ^= 0x40;
                on_done(i);
            } else {
                unfinished.push_back({fd, transfer.sending_ ? short{POLLOUT} : short{POLLIN}});
            }
        }
    } while (!unfinished.empty());
}

}  // namespace standin
