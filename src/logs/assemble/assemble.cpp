#include "logs/assemble/assemble.h"

#include <algorithm>
#include <cctype>
#include <climits>
#include <csignal>
#include <unordered_set>

#include "logs/assemble/identities.h"
#include "logs/formats/reading.h"
#include "logs/formats/stamps.h"

namespace nccl_diag::logs {
namespace {

using Identity = Identities::Identity;

/// Clocks differ a little, and a fault may precede the last line that a job wrote by a long timeout.
constexpr Seconds kernel_lead = 6 * 3600;
constexpr Seconds kernel_lag = 3600;
constexpr std::size_t max_copied_settings = 200'000;

bool is_death(Sign sign) {
    return sign == Sign::exited || sign == Sign::killed || sign == Sign::out_of_memory;
}

class Assembly {
  public:
    explicit Assembly(ParseState& parsed) : parsed_(parsed), runs_(parsed), who_(parsed, runs_) {
        log_evidence_ = {.files = parsed.files,
                         .world_size = who_.world_size(),
                         .earlier_runs = runs_.earlier(),
                         .lines_missing = parsed.lines_missing};
    }

    Evidence run() {
        settle_times();
        number_tasks();
        add_clues();
        add_standings();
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

    void settle_times() {
        span_ = parsed_.dated;
        if (parsed_.yearless.first) {
            span_.add(dated(*parsed_.yearless.first));
            span_.add(dated(parsed_.yearless.last));
        }
        evidence_.untimed = !parsed_.init_is_timed;
        evidence_.now = {span_.last - span_.first.value_or(0)};
        if (parsed_.dated.first) evidence_.launch.time = static_cast<std::int64_t>(*span_.first);
    }

    void number_tasks() {
        std::vector<Identity> all;
        std::unordered_set<int> unseen;
        if (runs_.earlier() == 0) unseen.insert(parsed_.ranks_heard.begin(), parsed_.ranks_heard.end());
        for (const auto& [task, node] : parsed_.node_of_task) {
            if (who_.tasks_are_ranks()) unseen.insert(task);
        }
        for (const Note& note : parsed_.notes) {
            const auto rank =
                runs_.is_earlier(note.file, note.clue.quote.line) ? std::nullopt : who_.of(note.labels).rank;
            if (rank && *rank >= 0) unseen.insert(*rank);
        }
        for (const PendingStacks& stacks : parsed_.stacks) {
            const Identity owner = owner_of(stacks);
            if (owner.rank) unseen.insert(*owner.rank);
        }
        for (const int index : who_.present()) {
            all.push_back(who_.of({.logged = index}));
            unseen.erase(all.back().rank.value_or(-1));
        }
        for (const int rank : unseen) {
            all.push_back(who_.of({.rank = rank}));
        }
        std::ranges::stable_sort(all, {}, [](const Identity& one) { return one.rank.value_or(INT_MAX); });
        evidence_.tasks.reserve(all.size());
        log_evidence_.key_lines.reserve(all.size());
        for (const Identity& one : all) {
            const int id = add_task(one);
            if (one.logged >= 0) task_of_process_[one.logged] = id;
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

    LineOrigin origin_of(const Identity& one) const {
        LineOrigin origin{.rank = one.rank, .host = one.host};
        if (const auto task = task_of_process_.find(one.logged); task != task_of_process_.end()) {
            origin.task = task->second;
        } else if (one.rank && task_of_rank_.contains(*one.rank)) {
            origin.task = task_of_rank_.at(*one.rank);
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
        return who_.node_for(best);
    }

    const std::set<std::string>& hosts() const {
        if (!hosts_.empty()) return hosts_;
        for (const int index : who_.present()) {
            hosts_.insert(parsed_.processes[index].host);
        }
        for (const Task& task : evidence_.tasks) {
            if (!task.node.empty()) hosts_.insert(task.node);
        }
        return hosts_;
    }

    /// A kernel's log also tells of other jobs' processes and GPUs, and of other days.
    Identity place_in_job(const Note& note, Clue& clue) const {
        Identity one = who_.of({.channel = note.labels.channel});
        one = {.host = one.host.empty() ? host_in_name(note.file) : one.host};
        bool foreign = !hosts().empty() && !one.host.empty() && !hosts().contains(one.host);
        if (clue.time && span_.first && lacks_year(*clue.time) == lacks_year(*span_.first))
            foreign =
                foreign || *clue.time < *span_.first - kernel_lead || *clue.time > span_.last + kernel_lag;
        if (clue.sign == Sign::out_of_memory) {
            one.logged = who_.with_pid(note.labels.pid, one.host);
            foreign = foreign || (one.logged < 0 && !parsed_.worker_pids.contains(note.labels.pid));
        }
        std::vector<int> users;
        bool all_known =
            !one.host.empty() && !who_.present().empty() && !clue.quote.text.starts_with("nvidia-nvswitch");
        for (const int index : who_.present()) {
            if (clue.sign != Sign::gpu_fault || clue.device.empty()) break;
            if (!one.host.empty() && who_.node_for(parsed_.processes[index].host) != one.host) continue;
            const auto& gpus = parsed_.processes[index].process.log.gpus;
            all_known = all_known && !gpus.empty();
            if (std::ranges::count(gpus, clue.device) != 0) users.push_back(index);
        }
        if (users.size() == 1) one.logged = users.front();
        const bool whole_job_seen = who_.world_size() != 0 && std::ssize(who_.present()) >= who_.world_size();
        foreign = foreign || (clue.sign == Sign::gpu_fault && !clue.device.empty() && users.empty() &&
                              all_known && whole_job_seen);
        clue.earlier_run = foreign;
        return one.logged >= 0 && !foreign ? who_.of({.logged = one.logged}) : Identity{.host = one.host};
    }

    /// PyTorch's store says how many have joined. Which have not shows only if all the others have spoken.
    void name_absent_clients(Clue& clue) const {
        if (parsed_.spawns_workers || clue.total > max_logged_ranks || parsed_.lines_missing) return;
        for (int rank = 1; rank < clue.total; ++rank) {
            if (!parsed_.ranks_heard.contains(rank) && !task_of_rank_.contains(rank))
                clue.ranks.push_back(rank);
        }
        if (std::ssize(clue.ranks) != clue.total - clue.code) clue.ranks.clear();
    }

    void add_clues() {
        std::map<int, std::uint64_t> cancels;  // The first one's line, by file.
        std::map<int, std::uint64_t> soft_cancels;
        std::optional<Seconds> cancelled_at;
        for (Note& note : parsed_.notes) {
            Clue& clue = note.clue;
            if (clue.time) clue.time = dated(*clue.time);
            clue.earlier_run = runs_.is_earlier(note.file, clue.quote.line);
            if (clue.sign != Sign::cancelled || clue.earlier_run) continue;
            (clue.code == cancelled_by_launcher ? soft_cancels : cancels).emplace(note.file, clue.quote.line);
            if (clue.code == cancelled_from_outside && clue.time && !cancelled_at) cancelled_at = clue.time;
        }
        log_evidence_.clues.reserve(parsed_.notes.size());
        for (Note& note : parsed_.notes) {
            Clue clue = std::move(note.clue);
            const auto follows = [&](const std::map<int, std::uint64_t>& first) {
                return first.contains(note.file) && clue.quote.line > first.at(note.file);
            };
            clue.after_cancel = follows(cancels) || (follows(soft_cancels) && !is_death(clue.sign));
            // Buffered lines come late, and other files have no order with this one.
            if (clue.time && cancelled_at && lacks_year(*clue.time) == lacks_year(*cancelled_at) &&
                !follows(soft_cancels)) {
                const Seconds later = *clue.time - *cancelled_at;
                if (later < -1 && later > -1500) clue.after_cancel = false;
                if (later >= (cancels.contains(note.file) ? 2 : 0) && later < 120) clue.after_cancel = true;
            }
            const Identity one = note.from_kernel ? place_in_job(note, clue) : who_.of(note.labels);
            clue.origin = origin_of(one);
            if (clue.sign == Sign::odd_hardware) clue.origin.host = host_in_name(note.file);
            if (one.logged >= 0 && !note.from_kernel) {
                const LoggedProcess& logged = parsed_.processes[one.logged];
                clue.survived = note.labels.logged >= 0 && logged.file == note.file &&
                                logged.succeeded_at > clue.quote.line;
                const Quote& progress = logged.key_lines.progress;
                if (clue.sign == Sign::connect_retried && progress.line > clue.quote.line &&
                    !progress.text.ends_with("Abort COMPLETE"))
                    clue.survived = true;
            }
            if (clue.sign == Sign::clients_missing) name_absent_clients(clue);
            clue.quote.file = parsed_.files[note.file];
            log_evidence_.clues.push_back(std::move(clue));
        }
        parsed_.notes.clear();
    }

    void add_standings() {
        log_evidence_.progress_reports.reserve(parsed_.progress_reports.size() + who_.present().size());
        for (PendingProgress& noted : parsed_.progress_reports) {
            CollectiveProgress& progress = noted.progress;
            if (runs_.is_earlier(noted.file, progress.quote.line)) continue;
            Identity one = who_.of(noted.labels);
            if (!one.rank && progress.whole_job && progress.rank >= 0) one = who_.of({.rank = progress.rank});
            if (progress.whole_job && progress.size == 0) progress.size = log_evidence_.world_size;
            progress.origin = origin_of(one);
            progress.quote.file = parsed_.files[noted.file];
            log_evidence_.progress_reports.push_back(std::move(progress));
        }
        parsed_.progress_reports.clear();
        for (const int index : who_.present()) {
            const LoggedProcess& logged = parsed_.processes[index];
            for (const LoggedCalls& calls : parsed_.pulses[index].calls) {
                auto progress = parsed_.calls.progress_of(calls);
                if (!progress || log_evidence_.progress_reports.size() >= max_logged_ranks / 2) continue;
                progress->origin = origin_of(who_.of({.logged = index}));
                progress->quote.file = parsed_.files[logged.file];
                log_evidence_.progress_reports.push_back(std::move(*progress));
            }
        }
    }

    /// The number in a file's name is its rank if no log says otherwise of any such file.
    bool stack_files_are_numbered_by_rank() const {
        std::map<int, int> pid_of_number;
        for (const PendingStacks& stacks : parsed_.stacks) {
            const auto rank = who_.of({.pid = stacks.pid}).rank;
            if (!stacks.number || stacks.number == stacks.pid || (rank && rank != stacks.number))
                return false;
            if (pid_of_number.emplace(*stacks.number, stacks.pid).first->second != stacks.pid) return false;
        }
        const auto ranks = std::max<std::ptrdiff_t>(who_.world_size(), std::ssize(pid_of_number));
        return !pid_of_number.empty() && pid_of_number.rbegin()->first < ranks;
    }

    Identity owner_of(const PendingStacks& stacks) {
        if (!numbered_) numbered_ = stack_files_are_numbered_by_rank();
        return who_.of({.rank = *numbered_ ? stacks.number : std::nullopt, .pid = stacks.pid});
    }

    void add_stacks() {
        std::map<int, int> task_of_pid;
        for (PendingStacks& noted : parsed_.stacks) {
            if (noted.threads.empty()) continue;
            std::optional<int> task = origin_of(owner_of(noted)).task;
            if (!task) task = task_of_pid.contains(noted.pid) ? task_of_pid[noted.pid] : add_task({});
            task_of_pid[noted.pid] = *task;
            Process& process = evidence_.tasks[*task].processes.front();
            process.pid = noted.pid;
            log_evidence_.key_lines[*task].stacks = {.file = parsed_.files[noted.file], .line = noted.line};
            if (!process.stacks) process.stacks = Stacks{.taken_at = evidence_.now + 1};
            for (ThreadStack& thread : noted.threads) {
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
                task.processes.front().environment.insert(parsed_.settings.begin(), parsed_.settings.end());
        }
        for (const Clue& clue : log_evidence_.clues) {
            if (clue.origin.task && !clue.earlier_run)
                add_to_process(clue, evidence_.tasks[*clue.origin.task].processes.front());
        }
    }

    void add_to_process(const Clue& clue, Process& process) const {
        auto& tail = process.log.tail;
        const auto holds_it = [&](const std::string& line) {
            return has(line, clue.quote.text.substr(0, 80));
        };
        if (!clue.from_nccl && evidence_.tasks.size() <= 4096 && std::ranges::none_of(tail, holds_it))
            tail.push_back(clue.quote.text);
        if (!is_death(clue.sign) || clue.after_cancel || process.exit) return;
        const auto code = static_cast<int>(clue.code);
        process.exit = {
            .at = evidence_.now,
            .status = clue.sign == Sign::exited ? std::optional(code) : std::nullopt,
            .signal = clue.sign == Sign::exited ? std::nullopt : std::optional(code != 0 ? code : SIGKILL),
            .out_of_memory = clue.sign == Sign::out_of_memory};
    }

    ParseState& parsed_;
    Runs runs_;
    Identities who_;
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
    return Assembly(parsed).run();
}

}  // namespace nccl_diag::logs
