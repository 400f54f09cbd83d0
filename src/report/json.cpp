#include "report/json.h"

#include "report/finding_json.h"
#include "report/json_text.h"
#include "report/sources.h"
#include "report/stack_groups.h"
#include "report/wording.h"

namespace nccl_diag {
namespace {

using Json = ReportJson;

Json report_json(const Evidence& evidence, const Diagnosis& diagnosis) {
    Json json{{"schema", report_schema}};
    if (!evidence.step.empty()) json["step"] = evidence.step;
    json["verdict"] = verdict_json(diagnosis.verdict);
    json["findings"] = Json::array();
    for (const Verdict& finding : diagnosis.findings) {
        json["findings"].push_back(verdict_json(finding));
    }
    json["sources"] = sources_of(evidence);
    json["stacks"] = Json::array();
    for (const StackGroup& group : stack_groups(evidence)) {
        json["stacks"].push_back({{"ranks", group.ranks}, {"path", group.path}});
    }
    json["stack_problems"] = stack_problems(evidence);
    return json;
}

}  // namespace

Json verdict_json(const Verdict& verdict) {
    const VerdictText text = text_of(verdict);
    Json json = finding_json({id_of(verdict.cause), "", id_of(verdict.certainty), text.summary,
                              verdict.culprits, text.details, text.next});
    if (!verdict.place.empty()) json["place"] = verdict.place;
    if (verdict.stalled_for > 0) json["stalled_seconds"] = std::round(verdict.stalled_for * 10) / 10;
    return json;
}

std::string json_report(const Evidence& evidence, const Diagnosis& diagnosis) {
    return json_text(report_json(evidence, diagnosis));
}

std::string json_status(const Evidence& evidence, const Diagnosis& diagnosis,
                        const std::vector<RankStatus>& ranks) {
    Json json = report_json(evidence, diagnosis);
    Json& list = json["ranks"] = Json::array();
    for (const RankStatus& rank : ranks) {
        Json entry = culprit_json({.rank = rank.rank, .host = rank.host});
        entry.update({{"task", rank.task}, {"nccl", rank.nccl}, {"doing", rank.doing}});
        if (rank.pid != 0) entry["pid"] = rank.pid;
        if (!rank.place.empty()) entry["place"] = rank.place;
        list.push_back(std::move(entry));
    }
    return json_text(json);
}

}  // namespace nccl_diag
