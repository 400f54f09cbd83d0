#include "host/libraries.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <gelf.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <stdexcept>

#include "host/fields.h"
#include "host/processes.h"
#include "util/files.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

void add_python_packages(std::vector<std::string>& candidates, const std::string& prefix) {
    if (prefix.empty()) return;
    for (const auto& name : folder_entries(prefix + "/lib")) {
        if (!name.starts_with("python")) continue;
        for (const char* packages : {"site-packages", "dist-packages"})
            candidates.push_back(
                fmt::format("{}/lib/{}/{}/nvidia/nccl/lib/libnccl.so.2", prefix, name, packages));
    }
}

std::vector<std::string> nccl_candidates() {
    std::vector<std::string> candidates;
    const std::string preloaded = getenv_text("LD_PRELOAD");
    for (const auto entry : pieces_of(preloaded, ": ")) {
        if (has(entry, "ccl.so")) candidates.emplace_back(entry);
    }
    add_python_packages(candidates, getenv_text("VIRTUAL_ENV"));
    add_python_packages(candidates, getenv_text("CONDA_PREFIX"));
    candidates.insert(candidates.end(), {"libnccl.so.2", "librccl.so.1"});
    const std::string programs = getenv_text("PATH");
    for (const auto folder : pieces_of(programs, ":")) {
        if (folder.ends_with("/bin"))
            add_python_packages(candidates, std::string(folder.substr(0, folder.size() - 4)));
    }
    return candidates;
}

std::optional<InstalledNccl> ask_nccl_version() {
    for (const auto& candidate : nccl_candidates()) {
        void* library = dlopen(candidate.c_str(), RTLD_LAZY);
        void* symbol = library != nullptr ? dlsym(library, "ncclGetVersion") : nullptr;
        int code = 0;
        Dl_info where{};
        if (symbol == nullptr || reinterpret_cast<int (*)(int*)>(symbol)(&code) != 0 ||
            dladdr(symbol, &where) == 0)
            continue;
        // The minor number has had two digits since 2.9.
        const int major = code < 10000 ? 1000 : 10000;
        return InstalledNccl{where.dli_fname,
                             fmt::format("{}.{}.{}", code / major, code % major / 100, code % 100),
                             has(where.dli_fname, "librccl")};
    }
    return std::nullopt;
}

/// The section .rodata, which is 1 MB of NCCL's 200. Empty if it cannot be read.
std::string constants_of(const std::string& library) {
    elf_version(EV_CURRENT);
    const Descriptor file(open(library.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    const std::unique_ptr<Elf, decltype(&elf_end)> elf(elf_begin(file.get(), ELF_C_READ, nullptr), elf_end);
    std::size_t section_names = 0;
    if (!elf || elf_getshdrstrndx(elf.get(), &section_names) != 0) return "";
    for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf.get(), section)) != nullptr;) {
        GElf_Shdr header{};
        if (gelf_getshdr(section, &header) == nullptr) continue;
        const char* name = elf_strptr(elf.get(), section_names, header.sh_name);
        if (name == nullptr || std::strcmp(name, ".rodata") != 0) continue;
        const Elf_Data* data = elf_rawdata(section, nullptr);
        if (data != nullptr && data->d_buf != nullptr) return {static_cast<char*>(data->d_buf), data->d_size};
    }
    return "";
}

/// A line for each name found. The linker may store a name as the end of a longer string, so only its own
/// end is certain.
std::string search_constants(const std::vector<std::string>& libraries,
                             const std::vector<std::string>& names) {
    std::string constants;
    for (const std::string& library : libraries)
        constants += constants_of(library);
    if (constants.empty()) throw std::runtime_error("no library could be read");
    std::string found;
    for (const std::string& name : names) {
        if (memmem(constants.data(), constants.size(), name.c_str(), name.size() + 1) != nullptr)
            found += name + '\n';
    }
    return found;
}

}  // namespace

std::string under_root(const std::string& root, const std::string& path) {
    return path.starts_with('/') ? root + path : path;
}

LibrarySearch::LibrarySearch(const std::string& library_path, const std::string& root)
    : root_(root),
      folders_{"/lib",
               "/lib64",
               "/usr/lib",
               "/usr/lib64",
               "/usr/lib/x86_64-linux-gnu",
               "/usr/lib/aarch64-linux-gnu"},
      cache_(file_text(root + "/etc/ld.so.cache")) {
    for (const auto folder : pieces_of(library_path, ":"))
        folders_.emplace_back(folder);
}

bool LibrarySearch::finds(const std::string& name) const {
    const auto readable = [&](const std::string& path) {
        return access(under_root(root_, path).c_str(), R_OK) == 0;
    };
    if (name.find('/') != std::string::npos) return readable(name);
    return cache_.find("/" + name + '\0') != std::string::npos ||
           std::ranges::any_of(folders_, [&](auto& folder) { return readable(folder + "/" + name); });
}

std::optional<InstalledNccl> installed_nccl(Seconds timeout) {
    return ChildReader<std::optional<InstalledNccl>>(timeout, ask_nccl_version).wait().value_or(std::nullopt);
}

std::optional<std::string> nccl_in_folders(std::string_view library_path) {
    for (const auto folder : pieces_of(library_path, ":")) {
        for (const char* name : {"libnccl.so.2", "librccl.so.1"}) {
            std::string path = fmt::format("{}/{}", folder, name);
            if (access(path.c_str(), R_OK) == 0) return path;
        }
    }
    return std::nullopt;
}

std::vector<std::string> mapped_nccl(int pid) {
    const std::string maps = file_text(ProcessTable().path(pid, "maps"));
    std::set<std::string> paths;
    for (const auto line : pieces_of(maps, "\n")) {
        const auto start = line.find('/');
        if (start == std::string_view::npos) continue;
        const auto name = line.substr(line.rfind('/') + 1);
        if ((name.starts_with("libnccl") || name.starts_with("librccl")) && !name.starts_with("libnccl-diag"))
            paths.emplace(line.substr(start));
    }
    return {paths.begin(), paths.end()};
}

std::optional<std::set<std::string>> names_held_by(const std::vector<std::string>& libraries,
                                                   const std::vector<std::string>& names, Seconds timeout) {
    Child child(timeout, [&] { return search_constants(libraries, names); });
    const std::optional<std::string>& answer = child.wait();
    if (!answer) return std::nullopt;
    const auto found = pieces_of(*answer, "\n");
    return std::set<std::string>(found.begin(), found.end());
}

}  // namespace nccl_diag
