#include "logs/assemble/parse_state.h"

#include <algorithm>
#include <cctype>
#include <climits>
#include <csignal>
#include <unordered_set>

#include "logs/assemble/identities.h"
#include "logs/formats/prefixes.h"
#include "logs/formats/reading.h"

namespace nccl_diag::logs {
namespace {

using Identity = Identities::Identity;

/// How long before and after the job's own lines a kernel's line still counts. Clocks differ a little, and a
/// fault may precede the first line that a quiet job writes by a long timeout.
constexpr Seconds kernel_lead = 6 * 3600;
constexpr Seconds kernel_lag = 3600;
constexpr std::size_t max_copied_settings = 200'000;

class Assembly {
  public:
    explicit Assembly(ParseState& parsed) : parsed_(parsed), runs_(parsed), identities_(parsed, runs_) {
        log_evidence_ = {.files = parsed.files,
                         .last_lines = parsed.last_lines,
                         .workers = static_cast<int>(parsed.worker_pids.size()),
                         .world_size = identities_.world_size(),
                         .earlier_runs = runs_.earlier(),
                         .lines_missing = parsed.lines_missing};
    }

    Evidence run() {
        set_times();
        number_tasks();
        add_events();
        log_evidence_.steps = of_last_run(parsed_.steps);
        log_evidence_.own_lines = of_last_run(parsed_.own_lines);
        add_progress_reports();
        add_stacks();
        fill_tasks();
        evidence_.step = parsed_.step;
        evidence_.over = true;
        evidence_.log_evidence = std::move(log_evidence_);
        return std::move(evidence_);
    }

  private:
    Seconds dated(Seconds time) const {
        return parsed_.dated.first ? with_year_of(time, parsed_.dated.last) : time;
    }

    void set_times() {
        span_ = parsed_.dated;
        if (parsed_.yearless.first) {
            span_.add(dated(*parsed_.yearless.first));
            span_.add(dated(parsed_.yearless.last));
        }
        evidence_.untimed = !parsed_.init_is_timed;
        evidence_.now = {span_.last - span_.first.value_or(0)};
        if (parsed_.dated.first) evidence_.launch.time = static_cast<std::int64_t>(*span_.first);
    }

    /// Adds a task for each process, and for each rank that has none in the logs, in order of rank.
    void number_tasks() {
        std::vector<Identity> all;
        std::unordered_set<int> unseen;
        if (runs_.earlier() == 0) unseen.insert(parsed_.ranks_seen.begin(), parsed_.ranks_seen.end());
        for (const auto& [task, node] : parsed_.node_of_task) {
            if (identities_.tasks_are_ranks()) unseen.insert(task);
        }
        for (const PendingEvent& pending : parsed_.events) {
            const auto rank = runs_.is_earlier(pending.file, pending.event.quote.line)
                                  ? std::nullopt
                                  : identities_.of(pending.labels).rank;
            if (rank && *rank >= 0) unseen.insert(*rank);
        }
        for (const PendingStacks& stacks : parsed_.stacks) {
            const Identity owner = owner_of(stacks);
            if (owner.rank) unseen.insert(*owner.rank);
        }
        for (const int index : identities_.last_run()) {
            all.push_back(identities_.of({.process = index}));
            unseen.erase(all.back().rank.value_or(-1));
        }
        for (const int rank : unseen) {
            all.push_back(identities_.of({.rank = rank}));
        }
        std::ranges::stable_sort(all, {}, [](const Identity& one) { return one.rank.value_or(INT_MAX); });
        evidence_.tasks.reserve(all.size());
        log_evidence_.key_lines.reserve(all.size());
        for (const Identity& one : all) {
            const int id = add_task(one);
            if (one.process >= 0) task_of_process_[one.process] = id;
            if (one.rank) task_of_rank_.emplace(*one.rank, id);
        }
    }

    int add_task(const Identity& one) {
        const int id = static_cast<int>(evidence_.tasks.size());
        evidence_.tasks.push_back({.id = id, .node = one.host, .contact = Contact::finished});
        evidence_.tasks.back().processes.push_back({.is_task = true, .declared_rank = one.rank});
        log_evidence_.key_lines.emplace_back();
        return id;
    }

    RankId origin_of(const Identity& one) const {
        RankId origin{.rank = one.rank, .host = one.host};
        if (const auto task = task_of_process_.find(one.process); task != task_of_process_.end()) {
            origin.process = task->second;
        } else if (one.rank && task_of_rank_.contains(*one.rank)) {
            origin.process = task_of_rank_.at(*one.rank);
        }
        return origin;
    }

    /// The host that a file is named after, as in "dmesg-n3.txt" or "n3/topo.xml".
    std::string host_in_name(int file) const {
        std::string_view path = parsed_.files[file];
        std::string best;
        const auto is_edge = [&](std::size_t at) {
            return at >= path.size() || std::isalnum(static_cast<unsigned char>(path[at])) == 0;
        };
        for (const std::string& host : hosts()) {
            const std::size_t at = path.rfind(host);
            if (at != std::string_view::npos && is_edge(at - 1) && is_edge(at + host.size()) &&
                host.size() > best.size())
                best = host;
        }
        return identities_.node_for(best);
    }

    const std::set<std::string>& hosts() const {
        if (!hosts_.empty()) return hosts_;
        for (const int index : identities_.last_run()) {
            hosts_.insert(parsed_.processes[index].host);
        }
        for (const Task& task : evidence_.tasks) {
            if (!task.node.empty()) hosts_.insert(task.node);
        }
        return hosts_;
    }

    /// Finds the host and process of an event in a kernel's log. That log also covers other jobs' processes
    /// and GPUs, and other days, so an event that is not this job's is marked as of an earlier run.
    Identity place_kernel_event(const PendingEvent& pending, FaultEvent& event) const {
        Identity one = identities_.of({.stream = pending.labels.stream});
        one = {.host = one.host.empty() ? host_in_name(pending.file) : one.host};
        bool foreign = !hosts().empty() && !one.host.empty() && !hosts().contains(one.host);
        if (event.time && span_.first && lacks_year(*event.time) == lacks_year(*span_.first))
            foreign =
                foreign || *event.time < *span_.first - kernel_lead || *event.time > span_.last + kernel_lag;
        if (event.kind == FaultKind::out_of_memory) {
            one.process = identities_.with_pid(pending.labels.pid, one.host);
            foreign = foreign || (one.process < 0 && !parsed_.worker_pids.contains(pending.labels.pid));
        }
        std::vector<int> users;
        bool all_known = !one.host.empty() && !identities_.last_run().empty() &&
                         !event.quote.text.starts_with("nvidia-nvswitch");
        for (const int index : identities_.last_run()) {
            if (event.kind != FaultKind::gpu_error || event.device.empty()) break;
            if (!one.host.empty() && identities_.node_for(parsed_.processes[index].host) != one.host)
                continue;
            const auto& gpus = parsed_.processes[index].process.log.gpus;
            all_known = all_known && !gpus.empty();
            if (std::ranges::count(gpus, event.device) != 0) users.push_back(index);
        }
        if (users.size() == 1) one.process = users.front();
        const bool whole_job_seen =
            identities_.world_size() != 0 && std::ssize(identities_.last_run()) >= identities_.world_size();
        foreign = foreign || (event.kind == FaultKind::gpu_error && !event.device.empty() && users.empty() &&
                              all_known && whole_job_seen);
        event.earlier_run = foreign;
        return one.process >= 0 && !foreign ? identities_.of({.process = one.process})
                                            : Identity{.host = one.host};
    }

    /// PyTorch's store says only how many ranks joined. If just as many have logged, the rest are absent.
    void name_absent_clients(FaultEvent& event) const {
        if (parsed_.spawns_workers || event.total > max_logged_ranks || parsed_.lines_missing) return;
        for (int rank = 1; rank < event.total; ++rank) {
            if (!parsed_.ranks_seen.contains(rank) && !task_of_rank_.contains(rank))
                event.ranks.push_back(rank);
        }
        if (std::ssize(event.ranks) != event.total - event.code) event.ranks.clear();
    }

    /// Gives each event its origin, and says whether it followed a cancellation or was survived.
    void add_events() {
        std::map<int, std::uint64_t> cancels;  // The first one's line, by file.
        std::map<int, std::uint64_t> soft_cancels;
        std::optional<Seconds> cancelled_at;
        for (PendingEvent& pending : parsed_.events) {
            FaultEvent& event = pending.event;
            if (event.time) event.time = dated(*event.time);
            event.earlier_run = runs_.is_earlier(pending.file, event.quote.line);
            if (event.kind != FaultKind::cancelled || event.earlier_run) continue;
            (event.code == cancelled_by_launcher ? soft_cancels : cancels)
                .emplace(pending.file, event.quote.line);
            if (event.code == cancelled_from_outside && event.time && !cancelled_at)
                cancelled_at = event.time;
        }
        log_evidence_.events.reserve(parsed_.events.size());
        for (PendingEvent& pending : parsed_.events) {
            FaultEvent event = std::move(pending.event);
            const auto follows = [&](const std::map<int, std::uint64_t>& first) {
                return first.contains(pending.file) && event.quote.line > first.at(pending.file);
            };
            // torchrun ends its workers first, and only then says what it has met itself.
            const bool is_told_late =
                is_death(event.kind) || event.quote.text.starts_with("torch.distributed.elastic.rendezvous.");
            event.after_cancel = follows(cancels) || (follows(soft_cancels) && !is_told_late);
            // Stamps overrule the order of lines: buffered lines come late, and two files have no order.
            if (event.time && cancelled_at && lacks_year(*event.time) == lacks_year(*cancelled_at) &&
                !follows(soft_cancels)) {
                const Seconds later = *event.time - *cancelled_at;
                if (later < -1 && later > -1500) event.after_cancel = false;
                if (later >= (cancels.contains(pending.file) ? 2 : 0) && later < 120)
                    event.after_cancel = true;
            }
            const Identity one =
                pending.from_kernel ? place_kernel_event(pending, event) : identities_.of(pending.labels);
            event.origin = origin_of(one);
            if (event.kind == FaultKind::odd_hardware) event.origin.host = host_in_name(pending.file);
            if (one.process >= 0 && !pending.from_kernel) {
                const LoggedProcess& logged = parsed_.processes[one.process];
                const bool is_own_line = pending.labels.process >= 0 && logged.file == pending.file;
                event.survived = event.survived || (is_own_line && logged.succeeded_at > event.quote.line);
                if (event.kind == FaultKind::warning && is_own_line && logged.failed_at > event.quote.line)
                    event.code = returned_to_caller;
                const Quote& progress = logged.key_lines.progress;
                if (event.kind == FaultKind::connect_retried && progress.line > event.quote.line &&
                    logged.process.log.stage > InitStage::rendezvous &&
                    !progress.text.ends_with("Abort COMPLETE"))
                    event.survived = true;
            }
            if (event.kind == FaultKind::clients_missing) name_absent_clients(event);
            event.quote.file = parsed_.files[pending.file];
            log_evidence_.events.push_back(std::move(event));
        }
        parsed_.events.clear();
    }

    Rhythm of_last_run(Rhythm rhythm) const {
        const auto file = std::ranges::find(parsed_.files, rhythm.quote.file) - parsed_.files.begin();
        if (runs_.is_earlier(static_cast<int>(file), rhythm.quote.line)) return {};
        if (rhythm.time) rhythm.time = dated(*rhythm.time);
        return rhythm;
    }

    void add_progress_reports() {
        log_evidence_.progress_reports.reserve(parsed_.progress_reports.size() +
                                               identities_.last_run().size());
        for (PendingProgress& pending : parsed_.progress_reports) {
            CollectiveProgress& progress = pending.progress;
            if (runs_.is_earlier(pending.file, progress.quote.line)) continue;
            Identity one = identities_.of(pending.labels);
            if (!one.rank && progress.whole_job && progress.rank >= 0)
                one = identities_.of({.rank = progress.rank});
            if (progress.whole_job && progress.size == 0) progress.size = log_evidence_.world_size;
            progress.origin = origin_of(one);
            progress.quote.file = parsed_.files[pending.file];
            log_evidence_.progress_reports.push_back(std::move(progress));
        }
        parsed_.progress_reports.clear();
        for (const int index : identities_.last_run()) {
            const LoggedProcess& logged = parsed_.processes[index];
            for (const LoggedCalls& calls : logged.calls) {
                auto progress = parsed_.calls.progress_of(calls);
                if (!progress || log_evidence_.progress_reports.size() >= max_logged_ranks / 2) continue;
                progress->origin = origin_of(identities_.of({.process = index}));
                progress->quote.file = parsed_.files[logged.file];
                log_evidence_.progress_reports.push_back(std::move(*progress));
            }
        }
    }

    /// The number in a file's name is its rank if no log says otherwise of any such file.
    bool stack_files_are_numbered_by_rank() const {
        std::map<int, int> pid_of_number;
        for (const PendingStacks& stacks : parsed_.stacks) {
            const auto rank = identities_.of({.pid = stacks.pid}).rank;
            if (!stacks.number || stacks.number == stacks.pid || (rank && rank != stacks.number))
                return false;
            if (pid_of_number.emplace(*stacks.number, stacks.pid).first->second != stacks.pid) return false;
        }
        const auto ranks = std::max<std::ptrdiff_t>(identities_.world_size(), std::ssize(pid_of_number));
        return !pid_of_number.empty() && pid_of_number.rbegin()->first < ranks;
    }

    Identity owner_of(const PendingStacks& stacks) {
        if (!numbered_) numbered_ = stack_files_are_numbered_by_rank();
        return identities_.of({.rank = *numbered_ ? stacks.number : std::nullopt, .pid = stacks.pid});
    }

    void add_stacks() {
        std::map<int, int> task_of_pid;
        for (PendingStacks& pending : parsed_.stacks) {
            if (pending.threads.empty()) continue;
            std::optional<int> task = origin_of(owner_of(pending)).process;
            if (!task) task = task_of_pid.contains(pending.pid) ? task_of_pid[pending.pid] : add_task({});
            task_of_pid[pending.pid] = *task;
            Process& process = evidence_.tasks[*task].processes.front();
            process.pid = pending.pid;
            log_evidence_.key_lines[*task].stacks = {.file = parsed_.files[pending.file],
                                                     .line = pending.line};
            if (!process.stacks) process.stacks = Stacks{.taken_at = evidence_.now + 1};
            for (ThreadStack& thread : pending.threads) {
                join_thread(process.stacks->threads, std::move(thread));
            }
        }
    }

    /// Python's frames go outside the native ones. A second dump of the same kind is left out.
    static void join_thread(std::vector<ThreadStack>& threads, ThreadStack thread) {
        const auto same = std::ranges::find_if(threads, [&](const ThreadStack& other) {
            return (other.main && thread.main) || other.tid == thread.tid;
        });
        if (same == threads.end()) return threads.push_back(std::move(thread));
        const bool python = std::ranges::any_of(thread.frames, &Frame::python);
        if (python == std::ranges::any_of(same->frames, &Frame::python)) return;
        std::vector<Frame>& frames = same->frames.edit();
        frames.insert(python ? frames.begin() : frames.end(), thread.frames.begin(), thread.frames.end());
        same->busy = same->busy || thread.busy;
    }

    void rebase(Moment& moment) const {
        moment.seconds = moment.seconds > 1 ? moment.seconds - span_.first.value_or(0) : moment.seconds;
    }

    void take_process(LoggedProcess& logged, Task& task) {
        Process& process = task.processes.front();
        logged.process.declared_rank = process.declared_rank;
        logged.process.local_rank = logged.local_rank;
        logged.process.stacks = std::move(process.stacks);
        process = std::move(logged.process);
        if (logged.version_assumed && parsed_.banners.size() > 1) process.log.version.clear();
        KeyLines& marks = log_evidence_.key_lines[task.id];
        logged.key_lines.stacks = std::move(marks.stacks);
        marks = std::move(logged.key_lines);
        if (marks.version.line == 0 && parsed_.banners.size() == 1)
            std::tie(process.log.version, marks.version) = *parsed_.banners.begin();
        rebase(process.advanced_at);
        for (StageTime& stage : process.log.stages) {
            rebase(stage.at);
        }
        for (Communicator& comm : process.communicators) {
            rebase(comm.entered_at);
            rebase(comm.changed_at);
        }
        task.hostname = logged.host;
        task.interfaces = std::move(logged.interfaces);
    }

    void fill_tasks() {
        std::map<std::string, const std::map<std::string, std::string>*> hardware;
        for (const auto& [file, facts] : parsed_.topologies) {
            hardware[host_in_name(file)] = &facts;
        }
        if (evidence_.tasks.empty() && (!hardware.empty() || !parsed_.settings.empty())) add_task({});
        for (const auto& [index, id] : task_of_process_) {
            take_process(parsed_.processes[index], evidence_.tasks[id]);
        }
        for (Task& task : evidence_.tasks) {
            const auto own = hardware.find(hardware.contains(task.node) ? task.node : "");
            if (own != hardware.end()) task.hardware = *own->second;
            if (evidence_.tasks.size() * parsed_.settings.size() < max_copied_settings)
                task.processes.front().environment.edit().insert(parsed_.settings.begin(),
                                                                 parsed_.settings.end());
        }
        for (const FaultEvent& event : log_evidence_.events) {
            if (event.origin.process && !event.earlier_run && event.kind != FaultKind::finished)
                add_to_process(event, evidence_.tasks[*event.origin.process].processes.front());
        }
    }

    void add_to_process(const FaultEvent& event, Process& process) const {
        auto& tail = process.log.tail;
        const auto holds_it = [&](const std::string& line) {
            return has(line, event.quote.text.substr(0, 80));
        };
        if (!event.from_nccl && evidence_.tasks.size() <= 4096 && std::ranges::none_of(tail, holds_it))
            tail.push_back(event.quote.text);
        if (!is_death(event.kind) || event.after_cancel || event.reason || process.exit) return;
        const auto code = static_cast<int>(event.code);
        process.exit = {.at = evidence_.now,
                        .status = event.kind == FaultKind::exited ? std::optional(code) : std::nullopt,
                        .signal = event.kind == FaultKind::exited ? std::nullopt
                                                                  : std::optional(code != 0 ? code : SIGKILL),
                        .out_of_memory = event.kind == FaultKind::out_of_memory};
    }

    ParseState& parsed_;
    Runs runs_;
    Identities identities_;
    Evidence evidence_;
    LogEvidence log_evidence_;
    Span span_;
    std::unordered_map<int, int> task_of_process_;
    std::unordered_map<int, int> task_of_rank_;
    std::optional<bool> numbered_;
    mutable std::set<std::string> hosts_;
};

}  // namespace

Evidence assemble(ParseState& parsed) {
    parsed.close();
    add_recorded_counts(parsed.progress_reports);
    return Assembly(parsed).run();
}

}  // namespace nccl_diag::logs
