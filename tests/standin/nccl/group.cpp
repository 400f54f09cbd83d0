#include "nccl/group.h"

#include <algorithm>

#include "nccl/profiler.h"

namespace standin {
namespace {

struct Job {
    std::shared_ptr<ncclComm> comm;
    std::function<void()> work;
    ncclResult_t result = ncclSuccess;
    std::atomic<bool> done = false;

    void run() {
        const int device = std::exchange(current_device(), comm->device);
        result = result_of(work);
        current_device() = device;
        done = true;
    }
};

struct Group {
    std::list<Job> jobs;
    std::vector<Plan> plans;
    std::vector<std::shared_ptr<ncclComm>> comms;
    ncclResult_t error = ncclSuccess;
};

thread_local int depth = 0;
thread_local Group open_group;

void join_group(ncclComm& comm) {
    if (std::ranges::count(open_group.comms, comm.self) == 0) open_group.comms.push_back(comm.self);
}

// Whatever the order of the calls, large collectives go first, and sends and receives last.
void sort_tasks(std::vector<Task>& tasks) {
    std::ranges::stable_sort(tasks, std::greater(),
                             [](const Task& task) { return task.is_p2p() ? 0 : task.bytes(); });
}

void submit_kernel(Stream& stream, const Plan& plan) {
    stream.submit([plan](Stream& target) {
        ncclComm& comm = *plan.comm;
        Plan launch = plan;
        // Once a communicator has graphs, NCCL hands all its work over from a CUDA callback, to keep the
        // order.
        const bool later = comm.has_graphs;
        if (!later) profiler::handed_to_gpu(launch);
        target.wait_for(comm.last_kernel);
        target.push([launch, later]() mutable {
            if (later && !launch.comm->aborted) profiler::handed_to_gpu(launch);
            run_kernel(launch);
        });
        comm.last_kernel = target.tail();
    });
}

// The kernel runs on the first task's stream, and holds up the others too.
void launch(Plan& plan) {
    const int device = std::exchange(current_device(), plan.comm->device);
    sort_tasks(plan.tasks);
    Stream& stream = Stream::of(plan.tasks.front().stream);
    plan.captured = stream.capture() != nullptr;
    plan.comm->has_graphs |= plan.captured;
    for (const Task& task : plan.tasks) {
        if (!plan.captured) stream.wait_for(Stream::of(task.stream).tail());
    }
    profiler::kernel_launched(plan);
    submit_kernel(stream, plan);
    for (const Task& task : plan.tasks) {
        if (!plan.captured) Stream::of(task.stream).wait_for(stream.tail());
    }
    current_device() = device;
}

}  // namespace
}  // namespace standin

using namespace standin;

static void* ncclAsyncJobMain(void* job) {
    static_cast<Job*>(job)->run();
    return nullptr;
}

[[gnu::noinline]] static ncclResult_t asyncJobLaunch(std::list<Job>& jobs) {
    for (Job& job : jobs) {
        if (jobs.size() == 1) {
            job.run();
        } else {
            start_thread(ncclAsyncJobMain, &job);
        }
    }
    ncclResult_t result = ncclSuccess;
    for (const Job& job : jobs) {
        for (const Spinner spinner; !job.done;) {
            spinner.pause();
        }
        if (result == ncclSuccess) result = job.result;
    }
    return result;
}

[[gnu::noinline]] static ncclResult_t groupLaunch(Group& group) {
    for (const Plan& plan : group.plans) {
        group.jobs.emplace_back(plan.comm, [&plan] { connect_plan(plan); });
    }
    const ncclResult_t result = asyncJobLaunch(group.jobs);
    for (Plan& plan : group.plans) {
        if (result == ncclSuccess) launch(plan);
    }
    for (const auto& comm : group.comms) {
        comm->state = result;
    }
    return result;
}

static void* ncclGroupLaunchNonBlocking(void* argument) {
    const std::unique_ptr<Group> group(static_cast<Group*>(argument));
    groupLaunch(*group);
    return nullptr;
}

[[gnu::noinline]] static ncclResult_t ncclGroupEndInternal() {
    if (depth == 0) {
        warn("group.cc:640", "ncclGroupEnd: not in a group call.");
        return ncclInvalidUsage;
    }
    if (--depth > 0) return ncclSuccess;
    profiler::group_ending();
    Group group = std::exchange(open_group, {});
    ncclResult_t result = group.error;
    if (result == ncclSuccess) {
        bool blocking = true;
        for (const auto& comm : group.comms) {
            comm->state = ncclInProgress;
            blocking &= comm->blocking;
        }
        if (!blocking) start_thread(ncclGroupLaunchNonBlocking, new Group(std::move(group)));
        result = blocking ? groupLaunch(group) : ncclInProgress;
    }
    profiler::group_ended();
    return result;
}

ncclResult_t standin::in_group(const std::function<void()>& queue) {
    ++depth;
    const ncclResult_t queued = result_of(queue);
    if (queued != ncclSuccess) open_group.error = queued;
    const ncclResult_t ended = ncclGroupEndInternal();
    return queued != ncclSuccess ? queued : ended;
}

void standin::add_task(ncclComm& comm, Task task) {
    join_group(comm);
    if (comm.size > 1 || task.is_p2p()) profiler::enqueued(comm, task, depth);
    auto plan = std::ranges::find(open_group.plans, comm.self, &Plan::comm);
    if (plan == open_group.plans.end()) plan = open_group.plans.insert(plan, {comm.self});
    plan->tasks.push_back(task);
}

void standin::add_job(ncclComm& comm, std::function<void()> job) {
    join_group(comm);
    open_group.jobs.emplace_back(comm.self, std::move(job));
}

NCCL_CALL(ncclGroupStart, void) {
    ++depth;
    return ncclSuccess;
}

NCCL_CALL(ncclGroupEnd, void) {
    return ncclGroupEndInternal();
}
