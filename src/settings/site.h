#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "settings/settings.h"

namespace nccl_diag {

constexpr const char* default_site_path = "/etc/slurm/nccl-diag.conf";

/// What the administrator's file says.
struct Site {
    Settings defaults;
    Mode max_mode = Mode::on;
    bool enabled = true;
    /// One for each line that was skipped. Any of them caps the mode at watch: that line may have been a cap.
    std::vector<std::string> problems;
};

/// Lines of KEY=VALUE. Mistakes become `problems`, because a broken file must never stop jobs.
Site parse_site(std::string_view text);

/// What holds for every step (see site_sections.h). A file that does not exist says nothing.
Site load_site(const std::string& path);

/// The settings of a step whose user asked for `request`, or nothing if the step is to be left untouched.
/// With Mode::off, only rank variables are wanted. Throws SettingsError, for the user's mistakes alone.
std::optional<Settings> resolve_settings(const Site& site, const std::optional<std::string>& request);

}  // namespace nccl_diag
