#include "probe/interpreter.h"

#include <unistd.h>

#include "probe/loaded.h"

namespace nccl_diag::probe {
namespace {

/// Null unless exactly one library defines it: of two interpreters, we could not tell which a thread runs.
template <typename Pointer>
Pointer symbol(const char* name) {
    const Definitions definitions = definitions_of(name, Among::all);
    return reinterpret_cast<Pointer>(definitions.count == 1 ? definitions.found[0].address : nullptr);
}

/// 0 for an alpha or a beta, whose layout may still change.
std::uint64_t minor_release() {
    constexpr unsigned long release_candidate = 0xc0;
    const auto* version = symbol<const unsigned long*>("Py_Version");
    // Py_NewRef came with 3.10, and Py_Version with 3.11.
    if (!version) return symbol<void*>("Py_NewRef") ? 10 : 0;
    return *version >> 24 == 3 && (*version & 0xf0) >= release_candidate ? *version >> 16 & 0xff : 0;
}

}  // namespace

ledger::PythonReader Interpreter::reader() const {
    return {getpid(), *layout};
}

Interpreter find_interpreter() {
    // Free-threaded builds have the first, and debugging builds the second. Their objects are laid out
    // otherwise.
    if (symbol<void*>("_Py_DecRefShared") || symbol<void*>("_Py_NegativeRefcount")) return {};
    Interpreter python{.layout = ledger::python_layout(minor_release()),
                       .this_thread = symbol<std::uintptr_t (*)()>("PyGILState_GetThisThreadState"),
                       .is_finalizing = symbol<int (*)()>("Py_IsFinalizing"),
                       .line_at = symbol<int (*)(std::uintptr_t, int)>("PyCode_Addr2Line")};
    if (!python.is_finalizing) python.is_finalizing = symbol<int (*)()>("_Py_IsFinalizing");
    return python.layout && python.this_thread && python.is_finalizing && python.line_at ? python
                                                                                         : Interpreter{};
}

}  // namespace nccl_diag::probe
