#pragma once

#include <array>
#include <memory>
#include <set>

#include "evidence/stack.h"
#include "evidence/timing.h"
#include "util/child.h"

namespace nccl_diag {

/// The form in which a Child sends stacks to its parent.
std::string serialise_stacks(Stacks stacks);
Stacks parse_stacks(const std::string& text);

/// Samples a thread's stack in a child: Python's frames if py-spy can read any, or else the native ones.
std::unique_ptr<Child> start_sampling_stacks(int pid, int tid, Seconds duration, Seconds timeout);

/// What that child has found so far, with only the frames that matter and the most frequent first.
std::vector<StackCount> sampled_stacks(const Child& sampler);

/// Takes a process's native and Python stacks, each in a child, so that neither can hold up the other.
class StackCapture {
  public:
    /// `issuers` are the threads that issue collectives, by their ids in the process's own namespace.
    StackCapture(int pid, const std::set<int>& issuers, Seconds timeout);

    /// One of them is readable when finished() has something to do.
    std::array<int, 2> descriptors() const { return {native_.descriptor(), python_.descriptor()}; }

    /// Never waits. True once both children have answered or run out of time.
    bool finished();

    /// All that was read in time, with `problem` saying what was not.
    Stacks stacks() const;

  private:
    Seconds timeout_;
    /// Reading symbols may take seconds, in which the process can move on, so its stacks date from before
    /// that.
    Moment began_at_;
    Child native_;
    Child python_;
};

}  // namespace nccl_diag
