#include "env/review.h"

#include <algorithm>

namespace nccl_diag::env {

std::optional<long long> Review::integer(std::string_view name) const {
    const Entry* entry = find_entry(name);
    if (entry != nullptr && entry->is_strict_in(nccl)) return parse_decimal(text(name));
    return integer_of(environment, name);
}

bool Review::wants_plugin_network() const {
    return !is_one_of(upper(text("NCCL_NET")), {"", "IB", "SOCKET"});
}

bool Review::verbs_disabled() const {
    return is_on("NCCL_IB_DISABLE") || upper(text("NCCL_NET")) == "SOCKET";
}

bool Review::may_be_rccl() const {
    if (job.rccl || (host != nullptr && host->amd_gpus > 0)) return true;
    return std::ranges::any_of(environment, [](const auto& entry) {
        return starts_with_any(entry.first, {"RCCL_", "HSA_", "ROCM_"});
    });
}

bool Review::is_from_file(std::string_view name) const {
    const auto found = environment.find(name);
    return found != environment.end() &&
           (found->second.source == Source::config_file || found->second.source == Source::site);
}

std::string Review::rename(std::string_view name, std::string_view new_name, std::string_view value) const {
    if (is_from_file(name)) {
        const bool site = environment.find(name)->second.source == Source::site;
        return fmt::format("{}{}={}", site ? "env." : "", new_name, value);
    }
    return fmt::format("export {}={}", new_name, shell_word(value));
}

std::string Review::rename(std::string_view name, std::string_view new_name) const {
    if (!is_computed(name)) return rename(name, new_name, text(name));
    return fmt::format("export {}={}", new_name, as_written(environment.find(name)->second));
}

std::string Review::unset(std::string_view name) const {
    return is_from_file(name) ? fmt::format("remove the line that sets {}", name)
                              : "unset " + shell_word(name);
}

void Review::add(Severity severity, std::string_view name, std::string_view message, std::string_view fix,
                 Cause cause) {
    Finding finding{shown(name), severity, shown(message), shown(fix), "", row_of(cause).id};
    if (const auto found = environment.find(name); found != environment.end()) {
        finding.summary =
            fmt::format("{}={}: {}", finding.variable, shown(as_written(found->second)), finding.summary);
        finding.place = shown(found->second.place);
    }
    const auto [earlier, fresh] = index_by_variable_.try_emplace(std::string(name), findings_.size());
    if (fresh || name.empty())
        findings_.push_back(std::move(finding));
    else if (severity > findings_[earlier->second].severity)
        findings_[earlier->second] = std::move(finding);
}

}  // namespace nccl_diag::env
