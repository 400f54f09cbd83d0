#include "host/stack_readers.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "host/blocked_calls.h"
#include "host/processes.h"
#include "host/thread_wait.h"
#include "host/unwinder.h"
#include "util/clock.h"
#include "util/files.h"
#include "util/strings.h"
#include "util/transform.h"

namespace nccl_diag {
namespace {

constexpr Seconds busy_sampling_time = 0.3;
constexpr Seconds sample_period = 0.03;
constexpr Seconds awake_timeout = 0.4;
constexpr std::size_t min_samples = 3;
constexpr std::size_t max_threads = 1024;
constexpr const char* names_missing =
    "some frames or their names are missing: the program's files could not be read in time";
constexpr const char* lines_missing =
    "some source lines are missing: debugging information could not be read in time";

struct Usage {
    ProcessStat stat;
    std::uint64_t sleeps = 0;
};

struct SampledThread {
    int tid = 0;
    Usage first;
    Usage awake_since;  ///< When it was last known to have slept.
    double due = 0;     ///< When the next sample is due.
    double slept_at = 0;
    bool busy = false;
    bool gone = false;
    bool issues = false;
    BlockedCall blocked;
    std::vector<StackSample> samples;
};

class NativeCapture {
  public:
    NativeCapture(int pid, double deadline, const TakeDraft& take_draft)
        : pid_(pid), deadline_(deadline), take_draft_(take_draft), copier_(pid) {}

    /// Each stage reads more of the process's files than the one before, and any such read may never return.
    Stacks run(const std::set<int>& issuers) {
        list_threads(issuers);
        draft("native frames are missing: the program's files could not be read in time");
        read_blocked_calls();
        unwinder_.emplace(pid_, Unwinder::DebugFiles::ignored);
        sample_threads();
        draft(names_missing);
        name_functions();
        draft(lines_missing);
        add_source_lines();
        return stacks();
    }

    std::vector<StackCount> sample_repeatedly(int tid, const TakeSamples& take_draft) {
        const auto first = usage_of(tid);
        if (!first) return {};
        SampledThread& target = targets_.emplace_back(SampledThread{.tid = tid, .first = *first});
        note_sleep(target, *first);
        unwinder_.emplace(pid_, Unwinder::DebugFiles::ignored);
        // The pauses vary, so that the samples do not fall at the same point of every step.
        for (unsigned turn = 0; !target.gone && !copier_.forbidden() && monotonic_seconds() < deadline_;
             usleep(5000 + ++turn * 6181 % 10000)) {
            target.busy = true;
            try_sample(target);
            if (!target.samples.empty()) target.samples.back().snapshot = {};
        }
        const auto samples = [&] {
            return transformed(target.samples, [](const StackSample& sample) {
                return StackCount{frames_of(sample), 1};
            });
        };
        name_functions();
        take_draft(samples());
        add_source_lines();
        return samples();
    }

  private:
    static Frames frames_of(const StackSample& sample) {
        std::vector<Frame> frames;
        for (const Call& call : sample.calls) {
            std::ranges::copy(call.frames, std::back_inserter(frames));
        }
        return frames.empty() ? Frames() : Frames(std::move(frames));
    }

    void list_threads(const std::set<int>& issuers) {
        std::vector<int> tids = table_.threads(pid_);
        const bool contained = !issuers.empty() && table_.inner_pid(pid_) != pid_;
        std::ranges::stable_partition(tids, [&](int tid) { return tid == pid_; });
        const auto issues = [&](int tid) {
            return issuers.contains(contained ? table_.inner_tid(pid_, tid) : tid);
        };
        const auto others =
            std::ranges::stable_partition(tids, [&](int tid) { return tid == pid_ || issues(tid); });
        program_threads_ = tids.size() - others.size();
        for (const int tid : tids) {
            const auto usage = usage_of(tid);
            if (!usage || targets_.size() == max_threads) continue;
            targets_.push_back({.tid = tid,
                                .first = *usage,
                                .awake_since = *usage,
                                .slept_at = monotonic_seconds(),
                                .issues = issues(tid)});
        }
    }

    void read_blocked_calls() {
        // The kernel logs each refusal, so one is enough.
        if (!wait_by_call(table_, pid_, pid_)) return;
        BlockedCallReader reader(pid_);
        for (SampledThread& target : targets_) {
            target.blocked = reader.read(target.tid);
        }
    }

    void draft(const char* missing) const {
        Stacks so_far = stacks();
        so_far.problem = copier_.forbidden() ? why_tracing_is_forbidden() : missing;
        take_draft_(so_far);
    }

    /// Visits every thread, with a draft once the program's own threads are done.
    template <typename Visit>
    void visit_program_first(const char* missing, Visit visit) {
        for (std::size_t index = 0; index < targets_.size(); ++index) {
            if (index == program_threads_) draft(missing);
            visit(targets_[index]);
        }
    }

    void name_functions() {
        visit_program_first(names_missing, [&](SampledThread& target) {
            for (StackSample& sample : target.samples) {
                for (Call& call : sample.calls) {
                    call.frames = {unwinder_->symbols().frame_at(call.address)};
                }
            }
        });
    }

    /// The program comes before its libraries, since the user's own lines matter most.
    void add_source_lines() {
        using CallsByAddress = std::map<std::uint64_t, std::vector<Call*>>;
        std::map<std::pair<bool, std::string>, CallsByAddress> modules;
        for (SampledThread& target : targets_) {
            for (StackSample& sample : target.samples) {
                for (Call& call : sample.calls) {
                    const std::string& module = call.frames.front().module;
                    modules[{has(module, ".so"), module}][call.address].push_back(&call);
                }
            }
        }
        Unwinder detailed(pid_, Unwinder::DebugFiles::sought);
        bool unsent = false;
        for (const auto& [module, addresses] : modules) {
            if (std::exchange(unsent, false)) draft(lines_missing);
            for (const auto& [address, calls] : addresses) {
                const auto frames =
                    detailed.symbols().source_frames_at(address, calls.front()->frames.front());
                if (frames.empty()) continue;
                unsent = true;
                for (Call* call : calls) {
                    call->frames = frames;
                }
            }
        }
    }

    std::optional<Usage> usage_of(int tid) const {
        const auto stat = table_.thread_stat(pid_, tid);
        if (!stat || stat->state == 'Z') return std::nullopt;
        const std::string status = file_text(table_.thread_path(pid_, tid, "status"));
        return Usage{*stat, leading_number(labelled_text(status, "voluntary_ctxt_switches:")).value_or(0)};
    }

    /// Samples every thread once, and busy ones repeatedly, so that movement can be judged. A thread that
    /// could not be sampled safely is retried for a while.
    void sample_threads() {
        visit_program_first(names_missing, [&](SampledThread& target) { try_sample(target); });
        const double start = monotonic_seconds();
        for (bool more = true; more && !copier_.forbidden() && monotonic_seconds() < deadline_;
             usleep(1000)) {
            const Seconds elapsed = monotonic_seconds() - start;
            more = elapsed < sample_period * 2;
            for (SampledThread& target : targets_) {
                if (target.gone) continue;
                if (monotonic_seconds() >= target.due) try_sample(target);
                const bool too_few = target.samples.size() < (target.busy ? min_samples : 1);
                more |=
                    (target.busy && elapsed < busy_sampling_time) || (too_few && elapsed < awake_timeout * 4);
            }
        }
    }

    void try_sample(SampledThread& target) {
        const auto usage = usage_of(target.tid);
        target.gone = !usage;
        if (!usage) return;
        target.busy |= usage->stat.cpu > target.first.stat.cpu;
        if (usage->sleeps != target.awake_since.sleeps) note_sleep(target, *usage);
        const bool unchanged = !target.samples.empty() && usage->sleeps == target.first.sleeps &&
                               usage->stat.state != 'R' && !target.busy;
        if (!unchanged) {
            auto sample = sample_asleep(target, *usage);
            if (!sample && usage->stat.state == 'R' && runs_without_blocking(target, *usage)) {
                target.busy = true;
                sample = sample_stopped(target);
            }
            if (!sample) return;
            target.samples.push_back(std::move(*sample));
        }
        target.due = monotonic_seconds() + sample_period;
    }

    static void note_sleep(SampledThread& target, const Usage& usage) {
        target.awake_since = usage;
        target.slept_at = monotonic_seconds();
    }

    /// A thread in the middle of a long blocking write also shows as running, and a stop would cut the write
    /// short. Such a thread keeps falling asleep, and is sampled then.
    static bool runs_without_blocking(const SampledThread& target, const Usage& usage) {
        const ProcessStat& before = target.awake_since.stat;
        const Seconds awake = monotonic_seconds() - target.slept_at;
        return (usage.stat.user_cpu > before.user_cpu && awake >= 0.005) ||
               (usage.stat.cpu > before.cpu && awake >= awake_timeout / 4) || awake >= awake_timeout;
    }

    std::optional<StackSample> sample_asleep(SampledThread& target, const Usage& usage) {
        auto snapshot = copier_.copy_sleeping(target.tid);
        if (!snapshot) return std::nullopt;
        note_sleep(target, usage);
        StackSample sample = unwinder_->unwind(std::move(*snapshot));
        if (sample.whole) return sample;
        // Unwinding took a while, so see again what it sleeps in.
        snapshot = copier_.copy_sleeping(target.tid);
        if (snapshot && (snapshot->stoppable || usage.stat.state == 'T')) {
            if (auto stopped = sample_stopped(target)) return stopped;
        }
        return sample;
    }

    std::optional<StackSample> sample_stopped(SampledThread& target) {
        auto snapshot = copier_.copy_stopped(target.tid, std::min(deadline_, monotonic_seconds() + 1.5));
        // The kernel counts our stop as a sleep, which must not be taken for one of the thread's own.
        ++target.first.sleeps;
        ++target.awake_since.sleeps;
        if (!snapshot) return std::nullopt;
        return unwinder_->unwind(std::move(*snapshot));
    }

    ThreadStack stack_of(const SampledThread& target) const {
        ThreadStack thread{.tid = target.tid,
                           .name = target.first.stat.name,
                           .main = target.tid == pid_,
                           .busy = target.busy,
                           .issues = target.issues,
                           .blocked = target.busy ? BlockedCall{} : target.blocked};
        if (target.samples.empty()) return thread;
        const Movement movement = judge_movement(target.samples);
        thread.moved = target.busy && movement.moved;
        thread.frames = frames_of(*movement.typical);
        return thread;
    }

    Stacks stacks() const {
        Stacks stacks;
        int missed = 0;
        for (const SampledThread& target : targets_) {
            if (target.gone) continue;
            stacks.threads.push_back(stack_of(target));
            missed += target.samples.empty() ? 1 : 0;
        }
        if (stacks.threads.empty()) {
            stacks.problem = "the process ended before its stacks could be taken";
        } else if (missed > 0 && copier_.forbidden()) {
            stacks.problem = why_tracing_is_forbidden();
        } else if (missed > 0) {
            stacks.problem =
                fmt::format("{} of {} threads could not be looked at in time without disturbing them", missed,
                            stacks.threads.size());
        }
        return stacks;
    }

    int pid_;
    double deadline_;
    const TakeDraft& take_draft_;
    ProcessTable table_;
    ThreadCopier copier_;
    std::optional<Unwinder> unwinder_;
    std::vector<SampledThread>
        targets_;  ///< The main thread, those that issue collectives, and then the others.
    std::size_t program_threads_ = 0;
};

}  // namespace

std::string why_tracing_is_forbidden(const std::string& root) {
    const auto scope = leading_number(file_text(root + "/proc/sys/kernel/yama/ptrace_scope"));
    if (scope.value_or(0) == 0) {
        return "stacks need ptrace, which was refused: the program must run as you and be dumpable, and a "
               "container must allow ptrace";
    }
    return fmt::format(
        "stacks need kernel.yama.ptrace_scope to be 0, or 1 with the probe loaded, and it is {}: ask an "
        "administrator to set it to 0 in /etc/sysctl.d",
        scope.value_or(0));
}

std::vector<StackCount> native_samples(int pid, int tid, Seconds duration, const TakeSamples& take_draft) {
    if (ProcessTable().tracer(pid) != 0) return {};
    const TakeDraft no_drafts = [](const Stacks&) {};
    return NativeCapture(pid, monotonic_seconds() + duration, no_drafts).sample_repeatedly(tid, take_draft);
}

Stacks native_stacks(int pid, const std::set<int>& issuers, Seconds sampling_timeout,
                     const TakeDraft& take_draft) {
    if (const int tracer = ProcessTable().tracer(pid))
        return {.problem = fmt::format("a debugger (pid {}) is attached: take the stacks there", tracer)};
    return NativeCapture(pid, monotonic_seconds() + sampling_timeout, take_draft).run(issuers);
}

}  // namespace nccl_diag
