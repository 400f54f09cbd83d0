#include "agent/self_resume_timer.h"

#include "host/processes.h"

namespace nccl_diag {
namespace {

/// Longer than Slurm waits between the two signals that suspend a step.
constexpr long max_stop = 5;

bool is_stopped(int pid) {
    return ProcessTable().thread_stat(pid, pid).value_or(ProcessStat{}).state == 'T';
}

}  // namespace

void SelfResumeTimer::keep_awake(const Process& task, Moment now) {
    const bool fired = timer_.fire_in(max_stop);
    while (fired && !task_stopped_alone_ && is_stopped(task.pid)) {
        usleep(250'000);
        timer_.fire_in(max_stop);
    }
    task_stopped_alone_ = !fired && task.state == RunState::stopped && now - task.state_since > max_stop;
}

}  // namespace nccl_diag
