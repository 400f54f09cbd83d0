#include "host/libraries.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "host/child.h"
#include "host/text.h"
#include "posix/files.h"

namespace nccl_diag {
namespace {

std::string own_variable(const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr ? value : "";
}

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
    const std::string preloaded = own_variable("LD_PRELOAD");
    for (const auto entry : pieces_of(preloaded, ": ")) {
        if (entry.find("ccl.so") != std::string_view::npos) candidates.emplace_back(entry);
    }
    add_python_packages(candidates, own_variable("VIRTUAL_ENV"));
    add_python_packages(candidates, own_variable("CONDA_PREFIX"));
    candidates.insert(candidates.end(), {"libnccl.so.2", "librccl.so.1"});
    const std::string programs = own_variable("PATH");
    for (const auto folder : pieces_of(programs, ":")) {
        if (folder.ends_with("/bin"))
            add_python_packages(candidates, std::string(folder.substr(0, folder.size() - 4)));
    }
    return candidates;
}

/// "VERSION PATH", or empty.
std::string ask_nccl_version() {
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
        return fmt::format("{}.{}.{} {}", code / major, code % major / 100, code % 100, where.dli_fname);
    }
    return "";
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
      cache_(read_file(root + "/etc/ld.so.cache").value_or("")) {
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

std::optional<InstalledNccl> installed_nccl(Seconds allowed) {
    Child child(allowed, ask_nccl_version);
    child.wait();
    const std::string answer = child.result().value_or("");
    const auto blank = answer.find(' ');
    if (blank == std::string::npos) return std::nullopt;
    return InstalledNccl{answer.substr(blank + 1), answer.substr(0, blank),
                         answer.find("librccl") != std::string::npos};
}

}  // namespace nccl_diag
