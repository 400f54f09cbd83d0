#include "report/stack_tree.h"

#include <algorithm>

#include "stacks/places.h"

namespace nccl_diag {
namespace {

/// Deeper than this is runaway recursion.
constexpr std::size_t max_frame_depth = 512;

std::string source_of(const Frame& frame) {
    if (frame.file.empty()) return frame.module;
    const std::string name = frame.file.substr(frame.file.rfind('/') + 1);
    return frame.line > 0 ? name + ':' + std::to_string(frame.line) : name;
}

}  // namespace

void StackTree::add(const ThreadStack& thread, std::size_t row) {
    const auto [end, fresh] = ends_.try_emplace(thread.frames.identity());
    if (fresh) end->second = add_frames(thread);
    Rows& rows = nodes_[end->second].ending_here;
    if (end->second != 0 && (rows.empty() || rows.back() != row)) rows.push_back(row);
}

std::size_t StackTree::add_frames(const ThreadStack& thread) {
    const std::vector<std::size_t>& users = users_frames(thread);
    std::size_t node = 0;
    for (std::size_t depth = 0; depth < std::min(thread.frames.size(), max_frame_depth); ++depth) {
        const Frame& frame = thread.frames[depth];
        const auto [entry, fresh] =
            index_.try_emplace({node, frame.function, source_of(frame)}, nodes_.size());
        if (fresh) nodes_.push_back({node, frame.function, source_of(frame)});
        node = entry->second;
        if (std::ranges::binary_search(users, depth)) nodes_[node].is_user_code = true;
    }
    return node;
}

}  // namespace nccl_diag
