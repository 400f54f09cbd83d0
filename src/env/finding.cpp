#include "env/finding.h"

#include <fmt/core.h>

namespace nccl_diag::env {

std::vector<std::string> lines_of(const Finding& finding, std::string_view where) {
    const auto aside = [](std::string_view text) { return text.empty() ? "" : fmt::format(" ({})", text); };
    std::vector<std::string> lines{fmt::format("{}{}: {}{}", id_of(finding.severity), aside(where),
                                               finding.message, aside(finding.place))};
    if (!finding.fix.empty()) lines.push_back("  fix: " + finding.fix);
    return lines;
}

}  // namespace nccl_diag::env
