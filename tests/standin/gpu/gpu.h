// What the driver is to the real libraries: the devices and streams that the runtime and NCCL share.
#pragma once

#include <cuda_runtime.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

namespace standin {

int device_count();
/// The calling thread's device.
int& current_device();
inline int bus_number(int device) {
    return 0x10 * (device + 1);
}

/// Memory that a stream may touch later: device memory and pinned host memory.
void* allocate(size_t size);
void release(void* pointer);
void pin(void* pointer, size_t size);
void unpin(void* pointer);
bool is_pinned(const void* pointer);

class Stream;

/// A place in a stream. An empty marker has been reached.
struct Marker {
    std::shared_ptr<Stream> stream;
    uint64_t position = 0;

    bool reached() const;
    /// Waits as CUDA does, without sleeping.
    void spin() const;
};

/// Puts one piece of work on a stream: at once, or at every replay of the graph that captured it.
using Node = std::function<void(Stream&)>;

/// Branches that other streams capture are flattened, in the order of the calls.
struct Graph {
    std::vector<Node> nodes;
    bool capturing = true;
};

/// Runs work in order on a thread of its own, which sleeps while there is none.
class Stream : public std::enable_shared_from_this<Stream> {
  public:
    /// A blocking stream takes turns with its device's default stream.
    enum class Kind { default_stream, blocking, non_blocking };

    explicit Stream(Kind kind) : kind_(kind), device_(current_device()) {}
    static cudaStream_t create(Kind kind);
    static Stream& of(cudaStream_t handle);
    static void synchronize_device();
    /// Work already enqueued still runs.
    void destroy();

    void submit(const Node& node);
    void submit_work(const std::function<void()>& work);
    /// These two bypass capture, and so are what a node calls.
    void push(std::function<void()> work);
    void wait_for(const Marker& marker);

    Marker tail();
    bool idle();
    void synchronize();

    /// The graph being captured, if any.
    std::shared_ptr<Graph> capture() const { return capture_ && capture_->capturing ? capture_ : nullptr; }
    void capture_into(std::shared_ptr<Graph> graph) { capture_ = std::move(graph); }

    /// The body of the stream's thread.
    void run();

  private:
    friend struct Marker;
    std::vector<Marker> implicit_dependencies();
    void append(std::function<void()> work);

    const Kind kind_;
    const int device_;
    std::shared_ptr<Graph> capture_;
    std::mutex mutex_;
    std::condition_variable changed_;
    std::deque<std::function<void()>> queue_;
    std::atomic<uint64_t> submitted_ = 0, completed_ = 0;
    std::atomic<bool> destroyed_ = false;
};

/// Starts a detached thread whose outermost named frame is `entry`, which std::thread would hide.
void start_thread(void* (*entry)(void*), void* argument);

}  // namespace standin
