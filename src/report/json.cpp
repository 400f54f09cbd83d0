#include "report/json.h"

#include "diagnose/slow/lag.h"
#include "diagnose/slow/step_recorder.h"
#include "evidence/names.h"
#include "report/finding_json.h"
#include "report/overview.h"
#include "report/stack_groups.h"
#include "report/wording.h"
#include "util/transform.h"

namespace nccl_diag {
namespace {

double rounded(double value, double per_unit) {
    return std::round(value * per_unit) / per_unit;
}

OrderedJson steps_json(const Evidence& evidence, const Training& training) {
    const TimeSplit split = time_split(evidence, training);
    return {{"count", training.count},
            {"median_seconds", rounded(median_step(training), 1e6)},
            {"latest_seconds", rounded(training.latest, 1e6)},
            {"computing_seconds", rounded(split.computing, 1e3)},
            {"waiting_seconds", rounded(split.waiting, 1e3)},
            {"stalled_seconds", rounded(split.stalled, 1e3)}};
}

OrderedJson report_json(const Evidence& evidence, const Diagnosis& diagnosis) {
    OrderedJson json{{"schema", report_schema}};
    if (!evidence.step.empty()) json["step"] = evidence.step;
    json["verdict"] = verdict_json(diagnosis.verdict);
    json["findings"] = transformed(diagnosis.findings, verdict_json);
    if (evidence.training) json["steps"] = steps_json(evidence, *evidence.training);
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
        if (detail.kind == Detail::bandwidth) {
            json["communicator"] = {{"name", site.comm},
                                    {"bytes_per_second", std::llround(detail.subject.after)}};
            if (detail.subject.before > 0)
                json["communicator"]["bytes_per_second_before"] = std::llround(detail.subject.before);
        }
        if (detail.kind != Detail::first_difference && detail.kind != Detail::first_p2p_difference) continue;
        json["communicator"] = {{"name", site.comm}};
        if (!site.made_at.empty()) json["communicator"]["made_at"] = site.made_at;
    }
    if (const std::optional<Cost>& cost = verdict.cost) {
        json["cost"] = {{"percent", rounded(100 * cost->share(), 10)},
                        {"gpu_hours", rounded(cost->gpu_hours, 1e6)},
                        {"step_seconds_before", rounded(cost->before, 1e6)},
                        {"step_seconds_after", rounded(cost->after, 1e6)}};
        if (cost->first_step != 0) json["cost"]["first_step"] = cost->first_step;
    }
    if (verdict.stalled_for > 0) json["stalled_seconds"] = std::round(verdict.stalled_for * 10) / 10;
    return json;
}

std::string json_report(const Evidence& evidence, const Diagnosis& diagnosis) {
    return json_text(report_json(evidence, diagnosis));
}

std::string json_status(const Evidence& evidence, const Diagnosis& diagnosis,
                        const std::vector<RankStatus>& ranks, const Details& profile) {
    OrderedJson json = report_json(evidence, diagnosis);
    for (const NodeLag& node : lags_by_node(lags_of(evidence))) {
        json["lags"].push_back({{"host", node.node}, {"seconds", rounded(node.lag, 1e6)}});
    }
    if (!profile.empty()) json["profile"] = text_of({.details = profile}).details;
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
