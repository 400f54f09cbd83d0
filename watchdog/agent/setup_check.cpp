#include "agent/setup_check.h"

#include <algorithm>

#include "env/packing.h"
#include "env/preflight/live.h"
#include "protocol/messages.h"
#include "util/files.h"

namespace nccl_diag {
namespace {

/// NCCL logs its links in a burst, and half of them would look like a slow path.
constexpr Seconds quiet_before_recheck = 0.5;

LiveTask live_task(const AgentOptions& options) {
    const auto if_known = [](int count) { return count > 0 ? std::optional(count) : std::nullopt; };
    return {.settings = parse_settings(options.settings),
            .job = {.nodes = if_known(options.nodes),
                    .tasks_per_node = if_known(options.local_tasks),
                    .gpus_per_node = if_known(options.gpus),
                    .elsewhere = options.in_container,
                    .in_container = options.in_container,
                    // On a real cluster, at most one node reaches srun by loopback.
                    .one_machine = options.collector.starts_with("127.")},
            .home = options.home,
            .has_gpus = std::getenv("SLURM_GPUS_ON_NODE") != nullptr,
            .first_on_node = options.local_task == 0,
            .waits = options.preflight_fd >= 0};
}

std::string encode_setup(Setup setup) {
    return encode(Update{.task = {.setup = std::move(setup)}});
}

}  // namespace

SetupCheck::SetupCheck(const AgentOptions& options) : options_(options), waiting_task_(options.preflight_fd) {
    if (options.settings.empty()) return;
    child_ = std::make_unique<Child>(setup_check_timeout,
                                     [&] { return encode_setup(check_launch(live_task(options))); });
}

void SetupCheck::watch(PollSet& polled) const {
    if (child_) polled.add(child_->descriptor());
}

bool SetupCheck::advance(const ProcessTree& tree, Moment now) {
    bool changed = false;
    if (child_ && child_->finished()) {
        const std::optional<Setup> before = setup_;
        const auto& encoded = child_->result();
        auto result = encoded ? std::get<Update>(decode(*encoded)).task.setup : std::nullopt;
        child_.reset();
        if (!setup_) {
            take_launch(std::move(result));
        } else if (result) {
            take_processes(*result);
        }
        changed = setup_ != before;
    }
    if (!setup_ || !setup_->checked) return changed;
    for (const WatchedProcess& watched : tree.processes()) {
        note_changes(watched.process, now);
    }
    if (checked_.size() > tree.processes().size()) {
        std::erase_if(checked_, [&](const auto& entry) {
            return std::ranges::none_of(tree.processes(),
                                        [&](auto& each) { return each.process.pid == entry.first; });
        });
    }
    if (!child_) start_processes(now, !tree.processes().front().alive());
    pending_ = std::ranges::any_of(checked_, [](const auto& entry) { return entry.second.due.has_value(); });
    return changed;
}

void SetupCheck::take_launch(std::optional<Setup> result) {
    if (result && waiting_task_) {
        write_all(waiting_task_.get(),
                  env::packed(additions_in(*result)) + (result->refused ? env::refusal_mark : env::run_mark));
    }
    waiting_task_.reset();
    setup_ = std::move(result).value_or(Setup{
        .findings = {{.summary = "the settings were not checked, as this node's files gave no answer in time",
                      .next = "look at the node's kernel log"}}});
}

void SetupCheck::take_processes(const Setup& result) {
    if (!setup_) return;
    auto& all = setup_->processes;
    std::erase_if(all, [&](const ProcessSetup& old) {
        return !checked_.contains(old.pid) ||
               std::ranges::count(result.processes, old.pid, &ProcessSetup::pid) != 0;
    });
    all.insert(all.end(), result.processes.begin(), result.processes.end());
    std::ranges::sort(all, {}, &ProcessSetup::pid);
}

void SetupCheck::note_changes(const Process& process, Moment now) {
    const bool uses_nccl =
        !process.environment.empty() || process.log.stage != InitStage::none || !process.log.events.empty();
    if (!uses_nccl) return;
    const auto [entry, fresh] = checked_.try_emplace(process.pid);
    CheckedProcess& checked = entry->second;
    // What changes once init has begun is a network plugin's doing, not the user's.
    const bool set_anew = !checked.began_init && checked.process.environment != process.environment;
    checked.began_init = !process.communicators.empty() && (!process.environment.empty() || !process.probed);
    if (fresh || set_anew) {
        checked.process.pid = process.pid;
        checked.process.environment = process.environment;
        checked.due = now;
    }
    LogFacts& log = checked.process.log;
    if (log.version == process.log.version && log.links == process.log.links) return;
    log.version = process.log.version;
    log.links = process.log.links;
    if (!checked.due || *checked.due > now) checked.due = now + quiet_before_recheck;
}

void SetupCheck::start_processes(Moment now, bool at_once) {
    std::vector<const Process*> due;
    for (auto& [pid, checked] : checked_) {
        if (!checked.due || (*checked.due > now && !at_once)) continue;
        checked.due.reset();
        due.push_back(&checked.process);
    }
    if (due.empty()) return;
    child_ = std::make_unique<Child>(setup_check_timeout, [&] {
        LiveTask task = live_task(options_);
        Setup result;
        for (const Process* process : due) {
            result.processes.push_back(check_process(task, setup_.value_or(Setup{}), *process));
            task.first_on_node = false;
        }
        return encode_setup(std::move(result));
    });
}

std::optional<Setup> SetupCheck::setup() const {
    std::optional<Setup> reported = setup_;
    if (!reported) return reported;
    std::erase_if(reported->variables, [&](const LaunchVariable& variable) {
        return options_.local_task != 0 || env::is_private(variable.name, variable.value);
    });
    for (LaunchVariable& variable : reported->variables) {
        variable.value = env::saved_value(variable.name, variable.value);
    }
    return reported;
}

void SetupCheck::print_findings() {
    if (!setup_ || printed_ || (setup_->refused ? options_.local_task : options_.task) != 0) return;
    printed_ = true;
    std::string text;
    for (const Finding& finding : setup_->findings) {
        text += "nccl-diag: ";
        for (const std::string& line : env::lines_of(finding, options_.node)) {
            text += line + '\n';
        }
    }
    write_all(STDERR_FILENO, text);
}

}  // namespace nccl_diag
