#include "report/commands/findings.h"

#include <fmt/core.h>

#include <cmath>

#include "report/finding_json.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

/// Counts such as drops are computed as doubles, but must not be printed as "12.0".
void make_whole_numbers_integers(OrderedJson& json) {
    if (json.is_structured()) std::for_each(json.begin(), json.end(), make_whole_numbers_integers);
    if (!json.is_number_float()) return;
    const auto number = json.get<double>();
    if (std::abs(number) < 1e16 && number == std::floor(number)) json = static_cast<std::int64_t>(number);
}

}  // namespace

std::string health_json(const Findings& findings, const OrderedJson& members) {
    OrderedJson json{{"schema", 1}, {"findings", OrderedJson::array()}};
    for (const Finding& finding : findings) {
        FindingJson shown{finding.cause, enum_name(finding.severity), finding.proved ? "proved" : "likely",
                          finding.summary};
        for (const std::string& host : finding.hosts)
            shown.culprits.push_back({.host = host, .device = finding.device});
        if (!finding.next.empty()) shown.next = {finding.next};
        json["findings"].push_back(finding_json(shown));
    }
    json.update(members);
    make_whole_numbers_integers(json);
    return json_text(json, JsonLayout::one_line);
}

std::string health_findings_text(const Findings& findings) {
    std::string text;
    for (const Finding& finding : findings) {
        text += fmt::format("\n{}: {}  [{}]\n", finding.is_error() ? "Error" : "Warning",
                            printable(finding.summary), printable(finding.cause));
        if (!finding.next.empty()) text += "  Next: " + printable(finding.next) + '\n';
    }
    return text;
}

std::string plain_page(const std::string& title, const std::string& body) {
    return R"(<!DOCTYPE html><html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width">
<style>body{font:15px/1.5 system-ui,sans-serif;margin:2em;color:#1c2430;background:#fff}
svg{max-width:100%;height:auto}svg text{font:11px system-ui,sans-serif}</style>
<title>)" + html_escaped(title) +
           "</title>\n<h1>" + html_escaped(title) + "</h1>\n" + body + "</html>\n";
}

}  // namespace nccl_diag
