#include "logs/formats/reading.h"

#include <fmt/core.h>

#include <array>

#include "logs/assemble/logged_calls.h"
#include "util/strings.h"
#include "util/transform.h"

namespace nccl_diag::logs {
namespace {

struct TorchFunction {
    std::string_view start;
    std::string_view name;
    bool equal_sizes;  ///< Every rank must pass as many elements.
};

// The first match wins. A barrier is an all-reduce of one element.
constexpr auto torch_functions = std::to_array<TorchFunction>({{"allreduce", "AllReduce", true},
                                                               {"barrier", "AllReduce", true},
                                                               {"allgather", "AllGather", true},
                                                               {"reducescatter", "ReduceScatter", true},
                                                               {"broadcast", "Broadcast", true},
                                                               {"reduce", "Reduce", true},
                                                               {"alltoall", "AlltoAll", false},
                                                               {"gather", "Gather", false},
                                                               {"scatter", "Scatter", false}});

std::string bare_name(std::string_view name) {
    // The backend's name comes first: "nccl:", "nccl2:" or "nccl-lazy:".
    name.remove_prefix(until(name, " ").find(':') + 1);
    return lower(with_replaced(until(name, " ").substr(0, 64), '_', ""));
}

}  // namespace

Operation torch_operation(std::string_view name, std::uint64_t elements) {
    const std::string bare = bare_name(name);
    // nccl2 records a barrier without the element that it reduces.
    if (bare == "barrier") elements = 1;
    for (const auto& [start, function, equal_sizes] : torch_functions) {
        // A coalesced batch is logged under the name or size of any of its parts.
        if (!bare.starts_with(start) || has_any(bare, {"coalesced", "oop", "sparse"})) continue;
        return {.function = std::string(function),
                .count = elements,
                .fingerprint = fingerprint_of(fmt::format("{} {}", function, equal_sizes ? elements : 0))};
    }
    return {.function = bare, .count = elements};
}

SiteKind torch_site(std::string_view name) {
    const std::string bare = bare_name(name);
    return bare.starts_with("send")   ? SiteKind::send
           : bare.starts_with("recv") ? SiteKind::receive
                                      : SiteKind::collective;
}

std::string process_group_text(std::string_view name) {
    return fmt::format("process group {}", name.substr(0, 64));
}

}  // namespace nccl_diag::logs
