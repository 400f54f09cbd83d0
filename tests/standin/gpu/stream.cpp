
#include <algorithm>
#include <map>

#include "gpu/gpu.h"
#include "gpu/spinner.h"

// A real GPU costs its process no CPU but that of NCCL's proxy thread, so a stream's thread bears that name.
static void* ncclProxyProgress(void* argument) {
    const std::unique_ptr<standin::Marker> start(static_cast<standin::Marker*>(argument));
    start->stream->run();
    return nullptr;
}

namespace standin {
namespace {

struct Streams {
    std::recursive_mutex mutex;
    std::vector<std::shared_ptr<Stream>> all;
    std::map<int, cudaStream_t> defaults;
};

// Never destroyed, because streams may still run at exit.
Streams& streams() {
    static auto* registry = new Streams;
    return *registry;
}

std::vector<std::shared_ptr<Stream>> all_streams() {
    const std::lock_guard lock(streams().mutex);
    return streams().all;
}

}  // namespace

bool Marker::reached() const {
    return !stream || stream->completed_ >= position;
}

void Marker::spin() const {
    for (const Spinner spinner; !reached();) {
        spinner.pause();
    }
}

cudaStream_t Stream::create(Kind kind) {
    const std::lock_guard lock(streams().mutex);
    std::erase_if(streams().all,
                  [](const auto& stream) { return stream->destroyed_ && stream->tail().reached(); });
    return reinterpret_cast<cudaStream_t>(streams().all.emplace_back(std::make_shared<Stream>(kind)).get());
}

Stream& Stream::of(cudaStream_t handle) {
    if (handle == cudaStreamPerThread) {
        thread_local std::map<int, cudaStream_t> own;
        cudaStream_t& stream = own[current_device()];
        if (stream == nullptr) stream = create(Kind::blocking);
        handle = stream;
    } else if (handle == nullptr || handle == cudaStreamLegacy) {
        const std::lock_guard lock(streams().mutex);
        cudaStream_t& stream = streams().defaults[current_device()];
        if (stream == nullptr) stream = create(Kind::default_stream);
        handle = stream;
    }
    return *reinterpret_cast<Stream*>(handle);
}

void Stream::synchronize_device() {
    for (const auto& stream : all_streams()) {
        if (stream->device_ == current_device()) stream->tail().spin();
    }
}

void Stream::destroy() {
    const auto alive = shared_from_this();
    const std::lock_guard lock(mutex_);
    destroyed_ = true;
    changed_.notify_all();
}

void Stream::submit(const Node& node) {
    if (const auto graph = capture()) {
        graph->nodes.push_back(node);
    } else {
        node(*this);
    }
}

void Stream::submit_work(const std::function<void()>& work) {
    submit([work](Stream& stream) { stream.push(work); });
}

void Stream::push(std::function<void()> work) {
    for (const Marker& marker : implicit_dependencies()) {
        wait_for(marker);
    }
    append(std::move(work));
}

void Stream::wait_for(const Marker& marker) {
    if (marker.stream.get() == this || marker.reached()) return;
    append([marker] {
        std::unique_lock lock(marker.stream->mutex_);
        marker.stream->changed_.wait(lock, [&] { return marker.reached(); });
    });
}

Marker Stream::tail() {
    return {shared_from_this(), submitted_};
}

bool Stream::idle() {
    return tail().reached() && (kind_ != Kind::default_stream || implicit_dependencies().empty());
}

void Stream::synchronize() {
    if (kind_ == Kind::default_stream) {
        for (const Marker& marker : implicit_dependencies()) {
            marker.spin();
        }
    }
    tail().spin();
}

void Stream::run() {
    current_device() = device_;
    std::unique_lock lock(mutex_);
    while (true) {
        changed_.wait(lock, [&] { return destroyed_ || !queue_.empty(); });
        if (queue_.empty()) return;
        const std::function<void()> work = std::move(queue_.front());
        queue_.pop_front();
        lock.unlock();
        work();
        lock.lock();
        ++completed_;
        changed_.notify_all();
    }
}

std::vector<Marker> Stream::implicit_dependencies() {
    std::vector<Marker> markers;
    if (kind_ == Kind::non_blocking) return markers;
    const Kind other_kind = kind_ == Kind::blocking ? Kind::default_stream : Kind::blocking;
    for (const auto& other : all_streams()) {
        if (other->kind_ == other_kind && other->device_ == device_ && !other->tail().reached()) {
            markers.push_back(other->tail());
        }
    }
    return markers;
}

void Stream::append(std::function<void()> work) {
    const std::lock_guard lock(mutex_);
    queue_.push_back(std::move(work));
    if (submitted_++ == 0) start_thread(ncclProxyProgress, new Marker(tail()));
    changed_.notify_all();
}

}  // namespace standin
