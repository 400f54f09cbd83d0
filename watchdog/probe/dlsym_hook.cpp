// JAX, ctypes and others take NCCL's functions from a library handle, which bypasses preloaded symbols.
// CUDA's runtime takes the driver's functions in the same way.

#include "probe/driver_hooks.h"
#include "probe/libc.h"
#include "probe/loaded.h"
#include "probe/log_copy.h"
#include "probe/routes.h"

namespace nccl_diag::probe {
namespace {

/// This avoids the C library, which a sanitizer may not yet be ready to intercept.
bool is_nccl_name(const char* name) {
    return name && name[0] == 'n' && name[1] == 'c' && name[2] == 'c' && name[3] == 'l';
}

bool is_driver_name(const char* name) {
    return name && name[0] == 'c' && name[1] == 'u' && name[2] >= 'A' && name[2] <= 'Z';
}

void* look_up_in_driver(void* handle, const char* name) {
    return hooked_driver_function(name, look_up(handle, name));
}

/// Fails, and leaves a message for dlerror, as the lookup would have without the probe's own symbol.
void* report_absent(void* /*handle*/, const char* name) {
    return look_up(RTLD_NEXT, name);
}

void* look_up_wrapped(void* handle, const char* name) {
    void* found = look_up(handle, name);
    if (!found) return nullptr;
    const KeepErrno keep;
    // The program's own handle searches the global scope.
    if (is_in_probe(found)) return look_up(RTLD_NEXT, name) ? found : nullptr;
    ask_for_log(found);
    // A wrapper stands for one function. Another copy of NCCL goes unwrapped.
    const WrappedFunction& wrapped = *wrapped_function(name);
    wrapped.target->replace(nullptr, found);
    return wrapped.target->get() == found ? wrapped.wrapper : found;
}

bool exists_without_probe(void* handle, const char* name, const void* caller) {
    if (handle == RTLD_NEXT) return definitions_of(name, Among::after_probe).count > 0;
    return !is_in_probe(look_up(RTLD_DEFAULT, name)) || look_up(RTLD_NEXT, name) ||
           look_up_near(caller, name);
}

}  // namespace

/// The function that the stub below jumps to, with dlsym's own arguments and return address.
extern "C" __attribute__((used)) Dlsym nccl_diag_choose_dlsym(void* handle, const char* name,
                                                              const void* caller) {
    const bool in_library = handle != RTLD_DEFAULT && handle != RTLD_NEXT;
    if (in_library && is_driver_name(name) && is_hooked_in_driver(name)) return look_up_in_driver;
    if (!is_nccl_name(name) || !wrapped_function(name)) return next_dlsym();
    const KeepErrno keep;
    if (definitions_of(name, Among::all).count == 0) return report_absent;
    if (in_library) return look_up_wrapped;
    return exists_without_probe(handle, name, caller) ? next_dlsym() : report_absent;
}

}  // namespace nccl_diag::probe

// glibc takes the origin of RTLD_NEXT and RTLD_DEFAULT from the return address, so the hook must jump and not
// call. No compiler that we support promises that.
asm(R"(
    .pushsection .text.dlsym, "ax", %progbits
    .globl dlsym
    .type dlsym, %function
    .p2align 4
dlsym:
    .cfi_startproc
)"
#if defined(__x86_64__)
    R"(
    endbr64
    mov (%rsp), %rdx
    sub $24, %rsp
    .cfi_adjust_cfa_offset 24
    mov %rdi, (%rsp)
    mov %rsi, 8(%rsp)
    call nccl_diag_choose_dlsym
    mov (%rsp), %rdi
    mov 8(%rsp), %rsi
    add $24, %rsp
    .cfi_adjust_cfa_offset -24
    jmp *%rax
)"
#else
    R"(
    hint #34  // bti c
    stp x29, x30, [sp, #-32]!
    .cfi_adjust_cfa_offset 32
    .cfi_rel_offset x29, 0
    .cfi_rel_offset x30, 8
    mov x29, sp
    stp x0, x1, [sp, #16]
    mov x2, x30
    bl nccl_diag_choose_dlsym
    mov x16, x0
    ldp x0, x1, [sp, #16]
    ldp x29, x30, [sp], #32
    .cfi_adjust_cfa_offset -32
    .cfi_restore x29
    .cfi_restore x30
    br x16
)"
#endif
    R"(
    .cfi_endproc
    .size dlsym, . - dlsym
    .popsection
)");
