#pragma once

#include <functional>
#include <optional>
#include <string>

#include "evidence/moment.h"
#include "util/descriptor.h"

namespace nccl_diag {

/// Work that may never return, done in a forked child that holds none of its parent's descriptors.
/// The child is killed with this object, and with its parent. Only for single-threaded programs.
class Child {
  public:
    /// Called by the work with what it has so far, before it does something that may never return.
    using SendDraft = std::function<void(const std::string&)>;

    Child(Seconds allowed, const std::function<std::string()>& work);
    Child(Seconds allowed, const std::function<std::string(const SendDraft&)>& work);
    Child(const Child&) = delete;
    Child& operator=(const Child&) = delete;
    ~Child();

    /// Readable when finished() has something to do.
    int descriptor() const { return pipe_.get(); }

    /// Takes what the child has written, without waiting. True once it has ended or its time is up.
    bool finished();

    /// Waits until finished().
    void wait();

    /// What the work returned; nothing if it threw, crashed or ran out of time.
    const std::optional<std::string>& result() const { return result_; }

    /// The last draft that arrived whole.
    const std::optional<std::string>& draft() const { return draft_; }

  private:
    void take_messages();

    int pid_ = -1;
    double deadline_;
    Descriptor pipe_;
    std::string received_;
    std::optional<std::string> draft_;
    std::optional<std::string> result_;
};

}  // namespace nccl_diag
