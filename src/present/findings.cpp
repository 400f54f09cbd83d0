#include "present/findings.h"

#include <fmt/core.h>

#include <algorithm>

#include "util/strings.h"

namespace nccl_diag {

bool any_error(const HealthFindings& findings) {
    return std::ranges::any_of(findings, &HealthFinding::error);
}

Document findings_document(const HealthFindings& findings) {
    Document listed = Document::list();
    for (const HealthFinding& finding : findings) {
        Document culprits = Document::list();
        for (const std::string& host : finding.hosts) {
            Document culprit = Document::object({{"host", host}});
            if (!finding.device.empty()) culprit.add("device", finding.device);
            culprits.push(std::move(culprit));
        }
        Document next = Document::list();
        if (!finding.next.empty()) next.push(finding.next);
        listed.push(Document::object({{"cause", finding.cause},
                                      {"severity", finding.error ? "error" : "warning"},
                                      {"certainty", finding.proved ? "proved" : "likely"},
                                      {"summary", finding.summary},
                                      {"culprits", culprits},
                                      {"next", next}}));
    }
    return Document::object({{"schema", 1}, {"findings", listed}});
}

std::string health_findings_text(const HealthFindings& findings) {
    std::string text;
    for (const HealthFinding& finding : findings) {
        text += fmt::format("\n{}: {}  [{}]\n", finding.error ? "Error" : "Warning",
                            printable(finding.summary), printable(finding.cause));
        if (!finding.next.empty()) text += "  Next: " + printable(finding.next) + '\n';
    }
    return text;
}

}  // namespace nccl_diag
