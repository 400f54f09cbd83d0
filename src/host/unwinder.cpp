#include "host/unwinder.h"

#include <elfutils/libdwfl.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "host/containers.h"
#include "host/processes.h"

namespace nccl_diag {
namespace {

constexpr std::size_t max_calls = 512;

std::optional<std::uint64_t> copied_word(const ThreadSnapshot& snapshot, std::uint64_t address) {
    std::uint64_t word = 0;
    const std::uint64_t offset = address - snapshot.stack_start;
    if (offset >= snapshot.stack.size() || snapshot.stack.size() - offset < sizeof word) return std::nullopt;
    std::memcpy(&word, snapshot.stack.data() + offset, sizeof word);
    return word;
}

int add_call(Dwfl_Frame* frame, void* list) {
    auto& calls = *static_cast<std::vector<Call>*>(list);
    Dwarf_Addr pc = 0;
    bool executing = false;
    if (!dwfl_frame_pc(frame, &pc, &executing)) return DWARF_CB_ABORT;
    Call call{.address = executing ? pc : pc - 1};
    for (unsigned number = 0; number < register_count; ++number) {
        if (Dwarf_Word value = 0; dwfl_frame_reg(frame, number, &value) == 0) call.registers[number] = value;
    }
    // On x86-64 libdw forgets rbx, alone of the preserved registers, across a function that leaves it be.
    auto& first = call.registers[preserved_registers.front()];
    if (!first && call.registers[preserved_registers.back()] && !calls.empty()) {
        first = calls.back().registers[preserved_registers.front()];
    }
    calls.push_back(std::move(call));
    return calls.size() < max_calls ? DWARF_CB_OK : DWARF_CB_ABORT;
}

}  // namespace

struct UnwinderCallbacks {
    /// Looks within the process's own root first, which in a container is not ours.
    static int find_elf(Dwfl_Module* module, void** user, const char* name, Dwarf_Addr base, char** file,
                        Elf** elf) {
        const std::string path = ProcessTable().path(static_cast<Unwinder*>(*user)->pid_, "root") + name;
        struct stat found {};
        if (stat(path.c_str(), &found) != 0 || !S_ISREG(found.st_mode)) {
            return dwfl_linux_proc_find_elf(module, user, name, base, file, elf);
        }
        *file = strdup(path.c_str());
        return open(path.c_str(), O_RDONLY | O_CLOEXEC);
    }

    static int find_no_debug_file(Dwfl_Module* /*module*/, void** /*user*/, const char* /*name*/,
                                  Dwarf_Addr /*base*/, const char* /*file*/, const char* /*link*/,
                                  GElf_Word /*checksum*/, char** /*found*/) {
        errno = 0;
        return -1;
    }

    static int adopt(Dwfl_Module* /*module*/, void** user, const char* /*name*/, Dwarf_Addr /*base*/,
                     void* self) {
        *user = self;
        return DWARF_CB_OK;
    }

    static pid_t next_thread(Dwfl* /*session*/, void* self, void** thread) {
        return std::exchange(*thread, self) == nullptr ? static_cast<Unwinder*>(self)->pid_ : 0;
    }

    static bool read_word(Dwfl* /*session*/, Dwarf_Addr address, Dwarf_Word* word, void* self) {
        const auto& unwinder = *static_cast<Unwinder*>(self);
        if (const auto copied = copied_word(*unwinder.walked_, address)) {
            *word = *copied;
            return true;
        }
        const std::string live = read_memory(unwinder.pid_, address, sizeof *word);
        std::memcpy(word, live.data(), live.size());
        return live.size() == sizeof *word;
    }

    static bool set_registers(Dwfl_Thread* thread, void* self) {
        const ThreadSnapshot& snapshot = *static_cast<Unwinder*>(self)->walked_;
        for (unsigned number = 0; number < register_count; ++number) {
            if (const auto value = snapshot.registers[number]) {
                dwfl_thread_state_registers(thread, static_cast<int>(number), 1, &*value);
            }
        }
        dwfl_thread_state_register_pc(thread, snapshot.pc);
        return true;
    }

    /// Where separate debugging files are sought. libdw reads it through a pointer that outlives a session.
    static inline std::string debug_folders;
    static inline char* debug_folders_text = nullptr;

    static constexpr Dwfl_Callbacks own_files{.find_elf = find_elf, .find_debuginfo = find_no_debug_file};
    static constexpr Dwfl_Callbacks all_files{.find_elf = find_elf,
                                              .find_debuginfo = dwfl_standard_find_debuginfo,
                                              .debuginfo_path = &debug_folders_text};
    static constexpr Dwfl_Thread_Callbacks threads{
        .next_thread = next_thread, .memory_read = read_word, .set_initial_registers = set_registers};
};

Unwinder::Unwinder(int pid, DebugFiles debug_files)
    : pid_(pid),
      session_(dwfl_begin(debug_files == DebugFiles::sought ? &UnwinderCallbacks::all_files
                                                            : &UnwinderCallbacks::own_files),
               dwfl_end),
      symbols_(session_.get()) {
    unsetenv("DEBUGINFOD_URLS");  // Or libdw would wait for downloads.
    UnwinderCallbacks::debug_folders = ":.debug:" + container_root(pid) + "/usr/lib/debug";
    UnwinderCallbacks::debug_folders_text = UnwinderCallbacks::debug_folders.data();
    dwfl_linux_proc_report(session_.get(), pid);
    dwfl_report_end(session_.get(), nullptr, nullptr);
    dwfl_getmodules(session_.get(), UnwinderCallbacks::adopt, this, 0);
    dwfl_attach_state(session_.get(), nullptr, pid, &UnwinderCallbacks::threads, this);
}

StackSample Unwinder::unwind(ThreadSnapshot snapshot) {
    StackSample sample{.snapshot = std::move(snapshot)};
    sample.calls = walk(sample.snapshot);
    sample.whole = is_entry_point(sample.calls.front().address);
    if (!sample.whole && !sample.snapshot.registers[frame_pointer]) find_frame_pointer(sample);
    for (Call& call : sample.calls) {
        call.frames = {symbols_.unnamed_frame_at(call.address)};
    }
    return sample;
}

std::vector<Call> Unwinder::walk(const ThreadSnapshot& snapshot) {
    std::vector<Call> calls;
    walked_ = &snapshot;
    dwfl_getthread_frames(session_.get(), pid_, add_call, &calls);
    if (calls.empty()) calls.push_back({.address = snapshot.pc, .registers = snapshot.registers});
    std::ranges::reverse(calls);
    return calls;
}

/// libdw ends a walk the same way at the entry point and where it lacks a register.
bool Unwinder::is_entry_point(std::uint64_t address) const {
    Dwarf_Addr bias = 0;
    Dwarf_CFI* table = dwfl_module_eh_cfi(dwfl_addrmodule(session_.get(), address), &bias);
    Dwarf_Frame* frame = nullptr;
    if (table == nullptr || dwarf_cfi_addrframe(table, address - bias, &frame) != 0) return false;
    std::array<Dwarf_Op, 3> capacity{};
    Dwarf_Op* rule = nullptr;
    std::size_t length = 0;
    const int return_register = dwarf_frame_info(frame, nullptr, nullptr, nullptr);
    const bool undefined =
        dwarf_frame_register(frame, return_register, capacity.data(), &rule, &length) == 0 && length == 0 &&
        rule != nullptr;
    std::free(frame);
    return undefined;
}

/// Whether an x86-64 call instruction ends at `address`.
bool Unwinder::follows_call(std::uint64_t address) const {
    constexpr std::size_t max_length = 7;
    if (dwfl_addrmodule(session_.get(), address) == nullptr) return false;
    const std::string code = read_memory(pid_, address - max_length, max_length);
    if (code.size() != max_length) return false;
    if (code[max_length - 5] == '\xe8') return true;
    return std::ranges::any_of(std::array{2, 3, 4, 6, 7}, [&](int length) {
        return code[max_length - length] == '\xff' && (code[max_length - length + 1] & 0x38) == 0x10;
    });
}

/// What the x86-64 prologue of the function at `address` takes from the stack pointer.
std::optional<std::uint64_t> Unwinder::size_of_locals(std::uint64_t address) {
    const auto start = symbols_.function_start(address);
    if (!start) return std::nullopt;
    const std::string code = read_memory(pid_, *start, std::min<std::uint64_t>(address - *start, 64));
    const std::size_t small = code.find("\x48\x83\xec");  // sub $imm8, %rsp
    const std::size_t large = code.find("\x48\x81\xec");  // sub $imm32, %rsp
    if (small == large) return 0;
    const std::string operand = small < large ? code.substr(small + 3, 1) : code.substr(large + 3, 4);
    std::uint64_t size = 0;
    std::memcpy(&size, operand.data(), operand.size());
    return size;
}

/// Without a stop the frame pointer is unknown, and the walk has ended at the first function that needs it.
/// It points above that function's locals, just below a return address from which the walk can be finished.
void Unwinder::find_frame_pointer(StackSample& sample) {
    constexpr std::uint64_t saved_registers = 48;
    constexpr std::uint64_t max_distance = 128 << 10;
    const auto top = sample.calls.front().registers[stack_pointer];
    if (!top) return;
    const auto locals = size_of_locals(sample.calls.front().address);
    const std::uint64_t lowest = *top + locals.value_or(0);
    for (std::uint64_t candidate = lowest; candidate < lowest + max_distance; candidate += 8) {
        const auto return_address = copied_word(sample.snapshot, candidate + 8);
        if (!return_address) break;
        if (!follows_call(*return_address)) continue;
        sample.snapshot.registers[frame_pointer] = candidate;
        std::vector<Call> calls = walk(sample.snapshot);
        sample.snapshot.registers[frame_pointer].reset();
        if (!is_entry_point(calls.front().address)) continue;
        sample.calls = std::move(calls);
        sample.whole = locals && candidate <= lowest + saved_registers;
        break;
    }
}

}  // namespace nccl_diag
