#include "report/html.h"

#include <fmt/core.h>

#include <cmath>

#include "diagnose/slow/lag.h"
#include "diagnose/slow/step_recorder.h"
#include "evidence/roster.h"
#include "evidence/run_facts.h"
#include "report/line_forms.h"
#include "report/overview.h"
#include "report/stack_groups.h"
#include "report/stack_tree.h"
#include "report/text.h"
#include "report/wording.h"
#include "stacks/places.h"
#include "store/saved_command.h"
#include "util/format.h"
#include "util/json.h"
#include "util/strings.h"
#include "util/transform.h"

// The page gets its data as JSON, and its scripts put every text into the document as text.

namespace nccl_diag {
namespace {

using Roster = std::vector<RankProcess>;

constexpr std::string_view page_template =
#include "page.inc"
    ;

constexpr std::size_t max_notable_lines = 20000;

/// Pairs of first and last.
OrderedJson spans_json(const Rows& rows) {
    Rows spans;
    for (const std::size_t row : rows) {
        if (spans.empty() || spans.back() + 1 != row) spans.insert(spans.end(), 2, row);
        spans.back() = row;
    }
    return spans;
}

OrderedJson verdict_for_page(const Verdict& verdict) {
    const VerdictText text = text_of(verdict);
    const auto culprits = transformed(verdict.culprits, [](const Culprit& culprit) {
        return OrderedJson{{"rank", json_of(culprit.rank)}, {"host", culprit.host}};
    });
    return {{"cause", id_of(verdict.cause)},
            {"certainty", id_of(verdict.certainty)},
            {"summary", text.summary},
            {"details", text.details},
            {"next", text.next},
            {"culprits", culprits}};
}

OrderedJson facts_json(const Evidence& evidence, const Verdict& verdict) {
    OrderedJson facts = OrderedJson::array();
    const auto add = [&](const char* name, const std::string& value) {
        if (!value.empty()) facts.push_back(OrderedJson::array({name, value}));
    };
    if (verdict.stalled_for > 0) add("Stalled for", duration_text(verdict.stalled_for));
    add("Sources", list_text(sources_of(evidence), 10));
    if (evidence.log_evidence) add("Files", list_text(evidence.log_evidence->files));
    add("Command", command_text(evidence.launch.command));
    add("Commit", commit_text(evidence.launch));
    return facts;
}

/// A row is [rank, host, state, pid, where in NCCL, doing, place, stages, log], with its texts in `texts`.
void add_ranks(const Overview& overview, const Roster& roster, OrderedJson& page) {
    std::map<std::string, std::size_t> index;
    std::vector<std::string> texts;
    const auto text = [&](const std::string& value) {
        const auto [entry, fresh] = index.try_emplace(value, texts.size());
        if (fresh) texts.push_back(value);
        return entry->second;
    };
    LineForms forms;
    OrderedJson ranks = OrderedJson::array();
    for (const auto& [where, state, proc] : overview.ranks) {
        std::vector<std::int64_t> stages;
        std::string log;
        if (proc) {
            const auto& [task, process, role, rank] = roster[*proc];
            for (const StageTime& time : process->log.stages) {
                stages.insert(stages.end(),
                              {static_cast<int>(time.stage), std::llround(time.at.seconds * 1000)});
            }
            const std::string host = task->hostname.substr(0, task->hostname.find('.'));
            for (const std::string& line : process->log.tail) {
                log += (log.empty() ? "" : ";") + forms.encode(line, host);
            }
        }
        ranks.push_back(
            OrderedJson::array({json_of(where.rank), text(where.host), static_cast<int>(state), where.pid,
                                text(where.nccl), text(where.doing), text(where.place), stages, log}));
    }
    page["ranks"] = std::move(ranks);
    page["texts"] = texts;
    page["forms"] = transformed(forms.forms(), [](auto& form) { return std::tie(form.fixed, form.words); });
}

OrderedJson node_json(const StackTree::Node& node) {
    return OrderedJson::array(
        {node.parent, node.function, node.source, spans_json(node.ending_here), node.is_user_code});
}

OrderedJson stacks_json(const Evidence& evidence, const Overview& overview, const Roster& roster) {
    StackTree leading;
    StackTree others;
    for (std::size_t row = 0; row < overview.ranks.size(); ++row) {
        const auto& proc = overview.ranks[row].proc;
        const Stacks* stacks = proc ? stacks_to_show(roster[*proc]) : nullptr;
        if (stacks == nullptr) continue;
        const ThreadStack* leader = leading_thread(*stacks);
        for (const ThreadStack& thread : stacks->threads) {
            (&thread == leader ? leading : others).add(thread, row);
        }
    }
    return {{"leading", transformed(leading.nodes(), node_json)},
            {"others", transformed(others.nodes(), node_json)},
            {"problems", stack_problems(evidence)}};
}

OrderedJson wait_json(const WaitRow& wait) {
    return {{"waiters", spans_json(wait.waiters)},
            {"awaited", spans_json(wait.awaited)},
            {"what", wait.what},
            {"guessed", wait.guessed},
            {"unplaced", wait.unplaced}};
}

OrderedJson column_json(const OperationColumn& column) {
    const auto cell_json = [](const OperationCell& cell) {
        return std::tie(cell.text, cell.issued, cell.odd, cell.path);
    };
    return {{"ranks", spans_json(column.ranks)}, {"cells", transformed(column.cells, cell_json)}};
}

OrderedJson table_json(const OperationTable& table) {
    return {{"group", table.group},       {"madeAt", table.made_at},
            {"first", table.first},       {"focus", table.focus},
            {"earliest", table.earliest}, {"mismatch", table.mismatch},
            {"uneven", table.uneven},     {"columns", transformed(table.columns, column_json)}};
}

OrderedJson trait_json(const TraitRow& trait) {
    const auto sides = transformed(trait.sides, [](const TraitSide& side) {
        return OrderedJson{{"value", side.value}, {"ranks", spans_json(side.ranks)}};
    });
    return {{"name", trait.name}, {"sides", sides}};
}

/// Warnings and errors, as [rank, host, place, text].
OrderedJson notable_json(const Evidence& evidence, const Roster& roster) {
    OrderedJson lines = OrderedJson::array();
    const auto add = [&](std::optional<int> rank, const std::string& host, const Quote& quote) {
        if (lines.size() == max_notable_lines) return;
        const std::string place = quote.line == 0 ? quote.file : fmt::format("{}:{}", quote.file, quote.line);
        lines.push_back(OrderedJson::array({json_of(rank), host, place, printable(quote.text)}));
    };
    if (evidence.log_evidence) {
        for (const FaultEvent& event : evidence.log_evidence->events) {
            if (!event.earlier_run && event.kind != FaultKind::finished)
                add(event.origin.rank, event.origin.host, event.quote);
        }
        if (!evidence.log_evidence->watched) return lines;
    }
    for (const RankProcess& proc : roster) {
        for (const FaultEvent& event : proc.process->log.events) {
            add(proc.rank, proc.host(), event.quote);
        }
    }
    for (const Task& task : evidence.tasks) {
        for (const FaultEvent& event : task.events) {
            add({}, RankProcess{.task = &task}.host(), event.quote);
        }
    }
    return lines;
}

OrderedJson steps_for_page(const Evidence& evidence, const Training& training) {
    const TimeSplit split = time_split(evidence, training);
    OrderedJson steps{
        {"count", training.count},
        {"median", median_step(training)},
        {"spans", transformed(training.spans,
                              [](const StepSpan& span) {
                                  return std::tie(span.last, span.count, span.median, span.total);
                              })},
        {"lags", transformed(training.lags,
                             [](const LagColumn& column) { return std::tie(column.step, column.permille); })},
        {"ranksPerRow", std::max(training.ranks_per_row, 1)},
        {"computing", split.computing},
        {"waiting", split.waiting},
        {"stalled", split.stalled}};
    if (const std::optional<Slowdown>& slowdown = training.slowdown)
        steps["slowdown"] = {
            {"first", slowdown->first_step}, {"steps", slowdown->steps}, {"after", slowdown->after}};
    return steps;
}

/// The template names each gap once, in this order.
std::string filled(std::initializer_list<std::pair<std::string_view, std::string>> gaps) {
    std::string page;
    std::string_view rest = page_template;
    for (const auto& [gap, content] : gaps) {
        const std::size_t at = rest.find(gap);
        page.append(rest.substr(0, at)).append(content);
        rest.remove_prefix(at + gap.size());
    }
    return page.append(rest);
}

}  // namespace

std::string html_report(const Evidence& evidence, const Diagnosis& diagnosis, const Overview& overview) {
    const Roster roster = roster_of(evidence);
    OrderedJson page{{"step", evidence.step},
                     {"now", std::llround(evidence.now.seconds * 1000)},
                     {"untimed", evidence.untimed},
                     {"facts", facts_json(evidence, diagnosis.verdict)},
                     {"verdict", verdict_for_page(diagnosis.verdict)},
                     {"findings", transformed(diagnosis.findings, verdict_for_page)}};
    add_ranks(overview, roster, page);
    if (evidence.training && !evidence.training->spans.empty())
        page["steps"] = steps_for_page(evidence, *evidence.training);
    page["waits"] = transformed(overview.waits, wait_json);
    page["stacks"] = stacks_json(evidence, overview, roster);
    page["operations"] = transformed(overview.operations, table_json);
    page["notable"] = notable_json(evidence, roster);
    page["traits"] = transformed(overview.traits, trait_json);

    const std::string data = page.dump(-1, ' ', false, OrderedJson::error_handler_t::replace);
    const std::string text = with_replaced(text_report(evidence, diagnosis), '&', "&amp;");
    return filled({{"{{cause}}", std::string(id_of(diagnosis.verdict.cause))},
                   {"{{text}}", with_replaced(with_replaced(text, '<', "&lt;"), '>', "&gt;")},
                   {"{{data}}", with_replaced(data, '<', "\\u003c")}});
}

}  // namespace nccl_diag
