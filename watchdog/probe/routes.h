#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "ledger/cell.h"

/// Finds the real function behind a wrapper. A process may hold several copies of NCCL, so the answer belongs
/// to the call site, as it would without the probe.
namespace nccl_diag::probe {

struct Route {
    ledger::Cell<std::uint64_t> site;
    ledger::Cell<void*> target;
};

inline constexpr unsigned route_bits = 12;
extern Route routes[std::size_t{1} << route_bits];

constexpr std::size_t first_route_of(std::uint64_t site) {
    return (site * 0x9e3779b97f4a7c15) >> (64 - route_bits);
}

[[gnu::noinline]] void* find_route(std::uint64_t site, const char* name, const void* caller);

/// The function `name`, the `number`th that we wrap, as the code at `caller` means it. Null if none is
/// loaded.
inline void* route(unsigned number, const char* name, const void* caller) {
    const std::uint64_t site = reinterpret_cast<std::uintptr_t>(caller) ^ (std::uint64_t{number} << 56);
    const Route& first = routes[first_route_of(site)];
    void* target = first.site.get() == site ? first.target.get() : nullptr;
    if (target) [[likely]]
        return target;
    return find_route(site, name, caller);
}

/// The function `name` of the same copy of NCCL as `function`; null if that is unclear.
void* sibling_of(const void* function, const char* name);

/// The release of the copy of NCCL that `function` belongs to, such as 22809; 0 if that is unclear.
int release_of(const void* function);

/// One wrapped function, as the dlsym hook knows it.
struct WrappedFunction {
    const char* name;
    void* wrapper;  ///< Calls `*target`.
    ledger::Cell<void*>* target;
};

inline constexpr std::size_t max_wrapped = 64;
std::span<const WrappedFunction> wrapped_functions();

/// Null unless we wrap `name`.
const WrappedFunction* wrapped_function(const char* name);

}  // namespace nccl_diag::probe
