// NCCL's variables, its log and the failures that end up there.
#pragma once

#include <nccl.h>

#include <cstdint>

namespace standin {

/// A variable, from the environment or NCCL's configuration files.
const char* setting(const char* name);
int64_t integer_setting(const char* name, int64_t otherwise);

enum class Level { none, version, warn, info, abort, trace };

namespace subsystem {
constexpr unsigned long init = 1, coll = 2, net = 0x10, graph = 0x20, env = 0x80, bootstrap = 0x1000,
                        all = ~0UL;
}

Level log_level();
const char* last_warning();

[[gnu::format(printf, 2, 3)]] void info(unsigned long subsystems, const char* format, ...);
/// `where` is the file and line at which the real library says it.
[[gnu::format(printf, 2, 3)]] void warn(const char* where, const char* format, ...);
void show_version();
/// The logger that plugins are given.
void plugin_log(int level, unsigned long subsystems, const char* file, int line, const char* format, ...);

/// Unwinds to the public call or thread that reports `result`.
struct Failure {
    ncclResult_t result;
};

[[noreturn, gnu::format(printf, 3, 4)]] void fail(ncclResult_t result, const char* where, const char* format,
                                                  ...);

template <class Function>
ncclResult_t result_of(const Function& function) {
    try {
        function();
        return ncclSuccess;
    } catch (const Failure& failure) {
        return failure.result;
    }
}

}  // namespace standin
