#include "spank_plugin/container.h"

#include <fcntl.h>

#include <algorithm>
#include <cstring>
#include <iterator>

#include "launcher/container_env.h"
#include "launcher/spawn.h"
#include "launcher/watch_variables.h"
#include "spank_plugin/slurm_queries.h"
#include "util/files.h"

namespace nccl_diag {
namespace {

bool take_as_root(const Descriptor& folder) {
    return fchdir(folder.get()) == 0 && chroot(".") == 0;
}

/// The word that Slurm is about to execute. Null under --multi-prog, where it is the text of the file, and
/// for --bcast to a folder, where Slurm has yet to complete it.
char** program_word(spank_t spank) {
    const std::span<char*> words = job_command(spank);
    const std::string_view program = words.empty() ? "" : words[0];
    const bool unusable =
        program.empty() || program.ends_with('/') || program.find('\n') != std::string_view::npos;
    return unusable ? nullptr : words.data();
}

void run_through(const std::string& entry, char** program, VariableChanges& changes) {
    char* word = strdup(entry.c_str());
    if (word != nullptr) changes[program_variable] = std::exchange(*program, word);
}

}  // namespace

bool asks_for_pyxis(spank_t spank, const Variables& job) {
    // Slurm keeps all plugins' options in one list, and finds them by name alone.
    const auto given = [&](const char* name) {
        spank_option option{.name = const_cast<char*>(name), .has_arg = 1};
        char* value = nullptr;
        return spank_option_getopt(spank, &option, &value) == ESPANK_SUCCESS;
    };
    return given("container-image") || given("container-name") || job.contains("PYXIS_CONTAINER_IMAGE") ||
           job.contains("PYXIS_CONTAINER_NAME");
}

Descriptor open_folder(const char* path) {
    Descriptor folder(open(path, O_PATH | O_DIRECTORY | O_CLOEXEC));
    if (!folder) throw_system_error(std::string("cannot open ") + path);
    return folder;
}

Variables Host::variables(const Variables& present) const {
    // Slurm sets these for each task, or has since taken them away.
    const auto is_slurms = [](const auto& variable) {
        const std::string& name = variable.first;
        return name.starts_with("SLURM") || name.starts_with("PMI") || name == "CUDA_VISIBLE_DEVICES" ||
               name == "ROCR_VISIBLE_DEVICES";
    };
    Variables outside = job_variables;
    std::erase_if(outside, is_slurms);
    std::ranges::copy_if(present, std::inserter(outside, outside.end()), is_slurms);
    return outside;
}

ScopedHostRoot::ScopedHostRoot(const std::optional<Host>& host) {
    if (!host || is_same_file("/", host->root.get())) return;
    Descriptor root = open_folder("/");
    folder_ = open_folder(".");
    if (!take_as_root(host->root)) {
        const int error = errno;
        if (fchdir(folder_.get()) != 0) _exit(1);
        throw std::system_error(error, std::generic_category(), "cannot reach the host's files");
    }
    root_ = std::move(root);
}

ScopedHostRoot::~ScopedHostRoot() {
    if (!root_ || (take_as_root(root_) && fchdir(folder_.get()) == 0)) return;
    // The task must not run on the host in place of its container.
    slurm_error("nccl-diag: cannot return to the container: %m");
    _exit(1);
}

VariableChanges deliver(spank_t spank, const Installation& installation, const Variables& present,
                        const Variables& added, const std::string& copy_folder) {
    char** program = program_word(spank);
    const bool has_entry = program != nullptr && access(installation.entry().c_str(), X_OK) == 0;
    if (copy_folder.empty() && !present.contains("SLURM_CONTAINER")) {
        VariableChanges changes = undoable_changes(present, added);
        // Where the probe is preloaded, it sends Apptainer through the entry program itself.
        if (has_entry && is_apptainer(*program) && !added.contains("LD_PRELOAD"))
            run_through(installation.entry(), program, changes);
        return changes;
    }
    ContainerEnv container = ContainerEnv::of(added);
    VariableChanges changes = undoable_changes(present, container.plain_settings());
    if (!has_entry || copy_folder.empty()) return changes;
    // The task inherits both descriptors, and the entry program closes them.
    const int entry = open(installation.entry().c_str(), O_RDONLY);
    if (entry < 0) return changes;
    if (!container.probe.empty()) {
        container.probe_fd = open(container.probe.c_str(), O_RDONLY);
        const std::string folder = container.probe.substr(0, container.probe.rfind('/'));
        container.empty_32_bit_library = read_file(folder + "/i686" + std::string(probe_file)).value_or("");
    }
    container.copy_folder = copy_folder;
    changes[container_env_variable] = container.encoded();
    run_through("/proc/self/fd/" + std::to_string(entry), program, changes);
    return changes;
}

}  // namespace nccl_diag
