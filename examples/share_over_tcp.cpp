// For a step without PMIx: the others fetch the bytes from rank 0, at the address that nccl-diag gives every
// task.
#include <netdb.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <ctime>

#include "job.h"

namespace {

constexpr int connect_attempts = 6000;
constexpr double connect_interval = 0.05;
constexpr time_t name_patience = 300;

void serve(const Job& job, sockaddr_in address, std::span<const std::byte> bytes) {
    // A node may know its own name as a loopback address, which is not the one that its peers use.
    if (address.sin_addr.s_addr != htonl(INADDR_LOOPBACK)) address.sin_addr.s_addr = htonl(INADDR_ANY);
    const int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (bind(listener, reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 ||
        listen(listener, job.size) != 0) {
        die(std::string("cannot listen on NCCL_DIAG_MASTER_PORT: ") + strerror(errno));
    }
    std::vector<int> peers;
    while (std::ssize(peers) < job.size - 1) {
        const int peer = accept(listener, nullptr, nullptr);
        if (peer < 0) die(std::string("accept failed: ") + strerror(errno));
        peers.push_back(peer);
    }
    for (const int peer : peers) {
        send(peer, bytes.data(), bytes.size(), MSG_NOSIGNAL);
        close(peer);
    }
    close(listener);
}

void fetch(const sockaddr_in& address, std::span<std::byte> bytes) {
    for (int attempt = 0; attempt < connect_attempts; ++attempt) {
        const int server = socket(AF_INET, SOCK_STREAM, 0);
        if (connect(server, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) {
            while (!bytes.empty()) {
                const ssize_t received = recv(server, bytes.data(), bytes.size(), 0);
                if (received <= 0) die("rank 0 left before it had shared NCCL's id");
                bytes = bytes.subspan(received);
            }
        }
        close(server);
        if (bytes.empty()) return;
        sleep_seconds(connect_interval);
    }
    die("rank 0 did not answer at NCCL_DIAG_MASTER_ADDR within 5 minutes");
}

}  // namespace

void share_over_tcp(const Job& job, std::span<std::byte> bytes) {
    const char *host = getenv("NCCL_DIAG_MASTER_ADDR"), *port = getenv("NCCL_DIAG_MASTER_PORT");
    if (host == nullptr || port == nullptr) {
        die("the ranks cannot share NCCL's id: start them with srun --mpi=pmix or srun --nccl-diag=on");
    }
    const addrinfo hints{.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    int error = getaddrinfo(host, port, &hints, &found);
    // A Kubernetes pod gets its name only when it starts, which may be long after its peers.
    for (const time_t began = time(nullptr); error != 0 && time(nullptr) - began < name_patience;) {
        sleep_seconds(1);
        error = getaddrinfo(host, port, &hints, &found);
    }
    if (error != 0) {
        die(std::string("cannot find rank 0's host ") + host + ": " + gai_strerror(error) +
            "; use srun --mpi=pmix");
    }
    const sockaddr_in address = *reinterpret_cast<sockaddr_in*>(found->ai_addr);
    freeaddrinfo(found);
    if (job.rank == 0) {
        serve(job, address, bytes);
    } else {
        fetch(address, bytes);
    }
}
