#include "probe/log_copy.h"

#include <strings.h>

#include <algorithm>
#include <cstdarg>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "probe/agent_link.h"
#include "probe/elf.h"
#include "probe/log_stream.h"
#include "probe/routes.h"
#include "probe/session.h"

namespace nccl_diag::probe {
namespace {

/// What NCCL is given as its log file when the user has asked for none.
char no_file[] = "/dev/null";
char info_level[] = "INFO";

int loaded_release = 0;
bool is_rccl = false;
bool opens_files = false;
/// The file that we have just named to NCCL as its log, and that it opens next. NCCL's lock guards these.
const char* awaited_file = nullptr;
UserLog awaited_level = UserLog::everything;

bool is_set(const char* name) {
    const char* value = std::getenv(name);
    return value && *value != '\0';
}

/// What the user is to see. We raise NCCL's level only where we can reproduce exactly what theirs shows.
UserLog user_log_level() {
    const char* level = std::getenv("NCCL_DEBUG");
    const auto is = [&](const char* name) { return strcasecmp(level ? level : "", name) == 0; };
    if (is_set("NCCL_DEBUG_LEVELS")) return UserLog::everything;
    if (is("") || is("NONE") || is("OFF") || is("0")) return UserLog::nothing;
    if (is_rccl || !is_known_release(loaded_release) || is_set("NCCL_WARN_ENABLE_DEBUG_INFO") ||
        is_set("NCCL_DEBUG_TIMESTAMP_LEVELS"))
        return UserLog::everything;
    return is("VERSION") ? UserLog::version : is("WARN") ? UserLog::warnings : UserLog::everything;
}

char* getenv_for_nccl(const char* name) {
    char* value = std::getenv(name);
    const std::string_view asked = name;
    if (asked != "NCCL_DEBUG" && asked != "NCCL_DEBUG_SUBSYS" && asked != "NCCL_DEBUG_FILE") return value;
    const UserLog level = user_log_level();
    const bool raised = level != UserLog::everything;
    // A later release may open its log by other means, and the user's lines must not depend on our guess.
    if ((!raised && !is_known_release(loaded_release)) || !start_session()) return value;
    if (asked == "NCCL_DEBUG") return raised ? info_level : value;
    // The user's NCCL_DEBUG_SUBSYS has no effect below INFO, but at INFO it could log every call.
    if (asked == "NCCL_DEBUG_SUBSYS") return raised ? nullptr : value;
    awaited_level = level;
    // NCCL opens the user's file only from level WARN on.
    char* file = level >= UserLog::warnings && is_set(name) ? value : no_file;
    awaited_file = file;
    return file;
}

FILE* fopen_for_nccl(const char* path, const char* mode) {
    // NCCL has replaced %h and %p by now.
    const char* awaited = mode[0] == 'w' ? awaited_file : nullptr;
    if (!awaited || std::strncmp(path, awaited, std::strcspn(awaited, "%")) != 0)
        return std::fopen(path, mode);
    awaited_file = nullptr;
    FILE* user_file = awaited == no_file ? nullptr : std::fopen(path, mode);
    FILE* own = open_log_stream(user_file ? user_file : stdout, awaited_level, loaded_release);
    return own ? own : user_file;
}

/// Before 2.22, NCCL prints its version on stdout at any level, wherever its log goes.
bool is_unasked_version(std::string_view text) {
    return awaited_level == UserLog::nothing &&
           (text.starts_with("NCCL version ") || text.starts_with("RCCL version "));
}

int puts_for_nccl(const char* text) {
    return is_unasked_version(text) ? 0 : std::puts(text);
}

int print_unless_version(const char* format, va_list values) {
    char beginning[16];
    va_list copy;
    va_copy(copy, values);
    std::vsnprintf(beginning, sizeof beginning, format, copy);  // NOLINT(clang-analyzer-valist.Uninitialized)
    va_end(copy);
    return is_unasked_version(beginning) ? 0 : std::vprintf(format, values);
}

int printf_for_nccl(const char* format, ...) {
    va_list values;
    va_start(values, format);
    const int result = print_unless_version(format, values);
    va_end(values);
    return result;
}

int checked_printf_for_nccl(int /*strictness*/, const char* format, ...) {
    va_list values;
    va_start(values, format);
    const int result = print_unless_version(format, values);
    va_end(values);
    return result;
}

void redirect_output(const Library& library, const Import& import) {
    const std::string_view name = import.name;
    const auto to = [&](auto* function) {
        return redirect(library, import, reinterpret_cast<void*>(function));
    };
    if (name == "fopen" || name == "fopen64") opens_files = to(fopen_for_nccl);
    if (name == "puts") to(puts_for_nccl);
    if (name == "printf") to(printf_for_nccl);
    if (name == "__printf_chk") to(checked_printf_for_nccl);
}

void redirect_getenv(const Library& library, const Import& import) {
    if (std::strcmp(import.name, "getenv") == 0)
        redirect(library, import, reinterpret_cast<void*>(getenv_for_nccl));
}

}  // namespace

void ask_for_log(const void* function) {
    static ledger::Cell<bool> asked;
    const void* own_function =
        asked.get() || agent_pid() == 0 ? nullptr : sibling_of(function, "ncclGetVersion");
    if (!own_function) return;
    const int found_release = release_of(function);
    // The dynamic linker's lock makes a second thread wait here until the first is done.
    for_each_library([&](const Library& library) {
        if (!holds(library, own_function) || asked.get()) return;
        const char* slash = std::strrchr(library.dlpi_name, '/');
        const std::string_view file = slash ? slash + 1 : library.dlpi_name;
        is_rccl = file.starts_with("librccl");
        // A library that only contains NCCL may read NCCL_DEBUG for reasons of its own.
        if (is_rccl || file.starts_with("libnccl")) {
            loaded_release = found_release;
            for_each_import(library, redirect_output);
            if (opens_files) for_each_import(library, redirect_getenv);
        }
        asked.set(true);
    });
}

}  // namespace nccl_diag::probe
