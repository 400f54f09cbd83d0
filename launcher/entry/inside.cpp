#include "launcher/entry/inside.h"

#include <unistd.h>

#include "launcher/entry/probe_place.h"
#include "launcher/watch_variables.h"
#include "util/files.h"

namespace nccl_diag {
namespace {

/// Our profiler's variables would override the image's config files as much as its variables.
Variables with_configured_profiler(Variables inside) {
    const std::string named = variable_text(inside, "NCCL_CONF_FILE"), home = variable_text(inside, "HOME");
    std::string lines = "\n";
    for (const std::string& path :
         {named.empty() ? home + "/.nccl.conf" : named, std::string("/etc/nccl.conf"), home + "/.rccl.conf",
          std::string("/etc/rccl.conf")}) {
        lines += read_plain_file(path, env::max_config_file_length).value_or("") + "\n";
    }
    for (const std::string name : {"NCCL_PROFILER_PLUGIN", "NCCL_ALLGATHERV_ENABLE"}) {
        const std::size_t line = lines.find("\n" + name + "=");
        if (line == std::string::npos) continue;
        const std::size_t value = line + name.size() + 2;
        inside.emplace(name, lines.substr(value, lines.find('\n', value) - value));
    }
    return inside;
}

}  // namespace

Variables variables_inside(const ContainerEnv& container, const Variables& present) {
    const Variables inside = without_probe(with_changes(present, undo_changes(present)));
    Variables added = container.settings;
    if (const std::string probe = place_probe(container, inside); !probe.empty()) {
        added.merge(preload_variables(probe, inside));
        if (container.as_profiler) added.merge(profiler_variables(probe, with_configured_profiler(inside)));
    }
    if (!container.dump_pipes.empty() && !inside.contains(dump_pipe_variable) &&
        access("/dev/shm", W_OK) == 0)
        added[dump_pipe_variable] = container.dump_pipes;
    return with_changes(inside, undoable_changes(inside, added));
}

}  // namespace nccl_diag
