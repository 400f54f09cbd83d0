#include "compare/compare.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>

#include "compare/changes.h"
#include "compare/divergence.h"
#include "diagnose/overview/setup_traits.h"
#include "evidence/run_facts.h"
#include "store/saved_command.h"
#include "util/format.h"

namespace nccl_diag {
namespace {

constexpr std::size_t max_quoted_length = 100;

std::string suspect_text(Suspect suspect) {
    constexpr std::array texts{"the code", "the nodes", "the settings", "the versions", "the job's size"};
    return texts.at(static_cast<std::size_t>(suspect));
}

/// What to change in BAD's run to make it GOOD's again in this respect.
std::string undoing(Suspect suspect, const Comparison& comparison, const Run& good, HostList host_list) {
    if (suspect == Suspect::nodes)
        return "GOOD's nodes (--nodelist=" + host_list(hosts_in(good.evidence)) + ")";
    std::vector<std::string> parts;
    for (const Change& change : comparison.changes) {
        if (change.suspect != suspect) continue;
        if (change.aspect == Aspect::settings) {
            parts.push_back(change.good == unset_value ? change.name + " unset"
                                                       : change.name + '=' + change.good);
        } else if (change.aspect == Aspect::size) {
            parts.push_back(change.good + ' ' + change.name);
        } else if (change.good.size() > max_quoted_length ||
                   (change.name == "command line" && hides_values(good.evidence.launch.command))) {
            parts.push_back("its " + change.name);
        } else {
            parts.push_back(change.name + ' ' +
                            (change.name == "command line" ? '`' + change.good + '`' : change.good));
        }
    }
    return fmt::format("GOOD's {} ({})", id_of(suspect), list_text(parts));
}

/// With no other change, a different transport or adapter can only come from the nodes' state.
void suspect_what_is_left(Comparison& comparison) {
    for (Change& change : comparison.changes) {
        if (change.aspect == Aspect::transports || change.name == "adapters") change.suspect = Suspect::nodes;
    }
}

std::vector<Suspect> suspects_in(const Comparison& comparison) {
    std::set<Suspect> suspects;
    for (const Change& change : comparison.changes) {
        if (change.suspect) suspects.insert(*change.suspect);
    }
    return {suspects.begin(), suspects.end()};
}

void conclude_on_one(const Run& good, const Run& bad, HostList host_list, Comparison& comparison) {
    const Suspect suspect = comparison.suspects.front();
    const bool moved = std::ranges::count(comparison.changes, Aspect::nodes, &Change::aspect) != 0;
    const bool code_known = !good.evidence.launch.commit.empty() && !bad.evidence.launch.commit.empty();
    if (suspect == Suspect::nodes && !moved) {
        comparison.conclusion = "The nodes are the same, but NCCL found other devices or transports on them.";
        comparison.next = {"Check those devices on the nodes, and run BAD again on others."};
    } else {
        comparison.conclusion = fmt::format("Of what is recorded, only {} changed.", suspect_text(suspect));
        comparison.next = {fmt::format("To confirm it, run BAD again with {}.",
                                       undoing(suspect, comparison, good, host_list))};
    }
    if (!code_known && suspect != Suspect::code)
        comparison.conclusion += " Whether the code did is not recorded.";
}

void conclude_on_several(const Run& good, const Run& bad, HostList host_list, Comparison& comparison) {
    std::vector<std::string> all;
    std::vector<std::string> others;
    std::vector<std::string> undone;
    for (const Suspect suspect : comparison.suspects) {
        all.push_back(suspect_text(suspect));
        if (suspect == Suspect::nodes) continue;
        others.push_back(suspect_text(suspect));
        undone.push_back(undoing(suspect, comparison, good, host_list));
    }
    comparison.conclusion =
        all.size() == 2 ? fmt::format("Both {} changed, so neither can be blamed yet.", list_text(all))
                        : fmt::format("Several things changed, so none can be blamed yet: {}.",
                                      list_text(all, all.size()));
    if (others.size() < all.size()) {
        comparison.next = {
            fmt::format("Run {} on BAD's nodes (--nodelist={}). If that fails too, the cause lies with the "
                        "nodes; if it works, with {}.",
                        list_text(undone), host_list(hosts_in(bad.evidence)),
                        others.size() == 1 ? others.front() : "one of the other changes")};
    } else {
        comparison.next = {
            fmt::format("Run BAD again with {} and nothing else changed. If that works, the cause lies "
                        "there; if not, undo {} next.",
                        undone.front(), others[1])};
    }
}

void name_nodes_alike(Evidence& good, Evidence& bad) {
    NodeNames names;
    names.learn(good);
    names.learn(bad);
    for (Evidence* evidence : {&good, &bad}) {
        for (Task& task : evidence->tasks) {
            if (task.node.empty() || task.node == task.hostname) task.node = names.of(task.hostname);
        }
    }
}

}  // namespace

Comparison compare_runs(Run good, Run bad, HostList host_list) {
    name_nodes_alike(good.evidence, bad.evidence);
    Comparison comparison;
    find_divergence(good, bad, comparison);
    const bool digests_compared = find_changes(good.evidence, bad.evidence, host_list, comparison);
    if (suspects_in(comparison).empty()) suspect_what_is_left(comparison);

    const Cause good_cause = good.diagnosis.verdict.cause;
    const bool good_failed = good_cause != Cause::healthy && good_cause != Cause::unknown;
    if (bad.diagnosis.verdict.cause == Cause::healthy) {
        comparison.conclusion = good_failed ? "It is the first run that failed."
                                            : "Neither run shows a fault, so no change is blamed.";
        if (good_failed) comparison.next = {"Name the run that worked first: nccl-diag diff GOOD BAD."};
        return comparison;
    }
    comparison.suspects = suspects_in(comparison);
    if (comparison.changes.empty() && comparison.unchanged.empty()) {
        comparison.conclusion = "The files show too little to compare.";
        comparison.next = {"Run both with --nccl-diag=on, or with NCCL_DEBUG=INFO."};
    } else if (comparison.suspects.empty()) {
        comparison.conclusion = "Nothing that is recorded changed in a way that could matter.";
        comparison.next = {
            "Follow `nccl-diag report` on BAD. Then run it again unchanged: if it works, the fault comes and "
            "goes."};
    } else {
        (comparison.suspects.size() == 1 ? conclude_on_one : conclude_on_several)(good, bad, host_list,
                                                                                  comparison);
    }
    if (!digests_compared && std::ranges::count(comparison.suspects, Suspect::code) == 0)
        comparison.conclusion +=
            " The arguments or edits may have changed too: their digests cannot be compared.";
    if (good_failed) comparison.conclusion += " GOOD failed too, so the cause may be older.";
    return comparison;
}

}  // namespace nccl_diag
