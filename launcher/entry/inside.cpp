#include "launcher/entry/inside.h"

#include <unistd.h>

#include <system_error>

#include "launcher/entry/probe_place.h"
#include "launcher/watch_variables.h"
#include "posix/files.h"

namespace nccl_diag {
namespace {

/// Ours would override the image's config files as much as its variables.
NcclWishes wishes_inside(const Variables& inside) {
    const std::string named = variable_text(inside, "NCCL_CONF_FILE"), home = variable_text(inside, "HOME");
    std::string lines = "\n";
    for (const std::string& path :
         {named.empty() ? home + "/.nccl.conf" : named, std::string("/etc/nccl.conf"), home + "/.rccl.conf",
          std::string("/etc/rccl.conf")}) {
        lines += read_plain_file(path, env::longest_config_file).value_or("") + "\n";
    }
    const auto wish = [&](const std::string& name) -> std::optional<std::string> {
        if (inside.contains(name)) return inside.at(name);
        const std::size_t line = lines.find("\n" + name + "=");
        if (line == std::string::npos) return std::nullopt;
        const std::size_t value = line + name.size() + 2;
        return lines.substr(value, lines.find('\n', value) - value);
    };
    return {.debug = wish("NCCL_DEBUG"),
            .debug_subsystems = wish("NCCL_DEBUG_SUBSYS"),
            .debug_file = wish("NCCL_DEBUG_FILE"),
            .profiler = wish("NCCL_PROFILER_PLUGIN")};
}

/// The agent passes on what this level would have shown. False if its folder is out of reach, in which case
/// NCCL would print the whole log.
bool tell_level(const std::string& folder, const std::string& level) try {
    replace_file(folder + "/level.log", level);
    return true;
} catch (const std::system_error&) {
    return false;
}

}  // namespace

Variables settle_inside(const Passage& passage, const Variables& present) {
    const Variables inside = without_probe(with_changes(present, undo_changes(present)));
    const NcclWishes wishes = wishes_inside(inside);
    Variables added = passage.settings;
    if (!passage.log_folder.empty() && wishes.leave_room_for_log() &&
        tell_level(passage.log_folder, wishes.debug.value_or(""))) {
        added = with_changes(std::move(added), {{"NCCL_DEBUG", std::nullopt}});
        added.merge(log_variables(passage.log_folder));
    }
    if (const std::string probe = place_probe(passage, inside); !probe.empty())
        added.merge(probe_variables(probe, inside, wishes));
    if (!passage.dump_pipes.empty() && !inside.contains(dump_pipe_variable) && access("/dev/shm", W_OK) == 0)
        added[dump_pipe_variable] = passage.dump_pipes;
    return with_changes(inside, undoable_changes(inside, added));
}

}  // namespace nccl_diag
