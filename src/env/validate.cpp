#include "env/validate.h"

#include <algorithm>
#include <set>

#include "env/review.h"

namespace nccl_diag::env {

Findings validate(const Environment& environment, const Job& job, const HostFacts* host) {
    Review review(environment, job, host);
    for (const auto& [name, variable] : environment) {
        if (is_private(name)) continue;
        const Entry* entry = check_name(review, name);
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
    const auto key_of = [](const Finding& finding) { return finding.place + finding.message + finding.fix; };
    std::set<std::string> known;
    for (const Finding& finding : findings)
        known.insert(key_of(finding));
    for (const Finding& finding : more) {
        if (known.insert(key_of(finding)).second) findings.push_back(finding);
    }
    std::stable_sort(findings.begin(), findings.end(), [](const Finding& left, const Finding& right) {
        return left.severity > right.severity;
    });
}

bool has_error(const Findings& findings) {
    return std::any_of(findings.begin(), findings.end(),
                       [](const Finding& each) { return each.severity == Severity::error; });
}

}  // namespace nccl_diag::env
