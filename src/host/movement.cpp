#include "host/movement.h"
#include "stacks/places.h"

#include <algorithm>
#include <string_view>

namespace nccl_diag {
namespace {

bool is_wait(const Frame& frame) {
    return known_wait(frame) != KnownWait::none;
}

/// The depth of the outermost call that is a known wait.
std::optional<std::size_t> wait_depth(const Look& look) {
    for (std::size_t depth = 0; depth < look.calls.size(); ++depth) {
        if (std::ranges::any_of(look.calls[depth].frames, is_wait)) return depth;
    }
    return std::nullopt;
}

/// It returns at once, so the waiting is done by a loop around it.
bool is_poll(const Call& call) {
    const auto wait = std::ranges::find_if(call.frames, is_wait);
    return wait != call.frames.end() &&
           std::ranges::any_of(
               std::array{"Query", "GetAsyncError", "MPI_Test", "MPI_Iprobe"},
               [&](const char* part) { return wait->function.find(part) != std::string::npos; });
}

/// What a polling loop does between polls: sleep, yield, read the clock, or jump through an unnamed stub.
bool is_pause(const Call& call) {
    const Frame& frame = call.frames.front();
    return frame.function.empty() ||
           std::ranges::any_of(
               std::array{"sleep", "yield", "clock", "gettime", "Wtime"},
               [&](const char* part) { return frame.function.find(part) != std::string::npos; });
}

/// The stack memory of the outermost `depth` calls.
std::string_view callers_memory(const Look& look, std::size_t depth) {
    const std::uint64_t start = look.calls[depth - 1].registers[stack_pointer].value_or(0);
    const std::uint64_t end = look.calls.front().registers[stack_pointer].value_or(0);
    const std::uint64_t offset = start - look.snapshot.stack_start;
    if (end < start || offset > look.snapshot.stack.size()) return {};
    return std::string_view(look.snapshot.stack).substr(offset, end - start);
}

/// Whether the outermost `depth` calls are at the same places with the same variables.
bool same_callers(const Look& one, const Look& other, std::size_t depth) {
    if (one.calls.size() <= depth || other.calls.size() <= depth) return false;
    for (std::size_t outer = 0; outer < depth; ++outer) {
        if (one.calls[outer].address != other.calls[outer].address) return false;
    }
    if (depth == 0) return true;
    // An optimised loop keeps its counter in a register.
    for (const unsigned number : preserved_registers) {
        const auto& value = one.calls[depth - 1].registers[number];
        const auto& other_value = other.calls[depth - 1].registers[number];
        if (value && other_value && value != other_value) return false;
    }
    // The copies may end at different places.
    const std::string_view memory = callers_memory(one, depth);
    const std::string_view other_memory = callers_memory(other, depth);
    return memory.starts_with(other_memory) || other_memory.starts_with(memory);
}

bool in_same_wait(const Look& waiting, const Look& look, std::size_t depth) {
    if (depth == 0 || !is_poll(waiting.calls[depth])) {
        return wait_depth(look) == depth && same_callers(waiting, look, depth);
    }
    // The loop's own frame may count its turns, and it may poll several things.
    const std::size_t loop = depth - 1;
    if (!same_callers(waiting, look, loop)) return false;
    return look.calls.size() == depth || is_poll(look.calls[depth]) || is_pause(look.calls[depth]);
}

}  // namespace

Movement judge_movement(const std::vector<Look>& looks) {
    // A stack that was cut short says nothing about its callers.
    const bool any_whole = std::ranges::any_of(looks, &Look::whole);
    const Look* waiting = nullptr;
    const Look* working = nullptr;
    std::size_t depth = 0;
    for (const Look& look : looks) {
        if (any_whole && !look.whole) continue;
        const auto found = wait_depth(look);
        (found ? waiting : working) = &look;
        depth = found.value_or(depth);
    }
    const bool still = waiting != nullptr && std::ranges::all_of(looks, [&](const Look& look) {
                           return (any_whole && !look.whole) || in_same_wait(*waiting, look, depth);
                       });
    return {.moved = !still, .typical = still || working == nullptr ? waiting : working};
}

}  // namespace nccl_diag
