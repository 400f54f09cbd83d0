#pragma once

#include <initializer_list>
#include <memory>
#include <string>
#include <unordered_set>
#include <vector>

namespace nccl_diag {

struct Frame {
    std::string function;  ///< Demangled, without parameters or template arguments; empty if unknown.
    std::string file;
    int line = 0;
    std::string module;  ///< The library's or program's file name, without its folder; empty for Python.
    bool python = false;

    bool operator==(const Frame&) const = default;
};

/// Calls in which a thread does nothing but wait for something outside itself, often at full CPU.
enum class KnownWait {
    none,
    nccl_helper,  ///< One of NCCL's or PyTorch's own service threads: says nothing about the program.
    nccl,         ///< Inside an NCCL call, or a framework's wait for one.
    cuda,         ///< Waiting for the GPU.
    mpi,
    gloo,           ///< Or any other backend of PyTorch's but NCCL.
    gloo_p2p,       ///< A send or a receive of Gloo's.
    pmix,           ///< A fence or a get.
    store_clients,  ///< PyTorch's store, waiting for every rank to join.
    store_host,     ///< Trying to connect to PyTorch's store.
    store_key,      ///< Any other read of that store, as in a barrier.
    unique_id,      ///< PyTorch, waiting for the group's first rank to hand out NCCL's id.
};

/// What a library does for the user's code. Where several apply, the first counts.
enum class CodeKind {
    debugger,
    exit,  ///< Python waits for the program's other threads, or runs its exit handlers.
    data_loader,
    compile,
    download,
    checkpoint,
    logged_metric,  ///< Lightning's self.log().
    metric,
    fsdp,
    pipeline,
    backward,
    subprocess,
    join,   ///< It waits for a thread or a future.
    queue,  ///< Or an event or a condition, which another thread or process is to signal.
    lock,
    other,
};

/// What a list of frames shows. The rules ask at every turn, so it is worked out once.
struct FrameTraits {
    KnownWait wait = KnownWait::none;
    bool python = false;
    CodeKind code = CodeKind::other;
    bool polls = false;  ///< Its wait is a loop of questions, which the program may leave at its own timeout.
    bool sleeps = false;  ///< It is in a system call that no GPU's progress can end: a sleep, a read, a poll.
    bool host_function = false;  ///< CUDA's driver runs the user's code on it, and a stream waits for that.
    bool recovery_library = false;   ///< It runs under a library that restarts a failed job in place.
    std::vector<std::size_t> users;  ///< The places of the user's own code, in rising order.
};

/// A thread's frames. Copies share them, since most of a large job's ranks are in the same few places.
class Frames {
  public:
    Frames() = default;
    Frames(std::vector<Frame> frames);  // NOLINT(google-explicit-constructor)
    Frames(std::initializer_list<Frame> frames) : Frames(std::vector(frames)) {}

    const std::vector<Frame>& all() const;
    auto begin() const { return all().begin(); }
    auto end() const { return all().end(); }
    std::size_t size() const { return all().size(); }
    bool empty() const { return all().empty(); }
    const Frame& operator[](std::size_t depth) const { return all()[depth]; }

    /// This copy's own, until it is next read or copied.
    std::vector<Frame>& edit();

    /// Calls `work_out` once for all copies. Rules ask through traits_of() in stacks/places.h.
    const FrameTraits& traits(FrameTraits (*work_out)(const std::vector<Frame>&)) const;
    /// Equal for copies that share their frames.
    const void* identity() const { return shared_.get(); }

    bool operator==(const Frames& other) const { return shared_ == other.shared_ || all() == other.all(); }

  private:
    friend class FramePool;
    struct Shared;
    std::shared_ptr<Shared> shared_;
};

/// Makes equal lists of frames one.
class FramePool {
  public:
    void share(Frames& frames) { frames = *known_.insert(frames).first; }
    void forget_unused();

  private:
    struct Hash {
        std::size_t operator()(const Frames& frames) const;
    };
    std::unordered_set<Frames, Hash> known_;
};

}  // namespace nccl_diag
