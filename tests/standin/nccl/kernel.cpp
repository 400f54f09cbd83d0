#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "nccl/faults.h"
#include "nccl/profiler.h"
#include "nccl/transfer.h"

namespace standin {
namespace {

void copy_to_self(const std::vector<const Task*>& sends, const std::vector<const Task*>& receives) {
    for (size_t i = 0; i < std::min(sends.size(), receives.size()); ++i) {
        memmove(receives[i]->out, sends[i]->in, std::min(sends[i]->bytes(), receives[i]->bytes()));
    }
}

void run_sends_and_receives(Plan& plan) {
    ncclComm& comm = *plan.comm;
    std::vector<const Task*> own_sends, own_receives;
    std::vector<Task*> remote;
    std::vector<Transfer> transfers;
    for (Task& task : plan.tasks) {
        if (!task.is_p2p()) continue;
        const bool sending = task.function == Function::send;
        if (task.root == comm.rank) {
            (sending ? own_sends : own_receives).push_back(&task);
            continue;
        }
        profiler::start_kernel(comm, task);
        remote.push_back(&task);
        transfers.push_back(sending ? Transfer::send(comm.p2p.to[task.root], task.in, task.bytes())
                                    : Transfer::receive(comm.p2p.from[task.root], task.out, task.bytes(),
                                                        Transfer::Excess::refuse));
    }
    copy_to_self(own_sends, own_receives);
    if (remote.empty()) return;
    inject_operation_fault(comm);
    Transfer::run(comm, transfers, [&](size_t index) { profiler::stop_kernel(*remote[index]); });
}

}  // namespace

void run_kernel(Plan& plan) {
    ncclComm& comm = *plan.comm;
    if (comm.aborted) return;
    const ncclResult_t result = result_of([&] {
        for (Task& task : plan.tasks) {
            if (task.is_p2p()) continue;
            profiler::start_kernel(comm, task);
            inject_operation_fault(comm);
            run_collective(comm, task);
            profiler::stop_kernel(task);
        }
        run_sends_and_receives(plan);
    });
    if (result == ncclSuccess || comm.aborted) return;
    comm.network_error = result;
    info(subsystem::all, "proxy.cc:965 -> %d [Progress Thread]", result);
    hang_until_aborted(comm);
}

}  // namespace standin
