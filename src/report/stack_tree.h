#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "evidence/overview.h"
#include "evidence/stack.h"

namespace nccl_diag {

/// Many stacks, merged from the outermost frame inward.
class StackTree {
  public:
    struct Node {
        std::size_t parent = 0;  ///< Before this one. The root is its own.
        std::string function;
        std::string source;  ///< "train.py:88", or the library.
        Rows ending_here;
        bool is_user_code = false;
    };

    /// Rows must come in rising order, and threads must outlive the last call.
    void add(const ThreadStack& thread, std::size_t row);

    /// The first is the root, which is no frame.
    const std::vector<Node>& nodes() const { return nodes_; }

  private:
    std::size_t add_frames(const ThreadStack& thread);

    std::vector<Node> nodes_{1};
    std::map<std::tuple<std::size_t, std::string, std::string>, std::size_t> index_;
    std::map<const void*, std::size_t> ends_;  ///< By Frames::identity().
};

}  // namespace nccl_diag
