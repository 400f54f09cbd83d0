#include "probe/routes.h"

#include <iterator>

#include "probe/libc.h"
#include "probe/loaded.h"
#include "probe/log_copy.h"
#include "probe/nccl_abi.h"

namespace nccl_diag::probe {

Route routes[std::size_t{1} << route_bits];

namespace {

constexpr std::size_t max_route_search_length = 32;

/// Routes are kept for good, so their library must be too.
void pin(const void* function) {
    static ledger::Cell<const char*> pinned;
    const char* path = library_at(function);
    if (pinned.get() != path && dlopen(path, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE)) pinned.set(path);
}

void* resolve(const char* name, const void* caller) {
    // Libraries loaded before the probe are skipped: the user's own wrappers, which call us, are among them.
    const Definitions candidates = definitions_of(name, Among::after_probe);
    if (candidates.count <= 1) return candidates.found[0].address;
    void* chosen = look_up(RTLD_NEXT, name);
    if (!chosen) chosen = look_up_near(caller, name);
    dlerror();
    return candidates.has(chosen) ? chosen : candidates.found[0].address;
}

}  // namespace

void* find_route(std::uint64_t site, const char* name, const void* caller) {
    Route* place = nullptr;
    for (std::size_t step = 0; step < max_route_search_length && !place; ++step) {
        Route& entry = routes[(first_route_of(site) + step) % std::size(routes)];
        if (entry.site.get() == site || entry.site.replace(0, site)) place = &entry;
    }
    if (place && place->target.get()) return place->target.get();

    const KeepErrno keep;
    void* target = resolve(name, caller);
    if (target) ask_for_log(target);
    if (target && place) {
        pin(target);
        place->target.set(target);
    }
    return target;
}

void* sibling_of(const void* function, const char* name) {
    const Definitions candidates = definitions_of(name, Among::after_probe);
    if (candidates.count == 1) return candidates.found[0].address;
    const char* library = library_at(function);
    for (std::size_t i = 0; i < candidates.count; ++i) {
        if (candidates.found[i].library == library) return candidates.found[i].address;
    }
    return nullptr;
}

int release_of(const void* function) {
    const auto get_version = reinterpret_cast<Result (*)(int*)>(sibling_of(function, "ncclGetVersion"));
    int release = 0;
    return get_version && get_version(&release) == success ? release : 0;
}

}  // namespace nccl_diag::probe
