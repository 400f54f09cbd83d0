#include "probe/loaded.h"

#include <link.h>

#include <cstdint>
#include <cstring>

#include "probe/libc.h"

namespace nccl_diag::probe {
namespace {

struct SymbolTables {
    const Elf64_Sym* symbols = nullptr;
    const char* names = nullptr;
    const std::uint32_t* gnu_hash = nullptr;
    const std::uint32_t* sysv_hash = nullptr;
};

template <typename Visit>
void for_each_library(Visit visit) {
    dl_iterate_phdr(
        [](dl_phdr_info* library, std::size_t, void* data) {
            (*static_cast<Visit*>(data))(*library);
            return 0;
        },
        &visit);
}

bool holds(const dl_phdr_info& library, const void* address) {
    const auto offset = reinterpret_cast<std::uintptr_t>(address) - library.dlpi_addr;
    for (int i = 0; i < library.dlpi_phnum; ++i) {
        const Elf64_Phdr& segment = library.dlpi_phdr[i];
        if (segment.p_type == PT_LOAD && offset - segment.p_vaddr < segment.p_memsz) return true;
    }
    return false;
}

const Elf64_Dyn* dynamic_section(const dl_phdr_info& library) {
    for (int i = 0; i < library.dlpi_phnum; ++i) {
        const Elf64_Phdr& segment = library.dlpi_phdr[i];
        if (segment.p_type == PT_DYNAMIC) {
            return reinterpret_cast<const Elf64_Dyn*>(library.dlpi_addr + segment.p_vaddr);
        }
    }
    return nullptr;
}

SymbolTables tables_of(const dl_phdr_info& library) {
    SymbolTables tables;
    for (const Elf64_Dyn* entry = dynamic_section(library); entry && entry->d_tag != DT_NULL; ++entry) {
        const auto take = [&]<typename T>(const T*& table) {
            // The loader has made these absolute, unless the section is read-only.
            const Elf64_Addr value = entry->d_un.d_ptr;
            const bool absolute = holds(library, reinterpret_cast<const void*>(value));
            table = reinterpret_cast<const T*>(absolute ? value : value + library.dlpi_addr);
        };
        if (entry->d_tag == DT_SYMTAB) take(tables.symbols);
        if (entry->d_tag == DT_STRTAB) take(tables.names);
        if (entry->d_tag == DT_GNU_HASH) take(tables.gnu_hash);
        if (entry->d_tag == DT_HASH) take(tables.sysv_hash);
    }
    return tables;
}

bool defines(const SymbolTables& tables, std::uint32_t index, const char* name) {
    const Elf64_Sym& symbol = tables.symbols[index];
    return symbol.st_shndx != SHN_UNDEF && ELF64_ST_BIND(symbol.st_info) != STB_LOCAL &&
           ELF64_ST_TYPE(symbol.st_info) != STT_GNU_IFUNC &&
           std::strcmp(tables.names + symbol.st_name, name) == 0;
}

const Elf64_Sym* find_by_gnu_hash(const SymbolTables& tables, const char* name) {
    std::uint32_t hash = 5381;
    for (const char* c = name; *c != '\0'; ++c) {
        hash = hash * 33 + static_cast<unsigned char>(*c);
    }
    const std::uint32_t bucket_count = tables.gnu_hash[0];
    const std::uint32_t first_hashed = tables.gnu_hash[1];
    if (bucket_count == 0) return nullptr;
    // Past the header and the Bloom filter's 64-bit words.
    const std::uint32_t* buckets = tables.gnu_hash + 4 + 2 * tables.gnu_hash[2];
    const std::uint32_t* chains = buckets + bucket_count;
    for (std::uint32_t i = buckets[hash % bucket_count]; i != 0; ++i) {
        const std::uint32_t link = chains[i - first_hashed];
        if ((link | 1) == (hash | 1) && defines(tables, i, name)) return &tables.symbols[i];
        if (link & 1) break;
    }
    return nullptr;
}

const Elf64_Sym* find_export(const dl_phdr_info& library, const char* name) {
    const SymbolTables tables = tables_of(library);
    if (!tables.symbols || !tables.names) return nullptr;
    if (tables.gnu_hash) return find_by_gnu_hash(tables, name);
    const std::uint32_t symbol_count = tables.sysv_hash ? tables.sysv_hash[1] : 0;
    for (std::uint32_t i = 0; i < symbol_count; ++i) {
        if (defines(tables, i, name)) return &tables.symbols[i];
    }
    return nullptr;
}

const char probe_marker = 0;

}  // namespace

bool Definitions::has(const void* address) const {
    for (std::size_t i = 0; i < count; ++i) {
        if (found[i].address == address) return true;
    }
    return false;
}

Definitions definitions_of(const char* name, Among among) {
    Definitions definitions{};
    bool wanted = among == Among::all;
    for_each_library([&](const dl_phdr_info& library) {
        if (holds(library, &probe_marker)) {
            wanted = true;
            return;
        }
        if (!wanted || definitions.count == Definitions::capacity) return;
        if (const Elf64_Sym* symbol = find_export(library, name)) {
            void* address = reinterpret_cast<void*>(library.dlpi_addr + symbol->st_value);
            definitions.found[definitions.count++] = {address, library.dlpi_name};
        }
    });
    return definitions;
}

const char* library_at(const void* address) {
    const char* path = nullptr;
    for_each_library([&](const dl_phdr_info& library) {
        if (holds(library, address)) path = library.dlpi_name;
    });
    return path;
}

bool is_in_probe(const void* address) {
    return library_at(address) == library_at(&probe_marker);
}

void* look_up_near(const void* address, const char* name) {
    const char* path = library_at(address);
    if (!path || *path == '\0') return nullptr;
    void* library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (!library) return nullptr;
    void* found = look_up(library, name);
    dlclose(library);
    return found;
}

}  // namespace nccl_diag::probe
