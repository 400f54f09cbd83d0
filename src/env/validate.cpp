#include "env/validate.h"

#include <algorithm>
#include <set>

#include "env/review.h"

namespace nccl_diag::env {

Findings validate(const Environment& environment, const Job& job, const HostFacts* host) {
    Review review(environment, job, host);
    for (const auto& [name, variable] : environment) {
        if (is_private(name, variable.value)) continue;
        const Entry* entry = check_name(review, name);
        check_unexpanded(review, name, variable);
        if (entry != nullptr && !variable.computed) check_value(review, *entry, name, variable.value);
    }
    check_conflicts(review);
    check_debugging(review);
    check_other_libraries(review);
    if (host != nullptr) {
        check_host_interfaces(review, *host);
        check_host_adapters(review, *host);
        check_node(review, *host);
    }
    Findings findings;
    merge(findings, review.findings());
    return findings;
}

void merge(Findings& findings, const Findings& more) {
    findings.insert(findings.end(), more.begin(), more.end());
    std::ranges::stable_sort(findings, std::greater(), &Finding::severity);
    std::set<std::string> known;
    std::erase_if(findings, [&](const Finding& each) {
        return !known.insert(each.place + each.summary + each.next).second;
    });
}

void drop_notes(Findings& findings) {
    std::erase_if(findings, [](const Finding& each) { return each.severity == Severity::note; });
}

std::vector<std::string> lines_of(const Finding& finding, std::string_view where) {
    const auto aside = [](std::string_view text) { return text.empty() ? "" : fmt::format(" ({})", text); };
    std::vector<std::string> lines{fmt::format("{}{}: {}{}", enum_name(finding.severity), aside(where),
                                               finding.summary, aside(finding.place))};
    if (!finding.next.empty()) lines.push_back("  fix: " + finding.next);
    return lines;
}

}  // namespace nccl_diag::env
