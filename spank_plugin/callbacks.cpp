// Routes Slurm's callbacks. None reports a failure, because some of those drain the node or lose the task.
#include <dlfcn.h>
#include <pthread.h>

#include <cstdlib>
#include <string_view>

// spank.h declares the callbacks outside its own extern "C".
extern "C" {
#include <slurm/spank.h>
}

#include "spank_plugin/node_side.h"
#include "spank_plugin/submit_side.h"

namespace nccl_diag {
namespace {

SubmitSide submit_side;
NodeSide node_side;
Installation installed;

template <typename Action>
int guarded(const Action& action) noexcept {
    try {
        action();
    } catch (const std::exception& error) {
        slurm_error("nccl-diag: %s; the step runs, but may not be watched", error.what());
    }
    return ESPANK_SUCCESS;
}

std::string site_path(int count, char** arguments) {
    constexpr std::string_view key = "site=";
    for (int at = 0; at < count; ++at) {
        if (std::string_view(arguments[at]).starts_with(key)) return arguments[at] + key.size();
    }
    return default_site_path;
}

/// On a node this runs as root, and reads nothing: srun hands over the settings that it worked out.
int on_option(int /*id*/, const char* value, int remote) {
    bool accepted = true;
    if (remote == 0) guarded([&] { accepted = submit_side.take_option(value != nullptr ? value : ""); });
    return accepted ? 0 : -1;
}

void register_option(spank_t spank) {
    static spank_option option{
        .name = const_cast<char*>("nccl-diag"),
        .arginfo = const_cast<char*>("MODE[,KEY=VALUE...]"),
        .usage = const_cast<char*>(
            "Name the cause of NCCL hangs. MODE is on (also ends a hung step), watch or off. Keys: "
            "notice (10s), grace (60s), timeout (30m), limit (off), dir, ranks, probe, env, net, "
            "tune, hook, metrics, requeue."),
        .has_arg = 1,
        .cb = on_option};
    spank_option_register(spank, &option);
}

void on_srun_exit(int status, void* /*unused*/) {
    int final_status = status;
    guarded([&] { final_status = submit_side.finish(status); });
    // glibc goes on with the remaining handlers, other plugins' among them, and takes the newer status.
    if (final_status != status) std::exit(final_status);
}

void initialise(spank_t spank) {
    const spank_context_t context = spank_context();
    if (context != S_CTX_LOCAL && context != S_CTX_ALLOCATOR && context != S_CTX_REMOTE) return;
    register_option(spank);
    Dl_info plugin{};
    if (dladdr(&installed, &plugin) != 0) installed = Installation::around(plugin.dli_fname, LIB_FOLDER);
    if (context == S_CTX_REMOTE) node_side.take_key(spank);
    if (context != S_CTX_LOCAL) return;
    pthread_atfork(nullptr, nullptr, [] { submit_side.close_listener(); });
    // slurm_spank_exit can neither see nor change srun's status.
    on_exit(on_srun_exit, nullptr);
}

}  // namespace
}  // namespace nccl_diag

using namespace nccl_diag;

int slurm_spank_init(spank_t spank, int /*count*/, char** /*arguments*/) {
    return guarded([&] { initialise(spank); });
}

int slurm_spank_init_post_opt(spank_t spank, int count, char** arguments) {
    const spank_context_t context = spank_context();
    if (context == S_CTX_REMOTE) return guarded([&] { node_side.open_descriptors(spank); });
    if (context != S_CTX_LOCAL && context != S_CTX_ALLOCATOR) return ESPANK_SUCCESS;
    return guarded([&] { submit_side.prepare(site_path(count, arguments), context == S_CTX_LOCAL); });
}

int slurm_spank_local_user_init(spank_t spank, int /*count*/, char** /*arguments*/) {
    return guarded([&] { submit_side.start_collector(spank, installed); });
}

int slurm_spank_user_init(spank_t spank, int count, char** arguments) {
    return guarded([&] { node_side.prepare(spank, site_path(count, arguments)); });
}

int slurm_spank_task_post_fork(spank_t spank, int /*count*/, char** /*arguments*/) {
    return guarded([&] { node_side.task_forked(spank); });
}

int slurm_spank_task_init(spank_t spank, int /*count*/, char** /*arguments*/) {
    return guarded([&] { node_side.start_task(spank, installed); });
}

int slurm_spank_task_exit(spank_t spank, int /*count*/, char** /*arguments*/) {
    return guarded([&] { node_side.task_exited(spank); });
}

int slurm_spank_exit(spank_t spank, int /*count*/, char** /*arguments*/) {
    return guarded([&] { node_side.clean_up(spank); });
}
