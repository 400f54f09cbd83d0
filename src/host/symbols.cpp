#include "host/symbols.h"

#include <cxxabi.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string_view>

#include "util/transform.h"

namespace nccl_diag {
namespace {

constexpr std::size_t max_name_length = 200;

std::string demangled(const std::string& symbol) {
    char* text =
        symbol.starts_with("_Z") ? abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr) : nullptr;
    std::string name = text != nullptr ? text : symbol;
    std::free(text);
    return name;
}

/// How much of `rest` is an operator's name, whose brackets are not to be matched.
std::size_t operator_length(std::string_view rest) {
    constexpr std::string_view keyword = "operator";
    if (!rest.starts_with(keyword)) return 0;
    const std::string_view after = rest.substr(keyword.size());
    if (after.starts_with("()") || after.starts_with("[]")) return keyword.size() + 2;
    if (after.starts_with(' ')) return keyword.size() + 1;
    return keyword.size() + std::min(after.find_first_not_of("<>=-"), after.size());
}

/// Lower is better. Of several names for one function, `flock` is better than `__flock`, and `ncclSend` than
/// `pncclSend`.
auto name_rank(const char* name) {
    return std::pair(std::strspn(name, "_"), std::strcspn(name, "@"));
}

std::string module_name(Dwfl_Module* module) {
    std::string_view path =
        dwfl_module_info(module, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr);
    if (path.starts_with("[vdso")) return "[vdso]";
    path = path.substr(0, path.rfind(" (deleted)"));
    return std::string(path.substr(path.rfind('/') + 1));
}

Dwarf_Die* unit_at(Dwfl_Module* module, std::uint64_t address, Dwarf_Addr& bias) {
    Dwarf_Die* unit = dwfl_module_addrdie(module, address, &bias);
    if (unit != nullptr && dwarf_haspc(unit, address - bias) > 0) return unit;
    // Clang writes no index of addresses.
    unit = nullptr;
    while ((unit = dwfl_module_nextcu(module, unit, &bias)) != nullptr) {
        if (dwarf_haspc(unit, address - bias) > 0) break;
    }
    return unit;
}

/// Appends the inlined calls within `scope` that cover `address`, outermost first.
bool find_inlined(Dwarf_Die scope, Dwarf_Addr address, std::vector<Dwarf_Die>& calls) {
    Dwarf_Die child;
    for (int end = dwarf_child(&scope, &child); end == 0; end = dwarf_siblingof(&child, &child)) {
        const int tag = dwarf_tag(&child);
        if (tag == DW_TAG_namespace && find_inlined(child, address, calls)) return true;
        const bool code =
            tag == DW_TAG_subprogram || tag == DW_TAG_inlined_subroutine || tag == DW_TAG_lexical_block;
        if (!code || dwarf_haspc(&child, address) <= 0) continue;
        if (tag == DW_TAG_inlined_subroutine) calls.push_back(child);
        find_inlined(child, address, calls);
        return true;
    }
    return false;
}

std::string inlined_name(Dwarf_Die& call) {
    for (const unsigned kind : {DW_AT_linkage_name, DW_AT_name}) {
        Dwarf_Attribute attribute;
        const char* name = dwarf_formstring(dwarf_attr_integrate(&call, kind, &attribute));
        if (name != nullptr) return plain_function_name(name);
    }
    return {};
}

Dwarf_Word number_of(Dwarf_Die& die, unsigned kind) {
    Dwarf_Attribute attribute;
    Dwarf_Word value = 0;
    dwarf_formudata(dwarf_attr(&die, kind, &attribute), &value);
    return value;
}

void place(Frame& frame, const char* file, int line) {
    frame.file = file != nullptr ? file : "";
    frame.line = line;
}

void add_source(std::vector<Frame>& frames, Dwarf_Die* unit, Dwarf_Addr address) {
    std::vector<Dwarf_Die> calls;
    find_inlined(*unit, address, calls);
    Dwarf_Files* files = nullptr;
    dwarf_getsrcfiles(unit, &files, nullptr);
    for (Dwarf_Die& call : calls) {
        place(frames.back(), dwarf_filesrc(files, number_of(call, DW_AT_call_file), nullptr, nullptr),
              static_cast<int>(number_of(call, DW_AT_call_line)));
        frames.push_back({.function = inlined_name(call), .module = frames.front().module});
    }
    if (Dwarf_Line* line = dwarf_getsrc_die(unit, address)) {
        int number = 0;
        dwarf_lineno(line, &number);
        place(frames.back(), dwarf_linesrc(line, nullptr, nullptr), number);
    }
}

}  // namespace

std::string plain_function_name(const std::string& symbol) {
    const std::string full = demangled(symbol.substr(0, symbol.find_first_of("@.")));
    std::string name;
    int depth = 0;
    for (std::size_t at = 0; at < full.size(); ++at) {
        const std::string_view rest = std::string_view(full).substr(at);
        if (const std::size_t length = operator_length(rest)) {
            if (depth == 0) name += rest.substr(0, length);
            at += length - 1;
        } else if (std::strchr("<([", rest[0]) != nullptr) {
            ++depth;
        } else if (std::strchr(">)]", rest[0]) != nullptr) {
            depth = std::max(depth - 1, 0);
        } else if (depth == 0 && rest.starts_with(" const")) {
            at += std::strlen(" const") - 1;
        } else if (depth == 0 && rest[0] == ' ') {
            // What came before was a return type, unless only a qualifier or template arguments follow.
            if (rest.size() > 1 && rest[1] != '&' && rest[1] != '<') name.clear();
        } else if (depth == 0 && (rest[0] != ':' || !(name.empty() || name.ends_with("::")))) {
            name += rest[0];  // The colons left by an anonymous namespace are dropped.
        }
    }
    return name.substr(0, max_name_length);
}

std::vector<Frames> frames_in_file(const std::string& path, const std::vector<std::uint64_t>& addresses) {
    static constexpr Dwfl_Callbacks callbacks{.find_elf = dwfl_build_id_find_elf,
                                              .find_debuginfo = dwfl_standard_find_debuginfo};
    unsetenv("DEBUGINFOD_URLS");  // Or libdw would wait for downloads.
    const std::unique_ptr<Dwfl, void (*)(Dwfl*)> session(dwfl_begin(&callbacks), dwfl_end);
    dwfl_report_elf(session.get(), path.c_str(), path.c_str(), -1, 0, true);
    dwfl_report_end(session.get(), nullptr, nullptr);
    Symbols symbols(session.get());
    return transformed(addresses, [&](std::uint64_t address) {
        const Frame& frame = symbols.frame_at(address);
        const std::vector<Frame> with_lines = symbols.source_frames_at(address, frame);
        return with_lines.empty() ? Frames{frame} : Frames(with_lines);
    });
}

const Symbols::Symbol* Symbols::symbol_at(std::uint64_t address) {
    Dwfl_Module* module = dwfl_addrmodule(session_, address);
    if (module == nullptr) return nullptr;
    // libdw decodes the whole table at every look-up, and PyTorch's holds hundreds of thousands.
    const auto [table, fresh] = tables_.try_emplace(module);
    for (int index = 1, count = fresh ? dwfl_module_getsymtab(module) : 0; index < count; ++index) {
        GElf_Sym symbol;
        GElf_Addr start = 0;
        const char* name = dwfl_module_getsym_info(module, index, &symbol, &start, nullptr, nullptr, nullptr);
        if (name == nullptr || GELF_ST_TYPE(symbol.st_info) != STT_FUNC) continue;
        table->second.push_back({start, symbol.st_size, name});
    }
    const Symbol* best = nullptr;
    for (const Symbol& symbol : table->second) {
        if (address - symbol.start >= symbol.size) continue;
        if (best == nullptr || name_rank(symbol.name) < name_rank(best->name)) best = &symbol;
    }
    return best;
}

std::optional<std::uint64_t> Symbols::function_start(std::uint64_t address) {
    const Symbol* symbol = symbol_at(address);
    return symbol != nullptr ? std::optional(symbol->start) : std::nullopt;
}

Frame Symbols::unnamed_frame_at(std::uint64_t address) const {
    Dwfl_Module* module = dwfl_addrmodule(session_, address);
    if (module == nullptr) return {};
    Dwarf_Addr start = 0;
    dwfl_module_info(module, nullptr, &start, nullptr, nullptr, nullptr, nullptr, nullptr);
    const std::string name = module_name(module);
    return {.function = fmt::format("{}+{:#x}", name, address - start), .module = name};
}

const Frame& Symbols::frame_at(std::uint64_t address) {
    const auto [entry, fresh] = named_.try_emplace(address);
    Frame& frame = entry->second;
    Dwfl_Module* module = fresh ? dwfl_addrmodule(session_, address) : nullptr;
    if (module == nullptr) return frame;
    frame.module = module_name(module);
    if (const Symbol* symbol = symbol_at(address)) frame.function = plain_function_name(symbol->name);
    return frame;
}

std::vector<Frame> Symbols::source_frames_at(std::uint64_t address, Frame frame) {
    Dwfl_Module* module = dwfl_addrmodule(session_, address);
    Dwarf_Addr bias = 0;
    if (module == nullptr || dwfl_module_getdwarf(module, &bias) == nullptr) return {};
    // A separate debugging file also has the symbols that were stripped from the module.
    if (frame.function.empty()) frame.function = frame_at(address).function;
    std::vector<Frame> frames{std::move(frame)};
    if (Dwarf_Die* unit = unit_at(module, address, bias)) add_source(frames, unit, address - bias);
    return frames;
}

}  // namespace nccl_diag
