// Preloaded into an srun that lacks --async, it tells plugins that this option has been given.
#include <dlfcn.h>

#include <string_view>

extern "C" bool slurm_option_isset(void* options, const char* name) {
    const auto real = reinterpret_cast<decltype(&slurm_option_isset)>(dlsym(RTLD_NEXT, "slurm_option_isset"));
    return std::string_view(name) == "async" || (real != nullptr && real(options, name));
}
