#include "diagnose/setup_notices.h"

#include <algorithm>
#include <map>
#include <set>

#include "diagnose/live/observations.h"
#include "diagnose/live/refusal.h"
#include "diagnose/setups.h"

namespace nccl_diag {
namespace {

constexpr std::size_t max_notices = 30;

/// Nodes word one mistake differently, by their own devices and numbers, but they are given the same fix.
std::string notice_key(const Finding& finding) {
    return finding.variable.empty() ? finding.cause + ' ' + finding.next : finding.variable;
}

/// The most severe form of each finding, in order of appearance, and who has it.
template <typename Who>
class FindingOwners {
  public:
    void add(const Findings& findings, const Who& who) {
        for (const Finding& finding : findings) {
            const auto [place, fresh] = places_.try_emplace(notice_key(finding), entries.size());
            if (fresh) entries.push_back({finding, {}});
            auto& [kept, owners] = entries[place->second];
            if (finding.severity > kept.severity) entries[place->second] = {finding, {}};
            if (finding.severity == kept.severity && (owners.empty() || owners.back() != who))
                owners.push_back(who);
        }
    }

    std::vector<std::pair<Finding, std::vector<Who>>> entries;

  private:
    std::map<std::string, std::size_t> places_;
};

void add_launch_notices(const Evidence& evidence, std::vector<SetupNotice>& notices) {
    const bool refused = std::ranges::any_of(evidence.tasks, was_refused);
    FindingOwners<std::string> found;
    std::set<std::string> hosts;
    for (const Task& task : evidence.tasks) {
        const std::string& host = task.node.empty() ? task.hostname : task.node;
        if (!task.setup) continue;
        hosts.insert(host);
        found.add(task.setup->findings, host);
    }
    for (const auto& [finding, owners] : found.entries) {
        // The verdict reports those.
        if (refused && finding.severity == Severity::error) continue;
        SetupNotice& notice = notices.emplace_back(
            SetupNotice{.key = notice_key(finding), .finding = finding, .at_launch = true});
        const std::set<std::string> distinct(owners.begin(), owners.end());
        if (distinct.size() == hosts.size()) continue;
        for (const std::string& host : distinct) {
            notice.who.push_back({.host = host});
        }
    }
}

void add_process_notices(const JobView& job, std::vector<SetupNotice>& notices) {
    FindingOwners<ProcRef> found;
    for (const ProcRef id : job.procs()) {
        const ProcessSetup* checked = checked_setup(job.at(id));
        if (checked == nullptr) continue;
        found.add(checked->findings, id);
        found.add(checked->slow_paths, id);
    }
    for (const auto& [finding, owners] : found.entries) {
        const bool everywhere = owners.size() >= job.ranks().size();
        notices.push_back({notice_key(finding), finding, everywhere ? RankIds() : job.ids_of(owners)});
    }
}

void add_differences(const JobView& job, std::vector<SetupNotice>& notices) {
    for (const ProcRefs& members : whole_communicators(job)) {
        // Until init is over, a rank's log may just not have come that far.
        const bool through = job.evidence().over || std::ranges::all_of(members, [&](ProcRef id) {
                                 return std::ranges::any_of(job.process(id).communicators, is_sound);
                             });
        if (!through) continue;
        for (Finding& finding : compare_procs(job, members, env::Differences::all)) {
            notices.push_back({"between ranks: " + notice_key(finding), finding,
                               job.ids_of(procs_named(job, members, finding)), true});
        }
    }
}

}  // namespace

std::vector<SetupNotice> setup_notices(const Evidence& evidence) {
    std::vector<SetupNotice> notices;
    add_launch_notices(evidence, notices);
    if (std::ranges::any_of(evidence.tasks,
                            [](const Task& task) { return task.setup && task.setup->checked; })) {
        const JobView job(evidence);
        add_process_notices(job, notices);
        add_differences(job, notices);
        if (auto slow = slow_init(job)) notices.push_back({"slow init", std::move(*slow)});
    }
    std::set<std::string> keys;
    std::erase_if(notices, [&](const SetupNotice& notice) { return !keys.insert(notice.key).second; });
    std::ranges::stable_sort(notices, std::greater(),
                             [](const SetupNotice& each) { return each.finding.severity; });
    if (notices.size() > max_notices) notices.resize(max_notices);
    return notices;
}

void add_setup_findings(const Evidence& evidence, Diagnosis& diagnosis) {
    const Verdict& verdict = diagnosis.verdict;
    for (SetupNotice& notice : setup_notices(evidence)) {
        const Finding& finding = notice.finding;
        const auto is_finding = [&](const Detail& detail) { return detail.subject.value == finding.summary; };
        if (verdict.subject.value == finding.summary || std::ranges::any_of(verdict.details, is_finding))
            continue;
        Verdict& added = diagnosis.findings.emplace_back(
            verdict_on(notice.names_who ? Reason::settings_differ : Reason::setup_notice,
                       {.who = std::move(notice.who), .value = finding.summary},
                       {finding.severity == Severity::error ? Certainty::likely : Certainty::possible}));
        set_cause(added, cause_with_id(finding.cause));
        added.next = advice_on(finding);
    }
}

}  // namespace nccl_diag
