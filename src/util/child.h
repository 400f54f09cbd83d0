#pragma once

#include <functional>
#include <optional>
#include <string>

#include "util/descriptor.h"

namespace nccl_diag {

/// Runs work that may never return, such as a call to a driver, a file system or the name service, in a
/// forked process that holds none of its parent's descriptors. A thread would not do, because one that is
/// stuck in the kernel keeps its process from exec and exit. Only for single-threaded programs.
class Child {
  public:
    /// The work calls this with what it has so far, before it does something that may never return.
    using SendDraft = std::function<void(const std::string&)>;

    /// An attached process is killed with this object, and with its parent. A detached one ends only at its
    /// timeout, and is for callers that go on to exec a task, which would find a child with wait().
    enum class Mode { attached, detached };

    Child(double timeout, const std::function<std::string()>& work, Mode mode = Mode::attached);
    Child(double timeout, const std::function<std::string(const SendDraft&)>& work,
          Mode mode = Mode::attached);
    Child(const Child&) = delete;
    Child& operator=(const Child&) = delete;
    ~Child();

    /// Readable when finished() has something to do.
    int descriptor() const { return pipe_.get(); }

    /// Takes what the child has written, without waiting. True once it has ended or timed out.
    bool finished();

    /// Waits until finished(), and gives result().
    const std::optional<std::string>& wait();

    /// What the work returned; nothing if it threw, crashed or timed out.
    const std::optional<std::string>& result() const { return result_; }

    /// The last draft that arrived whole.
    const std::optional<std::string>& draft() const { return draft_; }

    /// The message of the exception that the work threw.
    const std::optional<std::string>& error() const { return error_; }

  private:
    void take_messages();

    int pid_ = -1;
    double deadline_;
    Descriptor pipe_;
    std::string received_;
    std::optional<std::string> draft_, result_, error_;
};

/// What `work` returns in a detached Child. Throws std::runtime_error, with the message that `work` threw or
/// with one that `what` did not answer in `seconds`.
std::string run_with_timeout(long seconds, const std::string& what, const std::function<std::string()>& work);

/// Runs `work` in a forked process that is not the caller's child, and that has a session of its own and no
/// descriptor but `link`, which it gets as number 3. Throws std::system_error.
void start_detached(int link, const std::function<void(int link)>& work);

}  // namespace nccl_diag
