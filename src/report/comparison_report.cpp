#include "report/comparison_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "evidence/fields.h"
#include "evidence/names.h"
#include "report/finding_json.h"
#include "report/json.h"
#include "report/screen.h"
#include "report/wording.h"
#include "util/format.h"
#include "util/strings.h"
#include "util/transform.h"

namespace nccl_diag {
namespace {

constexpr std::size_t max_changes_shown = 12;
constexpr std::size_t max_value_length = 160;
constexpr std::size_t max_pair_length = 70;
constexpr std::size_t max_quoted_length = 100;
constexpr std::size_t context_kept = 30;

std::string progress_text(const RunProgress& progress) {
    Strings parts;
    for (const auto& [stage, at] : progress.ranks_at) {
        const std::string ranks = at.is_every_rank ? count_text(at.who.size(), "rank") : ranks_text(at.who);
        parts.push_back(stage == InitStage::none ? ranks + " never began init"
                        : stage == InitStage::complete
                            ? ranks + " finished init"
                            : fmt::format("{} got as far as {}", ranks, stage_text(stage)));
    }
    using enum RunProgress::Collective;
    if (progress.collective == mismatch)
        parts.push_back(fmt::format("they differ in collective {}", progress.number));
    if (progress.collective == uneven)
        parts.push_back(fmt::format("not all issued collective {}", progress.number));
    if (progress.collective == issued) parts.push_back(count_text(progress.number, "collective") + " issued");
    return parts.empty() ? "its files do not show how far it came" : join(parts, "; ");
}

/// The id of the stage at which the runs diverge, and the same in words.
std::pair<std::string, std::string> divergence_text(const Comparison& comparison) {
    using enum DivergesAt;
    const DivergesAt divergence = comparison.divergence;
    const InitStage stage = comparison.stage;
    if (divergence == no_fault) return {"none", "nowhere: BAD shows no fault"};
    if (divergence == slower) return {"none", "only in speed: BAD shows no fault, but is slower"};
    if (divergence == same_fault) return {"none", "nowhere: both fail in the same place"};
    if (divergence == unknown) return {"unknown", "at a stage that their files do not show"};
    if (const RunProgress& bad = comparison.bad.progress; divergence == in_operations) {
        const bool numbered = bad.collective != RunProgress::Collective::none;
        return {"operations",
                numbered ? fmt::format("after init, at collective {}", bad.number) : "after init"};
    }
    if (stage == InitStage::none) return {"before-init", "before NCCL init, which some ranks never began"};
    const std::string id = with_replaced(enum_name(stage), '_', "-");
    return {id, fmt::format("in NCCL init, at {}{}", stage_text(stage),
                            divergence == never_joined ? ", which some ranks never joined" : "")};
}

/// `label` says what the hosts of a change of nodes are.
std::string values_text(Aspect aspect, const RunValues& values, const char* label) {
    Strings parts;
    for (const auto& [value, hosts] : values) {
        parts.push_back(hosts.empty()             ? value
                        : aspect == Aspect::nodes ? fmt::format("{} ({}: {})", value, label, hosts)
                                                  : fmt::format("{} on {}", value, hosts));
    }
    return list_text(parts, 6);
}

std::string good_text(const Change& change) {
    return values_text(change.aspect, change.good, "only here");
}

std::string bad_text(const Change& change) {
    return values_text(change.aspect, change.bad, "new");
}

Strings not_compared_texts(const Comparison& comparison) {
    Strings texts;
    for (const auto& [aspect, names] : comparison.not_compared) {
        const std::string id(id_of(aspect));
        texts.push_back(names.empty() ? id
                                      : fmt::format("some {} ({})", aspect == Aspect::commit ? "code" : id,
                                                    list_text(names)));
    }
    return texts;
}

std::string suspect_text(Suspect suspect) {
    constexpr std::array texts{"the code", "the nodes", "the settings", "the versions", "the job's size"};
    return texts.at(static_cast<std::size_t>(suspect));
}

/// What to take over from GOOD's run to undo the changes that make `suspect` suspect.
std::string undo_text(Suspect suspect, const Comparison& comparison) {
    if (suspect == Suspect::nodes) return "GOOD's nodes (--nodelist=" + comparison.good.nodes + ")";
    Strings parts;
    for (const Change& change : comparison.changes) {
        if (change.suspect != suspect) continue;
        const std::string good = good_text(change);
        const bool is_command = change.name == command_line_name;
        if (change.aspect == Aspect::settings) {
            parts.push_back(change.name + (good == unset_value ? " unset" : '=' + good));
        } else if (change.aspect == Aspect::size) {
            parts.push_back(good + ' ' + change.name);
        } else if (good.size() > max_quoted_length || (is_command && comparison.good.hides_values)) {
            parts.push_back("its " + change.name);
        } else {
            parts.push_back(change.name + ' ' + (is_command ? '`' + good + '`' : good));
        }
    }
    return fmt::format("GOOD's {} ({})", id_of(suspect), list_text(parts));
}

struct Conclusion {
    std::string text;
    Strings next;
};

Conclusion conclude_on_one(const Comparison& comparison) {
    const Suspect suspect = comparison.suspects.front();
    const bool code_known =
        suspect == Suspect::code || (comparison.good.knows_commit && comparison.bad.knows_commit);
    const std::string caveat = code_known ? "" : " Whether the code did is not recorded.";
    if (suspect == Suspect::nodes &&
        std::ranges::count(comparison.changes, Aspect::nodes, &Change::aspect) == 0)
        return {"The nodes are the same, but NCCL found other devices or transports on them." + caveat,
                {"Check those devices on the nodes, and run BAD again on others."}};
    return {fmt::format("Of what is recorded, only {} changed.{}", suspect_text(suspect), caveat),
            {fmt::format("To confirm it, run BAD again with {}.", undo_text(suspect, comparison))}};
}

Conclusion conclude_on_several(const Comparison& comparison) {
    Strings all, others, undone;
    for (const Suspect suspect : comparison.suspects) {
        all.push_back(suspect_text(suspect));
        if (suspect == Suspect::nodes) continue;
        others.push_back(suspect_text(suspect));
        undone.push_back(undo_text(suspect, comparison));
    }
    const std::string text =
        all.size() == 2 ? fmt::format("Both {} changed, so neither can be blamed yet.", list_text(all))
                        : fmt::format("Several things changed, so none can be blamed yet: {}.",
                                      list_text(all, all.size()));
    if (others.size() < all.size())
        return {
            text,
            {fmt::format("Run {} on BAD's nodes (--nodelist={}). If that fails too, the cause lies with the "
                         "nodes; if it works, with {}.",
                         list_text(undone), comparison.bad.nodes,
                         others.size() == 1 ? others.front() : "one of the other changes")}};
    return {text,
            {fmt::format("Run BAD again with {} and nothing else changed. If that works, the cause lies "
                         "there; if not, undo {} next.",
                         undone.front(), others[1])}};
}

Conclusion conclude_on_changes(const Comparison& comparison) {
    if (comparison.changes.empty() && comparison.unchanged.empty())
        return {"The files show too little to compare.",
                {"Run both with --nccl-diag=on, or with NCCL_DEBUG=INFO."}};
    if (comparison.suspects.empty() && comparison.divergence == DivergesAt::slower)
        return {"Nothing that is recorded changed in a way that could matter.",
                {"Run BAD again, and ask `nccl-diag status --profile` what slows it."}};
    if (comparison.suspects.empty())
        return {"Nothing that is recorded changed in a way that could matter.",
                {"Follow `nccl-diag report` on BAD. Then run it again unchanged: if it works, the fault "
                 "comes and goes."}};
    return comparison.suspects.size() == 1 ? conclude_on_one(comparison) : conclude_on_several(comparison);
}

Conclusion conclusion_of(const Comparison& comparison) {
    const Cause good_cause = comparison.good.verdict.cause;
    const bool good_failed = good_cause != Cause::healthy && good_cause != Cause::unknown;
    if (comparison.divergence == DivergesAt::no_fault) {
        if (!good_failed) return {"Neither run shows a fault, so no change is blamed."};
        return {"It is the first run that failed.",
                {"Name the run that worked first: nccl-diag diff GOOD BAD."}};
    }
    Conclusion conclusion = conclude_on_changes(comparison);
    if (const auto cause = comparison.bad.slowed_by; cause && comparison.divergence == DivergesAt::slower)
        return {fmt::format("BAD has a {} finding of its own, which may be all that differs.", id_of(*cause)),
                {"`nccl-diag report` on BAD explains it."}};
    if (!comparison.digests_comparable && std::ranges::count(comparison.suspects, Suspect::code) == 0)
        conclusion.text += " The arguments or edits may have changed too: their digests cannot be compared.";
    if (good_failed) conclusion.text += " GOOD failed too, so the cause may be older.";
    return conclusion;
}

std::string run_lines(const char* label, const RunOutline& run) {
    return fmt::format("  {:<5}{}: {}  [{}]\n       {}\n", label, end_of(run.name, max_pair_length),
                       start_of(text_of(run.verdict).summary, max_value_length), id_of(run.verdict.cause),
                       start_of(progress_text(run.progress), max_value_length));
}

/// A long value, from shortly before the place where it differs from `other`.
std::string differing_part(const std::string& value, const std::string& other) {
    const std::size_t same = std::ranges::mismatch(value, other).in1 - value.begin();
    const bool long_pair = std::max(value.size(), other.size()) > max_value_length;
    const std::size_t from = long_pair && same > context_kept ? same - context_kept : 0;
    return start_of(end_of(value, value.size() - from), max_value_length);
}

std::string change_lines(const Change& change) {
    const std::string name =
        change.name == id_of(change.aspect) ? "" : start_of(change.name, max_pair_length) + ": ";
    const std::string good = differing_part(good_text(change), bad_text(change));
    const std::string bad = differing_part(bad_text(change), good_text(change));
    const std::string line = fmt::format("    {:<12}{}{}", id_of(change.aspect), name, good);
    if (good.size() + bad.size() <= max_pair_length) return fmt::format("{} -> {}\n", line, bad);
    return fmt::format("{}\n{:>{}} {}\n", line, "->", 15 + name.size(), bad);
}

template <class Id>
Strings ids_of(const std::vector<Id>& all) {
    return transformed(all, [](Id one) { return std::string(id_of(one)); });
}

OrderedJson run_json(const RunOutline& run) {
    OrderedJson json{{"name", run.name},
                     {"progress", progress_text(run.progress)},
                     {"verdict", verdict_json(run.verdict)}};
    if (run.steps != 0) json["steps"] = {{"count", run.steps}, {"median_seconds", run.median_step}};
    return json;
}

std::string step_time_line(const Comparison& comparison) {
    if (comparison.good.steps == 0 || comparison.bad.steps == 0) return {};
    return fmt::format("  Step time: {} -> {} ({:+.0f}%)\n",
                       precise_duration_text(comparison.good.median_step),
                       precise_duration_text(comparison.bad.median_step), 100 * comparison.slower_by());
}

}  // namespace

std::string text_comparison(const Comparison& comparison) {
    std::string text = fmt::format("nccl-diag: the runs differ {}\n", divergence_text(comparison).second) +
                       run_lines("GOOD", comparison.good) + run_lines("BAD", comparison.bad) + '\n' +
                       step_time_line(comparison);
    if (!comparison.changes.empty()) text += "  Changed:\n";
    // Settings come in dozens, and must not push out the rest.
    std::size_t settings = 0;
    for (const Change& change : comparison.changes) {
        if (change.aspect != Aspect::settings || ++settings <= max_changes_shown)
            text += change_lines(change);
    }
    if (settings > max_changes_shown)
        text += fmt::format("    and {}, which --json lists\n",
                            count_text(settings - max_changes_shown, "more setting"));
    if (!comparison.unchanged.empty())
        text += fmt::format("  Unchanged: {}\n", fmt::join(ids_of(comparison.unchanged), ", "));
    if (!comparison.not_compared.empty())
        text += "  Not recorded for both: " + printable(join(not_compared_texts(comparison), ", ")) + '\n';
    const Conclusion conclusion = conclusion_of(comparison);
    text += "\n  " + printable(conclusion.text) + '\n';
    for (const std::string& step : conclusion.next) {
        text += "  Next: " + printable(step) + '\n';
    }
    return text;
}

std::string json_comparison(const Comparison& comparison) {
    const auto id_or_null = [](std::optional<Suspect> suspect) {
        return suspect ? OrderedJson(id_of(*suspect)) : OrderedJson();
    };
    OrderedJson changes = OrderedJson::array();
    for (const Change& change : comparison.changes) {
        changes.push_back({{"aspect", id_of(change.aspect)},
                           {"name", change.name},
                           {"good", good_text(change)},
                           {"bad", bad_text(change)},
                           {"suspect", id_or_null(change.suspect)}});
    }
    const auto [stage, divergence] = divergence_text(comparison);
    const Conclusion conclusion = conclusion_of(comparison);
    const bool alone = comparison.suspects.size() == 1;
    return json_text(
        {{"schema", report_schema},
         {"good", run_json(comparison.good)},
         {"bad", run_json(comparison.bad)},
         {"slower_percent", comparison.good.steps == 0 || comparison.bad.steps == 0
                                ? OrderedJson()
                                : OrderedJson(std::round(1000 * comparison.slower_by()) / 10)},
         {"stage", stage},
         {"parting", divergence},
         {"changes", std::move(changes)},
         {"unchanged", ids_of(comparison.unchanged)},
         {"not_compared", not_compared_texts(comparison)},
         {"suspects", ids_of(comparison.suspects)},
         {"blamed", id_or_null(alone ? std::optional(comparison.suspects.front()) : std::nullopt)},
         {"conclusion", conclusion.text},
         {"next", conclusion.next}});
}

}  // namespace nccl_diag
