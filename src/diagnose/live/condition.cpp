#include "diagnose/live/condition.h"

#include <algorithm>

#include "stacks/places.h"
#include "util/strings.h"

namespace nccl_diag {
namespace {

/// Samples must span this long before they show that a process is idle.
constexpr Seconds min_idleness = 1;
constexpr Seconds sample_lag = 1.5;
/// A thread that polls this often has no time for anything else.
constexpr double spinning_polls_per_second = 1000;

const FrameTraits& present_traits(const Process& process) {
    static const FrameTraits unknown;
    const ThreadStack* thread = present_thread(process);
    return thread != nullptr ? traits_of(*thread) : unknown;
}

bool spins_polling(const Process& process) {
    return process.activity && process.activity->polls_per_second >= spinning_polls_per_second;
}

bool has_recovered_before(const Process& process) {
    const auto& all = process.communicators;
    const auto aborted = std::ranges::find(all, CommunicatorState::aborted, &Communicator::state);
    return aborted != all.end() && std::any_of(aborted, all.end(), [&](const Communicator& later) {
               return is_sound(later) && later.entered_at >= aborted->changed_at + -min_wait;
           });
}

bool is_recent(const JobView& job, const Activity& activity, const std::optional<Moment>& moment) {
    // Samples may be seconds apart, and nothing is known of the time since the last.
    const Moment known_until = std::min(job.now(), activity.until + sample_lag);
    return moment && known_until - *moment < std::max(job.notice(), 2 * sample_lag);
}

/// The host of PyTorch's store asks it a hundred times a second whether all have joined. That is not work.
bool polls_the_store(const Process& process) {
    return present_wait(process) == KnownWait::store_clients;
}

/// Where tracing is forbidden, a rank with work queued on its GPU is taken to spin while it waits for that.
std::optional<Moment> computed_at(const Process& process) {
    const Stacks* stacks = present_stacks(process);
    const bool spins = stacks != nullptr && leading_thread(*stacks) == nullptr &&
                       std::ranges::any_of(process.communicators, has_queued);
    return spins || spins_polling(process) ? std::nullopt : process.activity->computed_at;
}

bool in_debugger(const Process& process) {
    const Stacks* stacks = present_stacks(process);
    return process.state == RunState::debugged ||
           (stacks != nullptr && std::ranges::any_of(stacks->threads, in_python_debugger));
}

/// Doing::unknown if it is doing none.
Doing work_of(const JobView& job, const Process& process) {
    if (in_debugger(process)) return Doing::in_debugger;
    if (!process.activity || polls_the_store(process)) return Doing::unknown;
    const Activity& activity = *process.activity;
    if (is_recent(job, activity, activity.files_at)) return Doing::uses_files;
    if (is_recent(job, activity, activity.children_at)) return Doing::children_work;
    if (is_recent(job, activity, activity.network_at)) return Doing::uses_network;
    if (gpu_is_busy(process) || is_recent(job, activity, activity.synchronised_at)) return Doing::uses_gpu;
    if (is_recent(job, activity, computed_at(process))) return Doing::computes;
    return Doing::unknown;
}

/// After a gap, as when an agent was frozen, the few samples of a rank on a loaded node may miss its work. So
/// if its stack shows it running in its own code, it takes a whole `notice` of samples to call it idle.
bool is_too_soon_to_call_idle(const JobView& job, const Process& process) {
    const ThreadStack* thread = present_thread(process);
    const bool runs = thread != nullptr && thread->busy && thread->moved && !traits_of(*thread).sleeps;
    return process.activity->until - process.activity->since < (runs ? job.notice() : min_idleness);
}

Doing idleness_of(const Process& process) {
    switch (present_wait(process).value_or(KnownWait::none)) {
        case KnownWait::cuda:
            return Doing::waits_for_gpu;
        case KnownWait::nccl:
            return Doing::waits_in_nccl;
        case KnownWait::mpi:
            return Doing::waits_in_mpi;
        case KnownWait::gloo:
        case KnownWait::gloo_p2p:
            return Doing::waits_in_gloo;
        case KnownWait::pmix:
            return Doing::waits_in_pmix;
        case KnownWait::store_clients:
        case KnownWait::store_host:
        case KnownWait::store_key:
        case KnownWait::unique_id:
            return Doing::waits_in_store;
        default:
            return polls(process) ? Doing::polls_gpu : Doing::idle;
    }
}

}  // namespace

bool has_queued(const Communicator& comm) {
    return comm.launches.count > comm.started || std::ranges::any_of(comm.peers, [](const PeerTraffic& peer) {
               return peer.sends.launched > peer.sends.started ||
                      peer.receives.launched > peer.receives.started;
           });
}

bool gpu_is_busy(const Process& process) {
    const Stacks* stacks = present_stacks(process);
    return stacks != nullptr && process.activity && process.activity->gpu_at &&
           stacks->taken_at - *process.activity->gpu_at < 3;
}

Condition condition_of(const JobView& job, ProcRef id) {
    const Process& process = job.process(id);
    if (job.dead(id)) return Condition::dead;
    if (!job.in_sight(id)) {
        return job.unreachable(id) ? Condition::unreachable : Condition::unseen;
    }
    if (process.state == RunState::stopped) return Condition::stopped;
    if (is_work(work_of(job, process))) return Condition::working;
    if (!process.activity || is_too_soon_to_call_idle(job, process)) return Condition::unmeasured;
    return process.state == RunState::in_kernel ? Condition::in_kernel : Condition::idle;
}

bool is_out_of_action(const JobView& job, ProcRef id) {
    const RunState state = job.process(id).state;
    return job.dead(id) || !job.in_sight(id) || state == RunState::stopped || state == RunState::debugged;
}

std::optional<Moment> last_work(const Process& process) {
    if (!process.activity || polls_the_store(process)) return std::nullopt;
    const Activity& activity = *process.activity;
    return std::max({computed_at(process), activity.children_at, activity.files_at, activity.network_at,
                     activity.gpu_at, activity.synchronised_at});
}

Seconds resting_for(const JobView& job, ProcRef id) {
    const Process& process = job.process(id);
    if (!process.activity || is_out_of_action(job, id)) return 0;
    const std::optional<Moment> worked = last_work(process);
    if (process.activity->until - worked.value_or(process.activity->since) < min_idleness) return 0;
    return job.since(worked.value_or(process.advanced_at));
}

bool may_be_spinning(const JobView& job, ProcRef id) {
    const Process& process = job.process(id);
    if (!process.activity || process.state == RunState::debugged) return false;
    const Activity& activity = *process.activity;
    return !is_recent(
        job, activity,
        std::max({activity.files_at, activity.children_at, activity.network_at, activity.synchronised_at}));
}

const Stacks* present_stacks(const Process& process) {
    return process.stacks && process.stacks->taken_at >= process.advanced_at ? &*process.stacks : nullptr;
}

const ThreadStack* present_thread(const Process& process) {
    const Stacks* stacks = present_stacks(process);
    return stacks != nullptr ? leading_thread(*stacks) : nullptr;
}

std::optional<KnownWait> present_wait(const Process& process) {
    const ThreadStack* thread = present_thread(process);
    if (thread == nullptr) return std::nullopt;
    return thread->moved ? KnownWait::none : known_wait(*thread);
}

std::optional<bool> is_blocked(const Process& process) {
    const auto held = [](const Communicator& comm) {
        return comm.in_call || comm.state == CommunicatorState::initialising;
    };
    const std::optional<KnownWait> wait = present_wait(process);
    if (wait == KnownWait::nccl || wait == KnownWait::cuda || spins_polling(process)) return true;
    // A non-blocking init or call goes on in NCCL's own threads, and leaves the program free.
    if (wait) return false;
    return std::ranges::any_of(process.communicators, held) ? std::optional(true) : std::nullopt;
}

bool polls(const Process& process) {
    const std::optional<KnownWait> wait = present_wait(process);
    if (wait == KnownWait::nccl || wait == KnownWait::cuda) return present_traits(process).polls;
    return process.activity && process.activity->polls_per_second > 0;
}

bool waits_for_gpu(const JobView& job, ProcRef id) {
    const Process& process = job.process(id);
    return is_blocked(process) == true || (polls(process) && condition_of(job, id) != Condition::working);
}

bool sleeps(const Process& process) {
    return present_wait(process) == KnownWait::none && present_traits(process).sleeps && !polls(process);
}

bool can_get_out(const Process& process) {
    // With this setting, PyTorch's watchdog aborts the communicator and leaves the program running.
    const auto handling = process.environment.find("TORCH_NCCL_ASYNC_ERROR_HANDLING");
    const bool is_aborted_for_it = (handling != process.environment.end() && handling->second == "2") ||
                                   (process.activity && process.activity->has_watchdog);
    return is_blocked(process) == false || polls(process) || is_aborted_for_it ||
           has_recovered_before(process) || present_traits(process).recovery_library ||
           process.environment.contains("TORCHFT_LIGHTHOUSE");
}

KnownWait library_wait(const JobView& job, ProcRef id) {
    const Process& process = job.process(id);
    const KnownWait wait = present_wait(process).value_or(KnownWait::none);
    const bool still_there =
        is_library_wait(wait) && resting_for(job, id) > 0 && last_work(process) <= process.stacks->taken_at;
    return still_there ? wait : KnownWait::none;
}

bool serves_requests(const Process& process) {
    const ThreadStack* leader = present_thread(process);
    if (leader == nullptr) return false;
    const auto listens = [&](const ThreadStack& thread) {
        // PyTorch's store and MPI listen too, on threads that run nothing of the program's.
        const Frame* function = thread_function(thread.frames.all());
        const bool is_programs = traits_of(*leader).python
                                     ? traits_of(thread).python
                                     : function != nullptr && !has(function->module, ".so");
        return accepts_requests(thread) && known_wait(thread) == KnownWait::none &&
               (is_programs || &thread == leader);
    };
    const CodeKind code = traits_of(*leader).code;
    if (code != CodeKind::queue && code != CodeKind::join)
        return code > CodeKind::subprocess && listens(*leader);
    // A trainer may listen too, to serve its metrics. If one of its threads has died, that is whom it waits
    // for.
    if (process.exception && process.exception->ended_thread) return false;
    return std::ranges::any_of(process.stacks->threads, listens) ||
           std::ranges::any_of(process.stacks->children, accepts_requests);
}

bool may_wait_for_input(const Process& process) {
    const ThreadStack* leader = present_thread(process);
    if (leader == nullptr || known_wait(*leader) != KnownWait::none ||
        traits_of(*leader).code <= CodeKind::subprocess)
        return false;
    return serves_requests(process) || leader->blocked.kind == BlockedCall::Kind::descriptors ||
           leader->blocked.kind == BlockedCall::Kind::standard_input;
}

std::string own_kernel(const Process& process) {
    if (!process.kernels || process.kernels->asked_at < process.advanced_at) return "";
    const std::vector<std::string>& names = process.kernels->names;
    const bool runs_nccl =
        std::ranges::any_of(names, [](const std::string& name) { return name.starts_with("nccl"); });
    return runs_nccl || names.empty() ? "" : names.front();
}

bool holds_own_gpu(const Process& process) {
    const Stacks* stacks = present_stacks(process);
    if (!own_kernel(process).empty()) return true;
    if (stacks == nullptr || present_wait(process) != KnownWait::cuda) return false;
    const auto calls_back = [](const ThreadStack& thread) { return traits_of(thread).host_function; };
    const bool found_idle = process.activity && process.activity->gpu_idle_at > stacks->taken_at + -3;
    return found_idle || std::ranges::any_of(stacks->threads, calls_back);
}

std::string present_place(const Process& process) {
    const ThreadStack* thread = present_thread(process);
    return thread != nullptr ? place_of(*thread) : "";
}

Doing doing_of(const JobView& job, ProcRef id) {
    const Process& process = job.process(id);
    switch (condition_of(job, id)) {
        case Condition::dead:
            return Doing::ended;
        case Condition::unreachable:
            return Doing::unreachable;
        case Condition::stopped:
            return Doing::stopped;
        case Condition::in_kernel:
            return Doing::in_d_state;
        case Condition::working:
            return work_of(job, process);
        case Condition::unmeasured:
            return Doing::running;
        case Condition::unseen:
            return job.at(id).task->processes.empty() ? Doing::never_reported : Doing::unwatched;
        case Condition::idle:
            break;
    }
    return idleness_of(process);
}

}  // namespace nccl_diag
