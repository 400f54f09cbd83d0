#pragma once

#include "evidence/verdict.h"
#include "util/json.h"
#include "util/transform.h"

namespace nccl_diag {

inline OrderedJson culprit_json(const Culprit& culprit) {
    OrderedJson json = OrderedJson::object();
    if (culprit.rank) json["rank"] = *culprit.rank;
    if (!culprit.host.empty()) json["host"] = culprit.host;
    if (!culprit.device.empty()) json["device"] = culprit.device;
    return json;
}

/// What a verdict and a health command's finding look like in JSON.
struct FindingJson {
    std::string_view cause;
    std::string_view severity;  ///< Only a health finding has one.
    std::string_view certainty;
    std::string summary;
    std::vector<Culprit> culprits;
    std::optional<std::vector<std::string>> evidence;  ///< Only a verdict has it.
    std::vector<std::string> next;
};

inline OrderedJson finding_json(const FindingJson& finding) {
    OrderedJson json{{"cause", finding.cause}};
    if (!finding.severity.empty()) json["severity"] = finding.severity;
    json["certainty"] = finding.certainty;
    json["summary"] = finding.summary;
    json["culprits"] = transformed(finding.culprits, culprit_json);
    if (finding.evidence) json["evidence"] = *finding.evidence;
    json["next"] = finding.next;
    return json;
}

OrderedJson verdict_json(const Verdict& verdict);

}  // namespace nccl_diag
