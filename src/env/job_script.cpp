#include "env/job_script.h"

#include <fmt/core.h>

#include <algorithm>

#include "env/review.h"
#include "env/script_text.h"
#include "env/script_walker.h"

namespace nccl_diag::env {
namespace {

/// A shell variable is the script's own business unless it has the name of a setting, and nothing but a
/// message reads it.
void report_never_exported(ScriptTotals& script) {
    constexpr std::size_t max_reported = 100;
    std::size_t left = max_reported;
    for (const auto& [name, variable] : script.never_exported) {
        if (script.uses.used.contains(name) || script.uses.passed_on.contains(name)) continue;
        const std::string meant = setting_meant_by(name);
        const auto has_it = [&](const Launch& launch) {
            const auto value = value_of(launch.environment, meant);
            return value == variable.value || (!value && launch.environment.contains(meant));
        };
        if (meant.empty() || (meant != name && script.uses.printed.contains(name)) ||
            std::ranges::any_of(script.launches, has_it))
            continue;
        script.findings.push_back(
            {name, Severity::warning, fmt::format("{} is set but not exported, so no program sees it", name),
             shown(fmt::format("export {}={}", meant, as_written(variable))), shown(variable.place)});
        if (--left == 0) return;
    }
}

std::shared_ptr<const ScriptFacts> facts_of(ScriptTotals& script) {
    for (const auto& [lines, followed] : script.documents) {
        if (!followed) script.unread.insert(lines);
    }
    ScriptFacts facts{.used_names = std::move(script.uses.used),
                      .printed_names = std::move(script.uses.printed),
                      .unread = {script.unread.begin(), script.unread.end()}};
    for (const auto& [name, variable] : script.launches.back().environment) {
        if (!variable.computed && is_relevant(name)) facts.last_settings[name] = variable.value;
    }
    return std::make_shared<const ScriptFacts>(std::move(facts));
}

}  // namespace

JobScript read_job_script(std::string_view text, const std::string& path, const Environment& inherited,
                          const FileReader& read_file) {
    ScriptTotals script(path, read_file);
    script.text = plain_script(text, path, script.findings);
    if (!is_for_a_shell(script.text))
        throw UnreadableScript("it is not a shell script; `srun nccl-diag env` checks within a job");
    if (trimmed(script.text).empty())
        script.findings.push_back(
            {.summary = "the script is empty, and sbatch refuses it", .place = shown(path)});
    const ScriptText whole = file_script(script.text, path);
    script.files.remember(whole);
    ScriptWalker walker(script, {inherited});
    walker.read_directives(whole);
    walker.read_commands(whole);
    walker.finish();
    // sbatch refuses only the job script itself for its line ends, and another file may still work in part.
    for (Finding finding : script.files.findings) {
        finding.severity = Severity::warning;
        script.findings.push_back(std::move(finding));
    }
    report_never_exported(script);
    const auto is_branch = [](const Launch& launch) { return launch.allocation.job.what_if; };
    if (std::ranges::all_of(script.launches, is_branch)) script.launches.push_back({inherited});
    std::ranges::stable_partition(script.launches, is_branch);
    const auto facts = facts_of(script);
    for (Launch& launch : script.launches)
        launch.allocation.job.script = facts;
    return {std::move(script.launches), std::move(script.findings)};
}

}  // namespace nccl_diag::env
