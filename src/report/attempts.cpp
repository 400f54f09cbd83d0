#include "report/attempts.h"

#include <fmt/core.h>

#include "report/finding_json.h"
#include "report/json.h"
#include "report/pseudonyms.h"
#include "slurm/hostlist.h"
#include "util/format.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

const char* ending_text(Ending ending) {
    switch (ending) {
        case Ending::unknown:
            return "was started again";
        case Ending::finished:
            return "finished";
        case Ending::failed:
            return "failed, with no verdict that calls for a restart";
        case Ending::program_fault:
            return "failed by a fault that would recur on any node";
        case Ending::cancelled:
            return "was ended from outside";
        case Ending::no_restart_left:
            return "has used up its restarts";
        case Ending::no_advance:
            return "stalled twice at its start or at the same operation, and no bad node was found";
        case Ending::no_spare:
            return "has too few usable nodes left";
        case Ending::requeued:
            return "has too few usable nodes left, and is requeued";
    }
    return "";
}

}  // namespace

std::string attempts_text(const Attempts& account, const std::string& path) {
    std::string text =
        printable(fmt::format("nccl-diag: job {} {}; {}, {:.2f} GPU hours lost", account.job,
                              ending_text(account.ending), count_text(account.attempts.size(), "attempt"),
                              account.gpu_hours_lost())) +
        '\n';
    TableRows rows{{"Attempt", "Step", "Nodes", "Ran for", "Cause", ""}};
    std::string drops;
    for (const Attempt& attempt : account.attempts) {
        const std::string number = std::to_string(rows.size());
        rows.push_back({number, attempt.step.empty() ? "-" : attempt.step, attempt.nodes,
                        duration_text(attempt.seconds), attempt.cause,
                        attempt.summary.empty() && attempt.status != 0
                            ? fmt::format("status {}", attempt.status)
                            : attempt.summary});
        for (const DroppedNode& node : attempt.dropped) {
            drops += printable(fmt::format("  Dropped {}{} after attempt {}: {}",
                                           node.was_spare ? "the spare " : "", node.host, number, node.why)) +
                     '\n';
        }
    }
    for (const std::string& line : split(table_text(rows), "\n")) {
        text.append("  ").append(trimmed(line)) += '\n';
    }
    return text + drops + (path.empty() ? "" : printable("  Account: " + path) + '\n');
}

std::string json_with_attempts(const std::string& report, const Attempts& account) {
    const Attempt& last = account.attempts.back();
    OrderedJson json =
        !report.empty()
            ? OrderedJson::parse(report)
            : OrderedJson{
                  {"schema", report_schema},
                  {"verdict",
                   finding_json({.cause = id_of(cause_with_id(last.cause)),
                                 .certainty = id_of(Certainty::likely),
                                 .summary = last.summary.empty() ? ending_text(account.ending) : last.summary,
                                 .evidence = Strings()})},
                  {"findings", OrderedJson::array()}};
    json["attempts"] = json_of(account.attempts);
    json["ending"] = enum_name(account.ending);
    json["gpu_hours_lost"] = account.gpu_hours_lost();
    return json_text(json);
}

void learn_names(const Attempts& account, Pseudonyms& names) {
    for (const Attempt& attempt : account.attempts) {
        for (const std::string& host : expand_hostlist(attempt.nodes)) {
            names.add_host(host);
        }
        for (const DroppedNode& node : attempt.dropped) {
            names.add_host(node.host);
        }
    }
}

void redact(Attempts& account, Pseudonyms& names) {
    for (Attempt& attempt : account.attempts) {
        attempt.nodes = count_text(expand_hostlist(attempt.nodes).size(), "node");
        attempt.summary = names.redacted(attempt.summary);
        attempt.report.clear();
        for (DroppedNode& node : attempt.dropped) {
            node.host = names.redacted(node.host);
            node.why = names.redacted(node.why);
        }
    }
}

}  // namespace nccl_diag
