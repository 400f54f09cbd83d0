#pragma once

#include <unistd.h>

#include "scenarios.h"

/// A GPU, a stream and a communicator of all ranks that has done one all-reduce.
class World : public Job {
  public:
    explicit World(const Options& options);
    World(const World&) = delete;
    World& operator=(const World&) = delete;
    /// Destroys the communicator and those split from it.
    ~World();

    ncclComm_t split(int color);
    /// Only enqueues. The buffer's ones become the number of ranks.
    void enqueue_sum(ncclComm_t group) const;
    /// All-reduces, waits and checks.
    void step(ncclComm_t group) const;
    void step() const { step(comm); }
    void send(const Buffer& from, int peer, ncclComm_t group) const;
    void receive(const Buffer& into, int peer, ncclComm_t group) const;
    void wait() const;

    /// The second is unused, for a scenario to make another communicator with.
    const std::vector<ncclUniqueId> ids;
    const Buffer buffer{1024};
    cudaStream_t stream = nullptr;
    ncclComm_t comm = nullptr;

  private:
    std::vector<ncclComm_t> children_;
};

/// Returns the id of a child process that runs `work` and leaves.
template <class Work>
int in_child(const Work& work) {
    const int child = fork();
    if (child < 0) die("fork failed");
    if (child > 0) return child;
    work();
    // CUDA's and NCCL's exit handlers must not run in a child.
    _exit(0);
}

/// Returns the wait status.
int reap(int child);
