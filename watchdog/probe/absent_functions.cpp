#include "probe/absent_functions.h"

#include <algorithm>
#include <array>
#include <utility>

#include "probe/elf.h"
#include "probe/loaded.h"
#include "probe/routes.h"

namespace nccl_diag::probe {
namespace {

/// What each symbol's value was before it was made indirect, in the order of wrapped_functions().
void* exported_wrappers[max_wrapped];

bool is_defined(const char* name) {
    return definitions_of(name, Among::after_probe).count > 0;
}

/// The dynamic linker calls this for each new reference, once it has mapped all that a dlopen brings along.
template <std::size_t number>
void* wrapper_if_defined() {
    return is_defined(wrapped_functions()[number].name) ? exported_wrappers[number] : nullptr;
}

constexpr auto resolvers = []<std::size_t... numbers>(std::index_sequence<numbers...>) {
    return std::array{wrapper_if_defined<numbers>...};
}
(std::make_index_sequence<max_wrapped>());

void clear_if_absent(const Library& library, const Import& import) {
    if (import.weak && wrapped_function(import.name) && is_in_probe(*import.slot) && !is_defined(import.name))
        redirect(library, import, nullptr);
}

/// The symbols cannot be indirect from the start: the libraries that a program is linked to are relocated
/// before the probe, and glibc then prints a warning for each of their references.
void make_absent_symbols_indirect(const Library& probe) {
    const Elf64_Sym* exported[max_wrapped] = {};
    const std::span<const WrappedFunction> wrapped = wrapped_functions();
    std::ranges::transform(wrapped, exported,
                           [&](const WrappedFunction& one) { return find_export(probe, one.name); });
    const auto [first, last] = std::ranges::minmax(std::span(exported, wrapped.size()));
    // All symbols are changed in one copy, since each change of a read-only page costs two system calls.
    Elf64_Sym changed[2 * max_wrapped];
    if (!first || last - first >= std::ssize(changed)) return;
    std::copy(first, last + 1, changed);
    for (std::size_t number = 0; number < wrapped.size(); ++number) {
        if (is_defined(wrapped[number].name)) continue;
        Elf64_Sym& symbol = changed[exported[number] - first];
        exported_wrappers[number] = reinterpret_cast<void*>(probe.dlpi_addr + symbol.st_value);
        symbol.st_info = ELF64_ST_INFO(STB_GLOBAL, STT_GNU_IFUNC);
        symbol.st_value = reinterpret_cast<std::uintptr_t>(resolvers[number]) - probe.dlpi_addr;
    }
    overwrite(probe, first, std::as_bytes(std::span(changed, last - first + 1)));
}

}  // namespace

void hide_absent_functions() {
    for_each_library([](const Library& library) {
        if (holds(library, exported_wrappers)) {
            make_absent_symbols_indirect(library);
        } else {
            for_each_import(library, clear_if_absent);
        }
    });
}

}  // namespace nccl_diag::probe
