#include "host/unwinder.h"

#include <algorithm>

#include "stacks/places.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

bool is_wait(const Frame& frame) {
    return known_wait(frame) != KnownWait::none;
}

/// The depth of the outermost call that is a known wait.
std::optional<std::size_t> wait_depth(const StackSample& sample) {
    for (std::size_t depth = 0; depth < sample.calls.size(); ++depth) {
        if (std::ranges::any_of(sample.calls[depth].frames, is_wait)) return depth;
    }
    return std::nullopt;
}

/// Whether the call is a poll, which returns at once, so that the waiting is done by a loop around it.
bool is_poll(const Call& call) {
    const auto wait = std::ranges::find_if(call.frames, is_wait);
    return wait != call.frames.end() &&
           has_any(wait->function, {"Query", "GetAsyncError", "MPI_Test", "MPI_Iprobe"});
}

/// What a polling loop does between polls: sleep, yield, read the clock, or jump through an unnamed stub.
bool is_pause(const Call& call) {
    const Frame& frame = call.frames.front();
    return frame.function.empty() || has_any(frame.function, {"sleep", "yield", "clock", "gettime", "Wtime"});
}

/// The stack memory of the outermost `depth` calls.
std::string_view callers_memory(const StackSample& sample, std::size_t depth) {
    const std::uint64_t start = sample.calls[depth - 1].registers[stack_pointer].value_or(0);
    const std::uint64_t end = sample.calls.front().registers[stack_pointer].value_or(0);
    const std::uint64_t offset = start - sample.snapshot.stack_start;
    if (end < start || offset > sample.snapshot.stack.size()) return {};
    return std::string_view(sample.snapshot.stack).substr(offset, end - start);
}

/// Whether the outermost `depth` calls are at the same places with the same variables.
bool same_callers(const StackSample& one, const StackSample& other, std::size_t depth) {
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

bool in_same_wait(const StackSample& waiting, const StackSample& sample, std::size_t depth) {
    if (depth == 0 || !is_poll(waiting.calls[depth])) {
        return wait_depth(sample) == depth && same_callers(waiting, sample, depth);
    }
    // The polling loop's own frame is not compared: it may count its iterations, or poll several things.
    const std::size_t loop = depth - 1;
    if (!same_callers(waiting, sample, loop)) return false;
    return sample.calls.size() == depth || is_poll(sample.calls[depth]) || is_pause(sample.calls[depth]);
}

}  // namespace

/// Finds a sample that is in a known wait, and then compares all the others with it. Callers with unchanged
/// variables show that the thread stayed in one call, and did not leave the wait and enter it again.
Movement judge_movement(const std::vector<StackSample>& samples) {
    // A stack that was cut short says nothing about its callers.
    const bool any_whole = std::ranges::any_of(samples, &StackSample::whole);
    const StackSample* waiting = nullptr;
    const StackSample* working = nullptr;
    std::size_t depth = 0;
    for (const StackSample& sample : samples) {
        if (any_whole && !sample.whole) continue;
        const auto found = wait_depth(sample);
        (found ? waiting : working) = &sample;
        depth = found.value_or(depth);
    }
    const bool still = waiting != nullptr && std::ranges::all_of(samples, [&](const StackSample& sample) {
                           return (any_whole && !sample.whole) || in_same_wait(*waiting, sample, depth);
                       });
    return {.moved = !still, .typical = still || working == nullptr ? waiting : working};
}

}  // namespace nccl_diag
