#include <fmt/core.h>
#include <grp.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "cli/status_query.h"
#include "cli/subcommands.h"
#include "diagnose/diagnose.h"
#include "diagnose/live/rank_status.h"
#include "report/json.h"
#include "report/text.h"
#include "slurm/commands.h"
#include "slurm/hostlist.h"
#include "util/format.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

constexpr std::size_t max_status_stacks = 60;

struct StatusArguments {
    std::string step;
    bool stacks = false;
    bool json = false;
};

std::string ranks_table(const std::vector<RankStatus>& ranks) {
    struct Row {
        std::vector<int> ranks;
        std::vector<std::string> hosts;
    };
    std::map<std::string, Row> by_state;
    for (const RankStatus& rank : ranks) {
        Row& row = by_state[rank.nccl + "; " + rank.doing + (rank.place.empty() ? "" : " at " + rank.place)];
        if (rank.rank) row.ranks.push_back(*rank.rank);
        row.hosts.push_back(rank.host);
    }
    std::vector<std::pair<std::string, Row>> rows(by_state.begin(), by_state.end());
    std::ranges::stable_sort(rows, std::greater(), [](const auto& row) { return row.second.hosts.size(); });
    std::string text;
    for (const auto& [state, row] : rows) {
        const std::string who = fmt::format("{} [{}] on {}", count_text(row.hosts.size(), "rank"),
                                            ranges_text(row.ranks), compress_hostlist(row.hosts));
        text += printable(fmt::format("  {:<32} {}", who, state)) + '\n';
    }
    return text;
}

/// Root may look at anybody's job. Its owner chooses the address and the answer, so both are read as them.
void become_owner_of(const std::string& step) {
    const auto facts = geteuid() == 0 ? job_facts(step.substr(0, step.find('.'))) : std::nullopt;
    if (!facts || facts->uid == 0) return;
    const passwd* owner = getpwuid(facts->uid);
    if (owner == nullptr || setgroups(0, nullptr) != 0 || setgid(owner->pw_gid) != 0 ||
        setuid(facts->uid) != 0)
        throw Refusal(fmt::format("cannot act as user {}, who owns {}", facts->uid, step));
}

Evidence ask_newest_step(const StatusArguments& arguments) {
    become_owner_of(arguments.step);
    const std::vector<CollectorAddress> steps = find_collectors(geteuid(), arguments.step);
    for (const CollectorAddress& address : steps) {
        auto evidence = ask_collector(address, arguments.stacks);
        if (!evidence) continue;
        if (&address != &steps.back())
            complain(
                fmt::format("showing the job's newest step, {}; name another as JOB.STEP", address.step));
        return std::move(*evidence);
    }
    throw Refusal(
        fmt::format("no step of yours called {} is running with --nccl-diag. For one that has ended, use "
                    "`nccl-diag report`",
                    arguments.step));
}

/// A rank that moves has left the place in its stacks at once, but they are what was asked for.
void accept_stacks_of_moving_ranks(Evidence& evidence) {
    for (Task& task : evidence.tasks) {
        for (Process& process : task.processes) {
            if (process.stacks)
                process.stacks->taken_at = std::max(process.stacks->taken_at, process.advanced_at);
        }
    }
}

int run_status(const StatusArguments& arguments) {
    Evidence evidence = ask_newest_step(arguments);
    const Diagnosis diagnosis = diagnose_when_asked(evidence);
    if (arguments.stacks) accept_stacks_of_moving_ranks(evidence);
    const std::vector<RankStatus> ranks = rank_status(evidence);
    const bool healthy = diagnosis.verdict.cause == Cause::healthy;
    if (arguments.json) {
        print(json_status(evidence, diagnosis, ranks));
    } else {
        print(printable(fmt::format("step {}, watched for {}:", evidence.step,
                                    duration_text(evidence.now.seconds))) +
              '\n' + ranks_table(ranks) + '\n');
        if (arguments.stacks && healthy) print(text_stacks(evidence, max_status_stacks) + '\n');
        print(text_report(evidence, diagnosis));
    }
    return healthy ? status_fine : status_found;
}

}  // namespace

void add_status(Commands& commands) {
    const auto arguments = std::make_shared<StatusArguments>();
    commands
        .add("status", "Where every rank of a running step is now", [=] { return run_status(*arguments); })
        .argument("JOB[.STEP]", arguments->step, "The step; of a job, its newest")
        .flag("--stacks", arguments->stacks, "Capture every rank's stacks")
        .flag("--json", arguments->json, "Print JSON");
}

}  // namespace nccl_diag
