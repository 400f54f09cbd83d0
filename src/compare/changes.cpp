#include <algorithm>
#include <set>

#include "compare/compare.h"
#include "diagnose/setup_traits.h"
#include "evidence/run_facts.h"
#include "store/saved_command.h"
#include "util/format.h"
#include "util/strings.h"
#include "util/transform.h"

namespace nccl_diag {
namespace {

using Names = std::set<std::string>;
using HostsByValue = std::map<std::string, Names>;

struct RunFacts {
    const Evidence& evidence;
    std::vector<RankProcess> ranks;
    std::map<std::string, int> ranks_on;
    std::map<TraitName, HostsByValue> traits;
    bool has_all_settings = false;
    bool through_init = true;
};

RunFacts facts_of(const Evidence& evidence) {
    RunFacts facts{evidence, roster_of(evidence)};
    std::erase_if(facts.ranks, [](const RankProcess& proc) { return proc.role != Role::rank; });
    for (const RankProcess& proc : facts.ranks) {
        if (!proc.host().empty()) ++facts.ranks_on[proc.host()];
        facts.has_all_settings = facts.has_all_settings || has_all_settings(proc);
        facts.through_init = facts.through_init && proc.process->log.stage == InitStage::complete;
        for (const auto& [name, value] : setup_traits(proc)) {
            facts.traits[name][name.first == Aspect::settings ? without_job_id(value, evidence.step) : value]
                .insert(proc.host());
        }
    }
    return facts;
}

std::size_t size_of(const RunFacts& facts) {
    const Evidence& run = facts.evidence;
    return run.is_from_logs() ? std::max(run.log_evidence->world_size, 0) : facts.ranks.size();
}

/// A log may be an excerpt, or lack the ranks that logged nothing.
bool shows_every_rank(const RunFacts& facts) {
    const bool placed =
        std::ranges::none_of(facts.ranks, [](const RankProcess& proc) { return proc.host().empty(); });
    return placed && !facts.ranks.empty() && facts.ranks.size() == size_of(facts);
}

/// A log shows only Slurm's name of a node whose ranks logged nothing, and only the host name of a node that
/// srun never mentioned.
enum class KnownBy { both_names, slurms_name, host_name };

/// How each of `hosts` is known, with its name less the digits.
std::set<std::pair<KnownBy, std::string>> namings_of(const std::vector<std::string>& hosts,
                                                     const Evidence& evidence) {
    const bool watched = !evidence.is_from_logs();
    std::set<std::pair<KnownBy, std::string>> namings;
    for (const Task& task : evidence.tasks) {
        std::string name = RankProcess{.task = &task}.host();
        if (!std::ranges::binary_search(hosts, name)) continue;
        const KnownBy known = task.hostname.empty()               ? KnownBy::slurms_name
                              : !watched && name == task.hostname ? KnownBy::host_name
                                                                  : KnownBy::both_names;
        std::erase_if(name, is_digit);
        namings.emplace(known, name);
    }
    return namings;
}

/// Whether the `added` nodes may be the `gone` ones under their other names: Slurm's "n3" may be the host
/// "gpu03". Two names that differ only in their digits, such as "gpu03" and "gpu09", are two nodes.
bool may_be_the_same(const std::vector<std::string>& gone, const Evidence& good,
                     const std::vector<std::string>& added, const Evidence& bad) {
    const auto before = namings_of(gone, good);
    return added.size() <= gone.size() && std::ranges::all_of(namings_of(added, bad), [&](const auto& now) {
               return std::ranges::any_of(before, [&](const auto& then) {
                   return now.first != KnownBy::both_names && then.first != KnownBy::both_names &&
                          now.first != then.first && now.second != then.second;
               });
           });
}

Names words_of(const HostsByValue& values) {
    Names words;
    for (const auto& [value, hosts] : values) {
        std::ranges::copy(split(value, " "), std::inserter(words, words.end()));
    }
    return words;
}

/// An empty text means that the value is not known.
RunValues one_value(const std::string& text) {
    return text.empty() ? RunValues{} : RunValues{{text}};
}

/// The values of a trait in `run`. A setting is `unset_value` on the hosts that would have shown it.
HostsByValue values_of(const RunFacts& run, const RunFacts& other, const TraitName& name) {
    const auto found = run.traits.find(name);
    HostsByValue values = found == run.traits.end() ? HostsByValue{} : found->second;
    if (name.first != Aspect::settings) return values;
    // The probe records variables that NCCL would never log.
    if (other.has_all_settings && !run.has_all_settings) return values;
    Names with_it;
    for (const auto& [value, hosts] : values) {
        with_it.insert(hosts.begin(), hosts.end());
    }
    for (const RankProcess& proc : run.ranks) {
        // A log that shows it for some ranks may well have lost the line for others.
        const bool conclusive = with_it.empty() || run.has_all_settings;
        if (conclusive && !with_it.contains(proc.host()) && would_show(proc, name.second))
            values[unset_value].insert(proc.host());
    }
    return values;
}

class ChangeFinder {
  public:
    ChangeFinder(const Evidence& good, const Evidence& bad, HostList host_list, Comparison& comparison)
        : good_(facts_of(good)), bad_(facts_of(bad)), host_list_(host_list), comparison_(comparison) {}

    void run() {
        compare_nodes();
        compare_size();
        compare_traits();
        compare_command_lines();
        compare_launches();
        sum_up();
    }

  private:
    /// Records `change` if both runs show a value and the two differ.
    void compare(const Change& change) {
        if (change.good.empty() != change.bad.empty())
            comparison_.not_compared[change.aspect].push_back(change.name);
        if (change.good.empty() || change.bad.empty()) return;
        compared_.insert(change.aspect);
        if (change.good != change.bad) comparison_.changes.push_back(change);
    }

    void compare_nodes() {
        const std::vector<std::string> before = hosts_in(good_.evidence);
        const std::vector<std::string> after = hosts_in(bad_.evidence);
        if (before.empty() || after.empty()) return;
        std::vector<std::string> gone;
        std::vector<std::string> added;
        std::ranges::set_difference(before, after, std::back_inserter(gone));
        std::ranges::set_difference(after, before, std::back_inserter(added));
        if (added.empty() && (gone.empty() || !shows_every_rank(bad_))) {
            if (gone.empty()) compared_.insert(Aspect::nodes);
            return;
        }
        if (!added.empty() && may_be_the_same(gone, good_.evidence, added, bad_.evidence)) return;
        on_other_nodes_ = !added.empty();
        const bool overlap = added.size() < after.size();
        compare({Aspect::nodes,
                 "nodes",
                 {{host_list_(before), overlap ? host_list_(gone) : ""}},
                 {{host_list_(after), overlap ? host_list_(added) : ""}},
                 on_other_nodes_ ? std::optional(Suspect::nodes) : std::nullopt});
    }

    void compare_size() {
        const auto ranks = [](const RunFacts& run) {
            return one_value(size_of(run) == 0 ? "" : std::to_string(size_of(run)));
        };
        compare({Aspect::size, "ranks", ranks(good_), ranks(bad_), Suspect::size});
        if (!shows_every_rank(good_) || !shows_every_rank(bad_)) return;
        const auto per_node = [](const RunFacts& run) {
            return one_value(
                ranges_text(transformed(run.ranks_on, [](const auto& node) { return node.second; })));
        };
        compare({Aspect::size, "ranks per node", per_node(good_), per_node(bad_), Suspect::size});
    }

    RunValues with_host_lists(const HostsByValue& values) const {
        if (values.size() == 1) return one_value(values.begin()->first);
        RunValues result;
        for (const auto& [value, hosts] : values) {
            result.push_back({value, hosts.contains("") ? "" : host_list_({hosts.begin(), hosts.end()})});
        }
        return result;
    }

    std::optional<Suspect> suspect_of(const TraitName& name, const HostsByValue& good,
                                      const HostsByValue& bad) const {
        const auto& [aspect, what] = name;
        const bool only_on_new_nodes =
            on_other_nodes_ && std::ranges::all_of(bad, [&](const auto& entry) {
                return good.contains(entry.first) || std::ranges::all_of(entry.second, [&](auto& host) {
                           return !good_.ranks_on.contains(host);
                       });
            });
        if (aspect == Aspect::settings) {
            const bool harmless = what.starts_with("NCCL_DEBUG") || what.starts_with("TORCH_FR_") ||
                                  what.ends_with("TRACE_BUFFER_SIZE");
            return harmless ? std::nullopt : std::optional(Suspect::settings);
        }
        if (aspect == Aspect::versions) {
            // A library's version belongs to the job, not its nodes, unless some nodes still have the old
            // one.
            const bool of_the_node =
                what == "kernel" || what.ends_with(" driver") ||
                std::ranges::any_of(bad, [&](auto& entry) { return good.contains(entry.first); });
            return only_on_new_nodes && of_the_node ? Suspect::nodes : Suspect::versions;
        }
        // NCCL chooses these from the nodes, the size and the settings.
        if (aspect == Aspect::transports || what == "channels" || what == "adapters") return std::nullopt;
        if (is_each_ranks_own(name) && size_of(good_) != size_of(bad_)) return std::nullopt;
        return Suspect::nodes;
    }

    void compare_trait(const TraitName& name) {
        const HostsByValue good = values_of(good_, bad_, name);
        const HostsByValue bad = values_of(bad_, good_, name);
        const auto suspect = suspect_of(name, good, bad);
        if (is_each_ranks_own(name)) {
            const Names before = words_of(good);
            const Names after = words_of(bad);
            // A run that ended early has not connected or logged everything, so what it lacks is not a
            // change.
            const bool cut_short = before != after && std::ranges::includes(before, after) &&
                                   (!bad_.through_init || !shows_every_rank(bad_));
            const auto spaced = [](const Names& words) {
                return one_value(join({words.begin(), words.end()}, " "));
            };
            return compare(
                {name.first, name.second, spaced(before), cut_short ? RunValues{} : spaced(after), suspect});
        }
        const bool same = std::ranges::equal(good, bad, {}, &HostsByValue::value_type::first,
                                             &HostsByValue::value_type::first);
        compare(
            {name.first, name.second, with_host_lists(good), with_host_lists(same ? good : bad), suspect});
    }

    void compare_traits() {
        std::set<TraitName> names;
        bool both_show_settings = true;
        for (const RunFacts* run : {&good_, &bad_}) {
            for (const auto& [name, values] : run->traits) {
                names.insert(name);
            }
            both_show_settings =
                both_show_settings && std::ranges::any_of(run->ranks, [](const RankProcess& proc) {
                    return would_show(proc, "NCCL_P2P_DISABLE");
                });
        }
        if (both_show_settings) compared_.insert(Aspect::settings);
        for (const TraitName& name : names) {
            compare_trait(name);
        }
    }

    void compare_command_lines() {
        const auto text = [](const Evidence& run) {
            return one_value(without_job_id(command_text(run.launch.command), run.step));
        };
        const RunValues good = text(good_.evidence), bad = text(bad_.evidence);
        const CommandMatch match = compare_commands(good_.evidence, bad_.evidence);
        if (match == CommandMatch::unknown) {
            undecided_.insert(Aspect::command);
            comparison_.not_compared[Aspect::command].emplace_back("the arguments' values");
        }
        compare({Aspect::command, command_line_name, good, match == CommandMatch::different ? bad : good,
                 Suspect::code});
    }

    void compare_launches() {
        const Launch& good = good_.evidence.launch;
        const Launch& bad = bad_.evidence.launch;
        const bool same_commit = !good.commit.empty() && good.commit == bad.commit;
        const auto folder = [](const Evidence& run) {
            return one_value(without_job_id(run.launch.folder, run.step));
        };
        compare({Aspect::command, "working folder", folder(good_.evidence), folder(bad_.evidence),
                 same_commit ? std::nullopt : std::optional(Suspect::code)});
        const bool both_edited = !good.edits.value_or("").empty() && !bad.edits.value_or("").empty();
        const bool comparable =
            good.digest_key == bad.digest_key && good.edits != unknown_value && bad.edits != unknown_value;
        if (same_commit && (!good.edits || !bad.edits || (both_edited && !comparable))) {
            if (both_edited) undecided_.insert(Aspect::commit);
            compared_.insert(Aspect::commit);
            comparison_.not_compared[Aspect::commit].emplace_back("uncommitted edits");
        } else {
            compare({Aspect::commit, "git commit", one_value(commit_text(good)), one_value(commit_text(bad)),
                     Suspect::code});
        }
    }

    void sum_up() {
        for (int index = 0; index <= static_cast<int>(Aspect::commit); ++index) {
            const auto aspect = static_cast<Aspect>(index);
            const bool changed = std::ranges::count(comparison_.changes, aspect, &Change::aspect) != 0;
            if (!compared_.contains(aspect))
                comparison_.not_compared[aspect].clear();
            else if (!changed && !undecided_.contains(aspect))
                comparison_.unchanged.push_back(aspect);
        }
        comparison_.digests_comparable = undecided_.empty();
    }

    RunFacts good_;
    RunFacts bad_;
    HostList host_list_;
    Comparison& comparison_;
    std::set<Aspect> compared_;
    std::set<Aspect> undecided_;  ///< Their digests cannot be compared, so they may have changed.
    bool on_other_nodes_ = false;
};

}  // namespace

void find_changes(const Evidence& good, const Evidence& bad, HostList host_list, Comparison& comparison) {
    ChangeFinder(good, bad, host_list, comparison).run();
}

}  // namespace nccl_diag
