#include "nccl/log.h"

#include <pwd.h>
#include <strings.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdarg>
#include <cstring>
#include <ctime>
#include <fstream>
#include <sstream>

#include "gpu/gpu.h"
#include "nccl/release.h"

namespace standin {
namespace {

/// glibc 2.28, on which the wheel is tested, has no gettid().
int thread_id() {
    return static_cast<int>(syscall(SYS_gettid));
}

void load_file(const std::string& path) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
        const size_t equals = line.find('=');
        if (line.starts_with('#') || equals == std::string::npos) continue;
        setenv(line.substr(0, equals).c_str(), line.substr(equals + 1).c_str(), 0);
    }
}

void load_configuration() {
    const std::string name = release_imitated.old ? "rccl.conf" : "nccl.conf";
    const char* chosen = getenv("NCCL_CONF_FILE");
    if (chosen != nullptr && *chosen != '\0' && !release_imitated.old) {
        load_file(chosen);
    } else if (const passwd* user = getpwuid(getuid())) {
        load_file(user->pw_dir + ("/." + name));
    }
    load_file("/etc/" + name);
}

Level parse_level(const char* text) {
    constexpr std::array names = {"NONE", "VERSION", "WARN", "INFO", "ABORT", "TRACE"};
    for (size_t i = 0; text != nullptr && i < names.size(); ++i) {
        if (strcasecmp(text, names[i]) == 0) return static_cast<Level>(i);
    }
    return Level::none;
}

unsigned long parse_subsystems(const char* text) {
    constexpr std::array names = {"INIT",  "COLL", "P2P",   "SHM",  "NET",       "GRAPH", "TUNING",  "ENV",
                                  "ALLOC", "CALL", "PROXY", "NVLS", "BOOTSTRAP", "REG",   "PROFILE", "RAS"};
    if (text == nullptr) return subsystem::init | subsystem::env | subsystem::bootstrap;
    const bool inverted = *text == '^';
    unsigned long mask = 0;
    std::istringstream list(text + (inverted ? 1 : 0));
    for (std::string word; std::getline(list, word, ',');) {
        if (strcasecmp(word.c_str(), "ALL") == 0) mask = subsystem::all;
        for (size_t bit = 0; bit < names.size(); ++bit) {
            if (strcasecmp(word.c_str(), names[bit]) == 0) mask |= 1UL << bit;
        }
    }
    return inverted ? ~mask : mask;
}

FILE* open_log(const char* pattern, const char* host) {
    std::string path;
    for (const char* c = pattern; *c != '\0'; ++c) {
        if (c[0] != '%' || c[1] == '\0' || strchr("hp%", c[1]) == nullptr) {
            path += *c;
        } else {
            ++c;
            path += *c == 'h' ? host : *c == 'p' ? std::to_string(getpid()) : "%";
        }
    }
    FILE* file = fopen(path.c_str(), "w");
    if (file == nullptr) return stdout;
    setvbuf(file, nullptr, release_imitated.old ? _IONBF : _IOLBF, 0);
    return file;
}

struct Log {
    Level level = parse_level(setting("NCCL_DEBUG"));
    unsigned long subsystems = parse_subsystems(setting("NCCL_DEBUG_SUBSYS"));
    int pid = getpid();
    char host[256] = {};
    char last_warning[1024] = {};
    // As in NCCL, nothing flushes stdout.
    FILE* file = stdout;

    Log() {
        gethostname(host, sizeof host - 1);
        host[strcspn(host, ".")] = '\0';
        const char* pattern = setting("NCCL_DEBUG_FILE");
        if (pattern != nullptr && level >= Level::warn) file = open_log(pattern, host);
    }
};

Log& the_log() {
    static Log log;
    return log;
}

void write_line(Level level, unsigned long subsystems, const char* where, const char* format,
                va_list values) {
    Log& log = the_log();
    const bool shown = level <= log.level && (subsystems & log.subsystems) != 0;
    if (!shown && level != Level::warn) return;
    char message[sizeof log.last_warning];
    vsnprintf(message, sizeof message, format, values);
    if (level == Level::warn) memcpy(log.last_warning, message, sizeof message);
    if (!shown) return;
    if (level != Level::warn) {
        fprintf(log.file, "%s:%d:%d [%d] NCCL INFO %s\n", log.host, log.pid, thread_id(), current_device(),
                message);
        return;
    }
    char stamp[32] = {};
    const time_t now = time(nullptr);
    tm local{};
    if (!release_imitated.old) strftime(stamp, sizeof stamp, "[%F %T] ", localtime_r(&now, &local));
    fprintf(log.file, "\n%s%s:%d:%d [%d] %s NCCL WARN %s\n", stamp, log.host, log.pid, thread_id(),
            current_device(), where, message);
}

}  // namespace

const char* setting(const char* name) {
    static std::once_flag loaded;
    std::call_once(loaded, load_configuration);
    return getenv(name);
}

int64_t integer_setting(const char* name, int64_t otherwise) {
    const char* text = setting(name);
    return text != nullptr && *text != '\0' ? strtoll(text, nullptr, 0) : otherwise;
}

Level log_level() {
    return the_log().level;
}
const char* last_warning() {
    return the_log().last_warning;
}

void show_version() {
    if (release_imitated.old) {
        printf("%s\n", release_imitated.banner);
        fflush(stdout);
        if (the_log().file != stdout) info(subsystem::all, "%s", release_imitated.banner);
    } else if (log_level() <= Level::warn) {
        fprintf(the_log().file, "%s\n", release_imitated.banner);
    } else {
        info(subsystem::all, "%s", release_imitated.banner);
    }
}

void info(unsigned long subsystems, const char* format, ...) {
    va_list values;
    va_start(values, format);
    write_line(Level::info, subsystems, "", format, values);
    va_end(values);
}

void warn(const char* where, const char* format, ...) {
    va_list values;
    va_start(values, format);
    write_line(Level::warn, subsystem::all, where, format, values);
    va_end(values);
}

void fail(ncclResult_t result, const char* where, const char* format, ...) {
    va_list values;
    va_start(values, format);
    write_line(Level::warn, subsystem::all, where, format, values);
    va_end(values);
    info(subsystem::all, "%s -> %d", where, result);
    throw Failure{result};
}

void plugin_log(int level, unsigned long subsystems, const char* file, int line, const char* format, ...) {
    const std::string where = std::string(file != nullptr ? file : "") + ":" + std::to_string(line);
    va_list values;
    va_start(values, format);
    write_line(static_cast<Level>(level), subsystems, where.c_str(), format, values);
    va_end(values);
}

}  // namespace standin
