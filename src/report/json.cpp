#include "report/json.h"

#include "report/finding_json.h"
#include "report/overview.h"
#include "report/stack_groups.h"
#include "report/wording.h"
#include "util/transform.h"

namespace nccl_diag {
namespace {

OrderedJson report_json(const Evidence& evidence, const Diagnosis& diagnosis) {
    OrderedJson json{{"schema", report_schema}};
    if (!evidence.step.empty()) json["step"] = evidence.step;
    json["verdict"] = verdict_json(diagnosis.verdict);
    json["findings"] = transformed(diagnosis.findings, verdict_json);
    json["sources"] = sources_of(evidence);
    json["stacks"] = transformed(stack_groups(evidence), [](const StackGroup& group) {
        return OrderedJson{{"ranks", group.ranks}, {"path", group.path}};
    });
    json["stack_problems"] = stack_problems(evidence);
    return json;
}

}  // namespace

OrderedJson verdict_json(const Verdict& verdict) {
    const VerdictText text = text_of(verdict);
    OrderedJson json = finding_json({id_of(verdict.cause), "", id_of(verdict.certainty), text.summary,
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
    OrderedJson json = report_json(evidence, diagnosis);
    OrderedJson& list = json["ranks"] = OrderedJson::array();
    for (const RankStatus& rank : ranks) {
        OrderedJson entry = culprit_json({.rank = rank.rank, .host = rank.host});
        entry.update({{"task", rank.task}, {"nccl", rank.nccl}, {"doing", rank.doing}});
        if (rank.pid != 0) entry["pid"] = rank.pid;
        if (!rank.place.empty()) entry["place"] = rank.place;
        list.push_back(std::move(entry));
    }
    return json_text(json);
}

}  // namespace nccl_diag
