#include "report/json.h"

#include "evidence/names.h"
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

OrderedJson call_json(const Subject& call) {
    OrderedJson json{{"ranks", OrderedJson::array()}};
    for (const RankId& id : call.who) {
        if (id.rank) json["ranks"].push_back(*id.rank);
    }
    if (call.site.operation) json["operation"] = name_of(*call.site.operation);
    if (!call.site.called.path.empty())
        json.update({{"place", call.site.called.place}, {"path", call.site.called.path}});
    return json;
}

}  // namespace

OrderedJson verdict_json(const Verdict& verdict) {
    const VerdictText text = text_of(verdict);
    OrderedJson json = finding_json({id_of(verdict.cause), "", id_of(verdict.certainty), text.summary,
                                     verdict.culprits, text.details, text.next});
    if (!verdict.place.empty()) json["place"] = verdict.place;
    for (const Detail& detail : verdict.details) {
        const WaitSite& site = detail.subject.site;
        if (detail.kind == Detail::called) json["calls"].push_back(call_json(detail.subject));
        if (detail.kind != Detail::first_difference && detail.kind != Detail::first_p2p_difference) continue;
        json["communicator"] = {{"name", site.comm}};
        if (!site.made_at.empty()) json["communicator"]["made_at"] = site.made_at;
    }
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
