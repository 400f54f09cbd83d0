#include "report/html.h"

#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "evidence/roster.h"
#include "evidence/run_facts.h"
#include "report/line_forms.h"
#include "report/sources.h"
#include "report/stack_groups.h"
#include "report/stack_tree.h"
#include "report/text.h"
#include "stacks/places.h"
#include "store/saved_command.h"
#include "util/format.h"
#include "util/strings.h"

// The page gets its data as JSON, and its scripts put every text into the document as text.

namespace nccl_diag {
namespace {

using PageJson = nlohmann::ordered_json;
using Roster = std::vector<RankProcess>;

constexpr std::string_view page_template =
#include "page.inc"
#include "report/wording.h"
    ;

constexpr std::size_t max_notable_lines = 20000;

/// Pairs of first and last.
PageJson spans_json(const Rows& rows) {
    Rows spans;
    for (const std::size_t row : rows) {
        if (spans.empty() || spans.back() + 1 != row) spans.insert(spans.end(), 2, row);
        spans.back() = row;
    }
    return spans;
}

PageJson finding_json(const Verdict& verdict) {
    const VerdictText text = text_of(verdict);
    PageJson culprits = PageJson::array();
    for (const Culprit& culprit : verdict.culprits) {
        culprits.push_back(
            {{"rank", culprit.rank ? PageJson(*culprit.rank) : PageJson()}, {"host", culprit.host}});
    }
    return {{"cause", id_of(verdict.cause)},
            {"certainty", id_of(verdict.certainty)},
            {"summary", text.summary},
            {"details", text.details},
            {"next", text.next},
            {"culprits", std::move(culprits)}};
}

PageJson facts_json(const Evidence& evidence, const Verdict& verdict) {
    const VerdictText text = text_of(verdict);
    PageJson facts = PageJson::array();
    const auto add = [&](const char* name, const std::string& value) {
        if (!value.empty()) facts.push_back(PageJson::array({name, value}));
    };
    if (verdict.stalled_for > 0) add("Stalled for", duration_text(verdict.stalled_for));
    add("Sources", list_text(sources_of(evidence), 10));
    if (evidence.log_evidence) add("Files", list_text(evidence.log_evidence->files));
    add("Command", command_text(evidence.launch.command));
    add("Commit", commit_text(evidence.launch));
    return facts;
}

/// A row is [rank, host, state, pid, where in NCCL, doing, place, stages, log], with its texts in `texts`.
void add_ranks(const Overview& overview, const Roster& roster, PageJson& page) {
    std::map<std::string, std::size_t> index;
    std::vector<std::string> texts;
    const auto text = [&](const std::string& value) {
        const auto [entry, fresh] = index.try_emplace(value, texts.size());
        if (fresh) texts.push_back(value);
        return entry->second;
    };
    LineForms forms;
    PageJson ranks = PageJson::array();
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
        ranks.push_back(PageJson::array({where.rank ? PageJson(*where.rank) : PageJson(), text(where.host),
                                         static_cast<int>(state), where.pid, text(where.nccl),
                                         text(where.doing), text(where.place), stages, log}));
    }
    page["ranks"] = std::move(ranks);
    page["texts"] = texts;
    page["forms"] = PageJson::array();
    for (const auto& [fixed, words] : forms.forms()) {
        page["forms"].push_back(PageJson::array({fixed, words}));
    }
}

PageJson tree_json(const StackTree& tree) {
    PageJson nodes = PageJson::array();
    for (const auto& [parent, function, source, rows, users] : tree.nodes()) {
        nodes.push_back(PageJson::array({parent, function, source, spans_json(rows), users}));
    }
    return nodes;
}

PageJson stacks_json(const Evidence& evidence, const Overview& overview, const Roster& roster) {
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
    return {{"leading", tree_json(leading)},
            {"others", tree_json(others)},
            {"problems", stack_problems(evidence)}};
}

PageJson waits_json(const Overview& overview) {
    PageJson waits = PageJson::array();
    for (const WaitRow& wait : overview.waits) {
        waits.push_back({{"waiters", spans_json(wait.waiters)},
                         {"awaited", spans_json(wait.awaited)},
                         {"what", wait.what},
                         {"guessed", wait.guessed},
                         {"unplaced", wait.unplaced}});
    }
    return waits;
}

PageJson operations_json(const Overview& overview) {
    PageJson tables = PageJson::array();
    for (const OperationTable& table : overview.operations) {
        PageJson columns = PageJson::array();
        for (const OperationColumn& column : table.columns) {
            PageJson cells = PageJson::array();
            for (const OperationCell& cell : column.cells) {
                cells.push_back(PageJson::array({cell.text, cell.issued, cell.odd}));
            }
            columns.push_back({{"ranks", spans_json(column.ranks)}, {"cells", std::move(cells)}});
        }
        tables.push_back({{"group", table.group},
                          {"first", table.first},
                          {"focus", table.focus},
                          {"earliest", table.earliest},
                          {"mismatch", table.mismatch},
                          {"uneven", table.uneven},
                          {"columns", std::move(columns)}});
    }
    return tables;
}

PageJson traits_json(const Overview& overview) {
    PageJson traits = PageJson::array();
    for (const TraitRow& trait : overview.traits) {
        PageJson sides = PageJson::array();
        for (const TraitSide& side : trait.sides) {
            sides.push_back({{"value", side.value}, {"ranks", spans_json(side.ranks)}});
        }
        traits.push_back({{"name", trait.name}, {"sides", std::move(sides)}});
    }
    return traits;
}

/// Warnings and errors, as [rank, host, place, text].
PageJson notable_json(const Evidence& evidence, const Roster& roster) {
    PageJson lines = PageJson::array();
    const auto add = [&](std::optional<int> rank, const std::string& host, const Quote& quote) {
        if (lines.size() == max_notable_lines) return;
        const std::string place = quote.line == 0 ? quote.file : fmt::format("{}:{}", quote.file, quote.line);
        lines.push_back(
            PageJson::array({rank ? PageJson(*rank) : PageJson(), host, place, printable(quote.text)}));
    };
    if (evidence.log_evidence) {
        for (const FaultEvent& event : evidence.log_evidence->events) {
            if (!event.earlier_run) add(event.origin.rank, event.origin.host, event.quote);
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

std::string with_replaced(std::string_view text, std::string_view letters,
                          std::initializer_list<std::string_view> replacements) {
    std::string result;
    for (std::size_t at = 0; (at = text.find_first_of(letters)) != std::string_view::npos;
         text.remove_prefix(at + 1)) {
        result.append(text.substr(0, at)).append(replacements.begin()[letters.find(text[at])]);
    }
    return result.append(text);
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
    PageJson page{{"step", evidence.step},
                  {"now", std::llround(evidence.now.seconds * 1000)},
                  {"untimed", evidence.untimed},
                  {"facts", facts_json(evidence, diagnosis.verdict)},
                  {"verdict", finding_json(diagnosis.verdict)},
                  {"findings", PageJson::array()}};
    for (const Verdict& finding : diagnosis.findings) {
        page["findings"].push_back(finding_json(finding));
    }
    add_ranks(overview, roster, page);
    page["waits"] = waits_json(overview);
    page["stacks"] = stacks_json(evidence, overview, roster);
    page["operations"] = operations_json(overview);
    page["notable"] = notable_json(evidence, roster);
    page["traits"] = traits_json(overview);

    const std::string data = page.dump(-1, ' ', false, PageJson::error_handler_t::replace);
    const std::string text = text_report(evidence, diagnosis);
    return filled({{"{{cause}}", std::string(id_of(diagnosis.verdict.cause))},
                   {"{{text}}", with_replaced(text, "&<>", {"&amp;", "&lt;", "&gt;"})},
                   {"{{data}}", with_replaced(data, "<", {"\\u003c"})}});
}

}  // namespace nccl_diag
