#include "report/overview.h"

namespace nccl_diag {

std::vector<std::string> sources_of(const Evidence& evidence) {
    bool wrappers = false;
    bool profiler = false;
    bool logs = evidence.log_evidence && !evidence.log_evidence->files.empty();
    bool stacks = false;
    for (const Task& task : evidence.tasks) {
        for (const Process& process : task.processes) {
            logs = logs || process.log.stage != InitStage::none || !process.log.version.empty();
            for (const Communicator& comm : process.communicators) {
                wrappers = wrappers || comm.wrapped;
                profiler = profiler || comm.profiled;
            }
            if (!process.stacks) continue;
            for (const ThreadStack& thread : process.stacks->threads) {
                stacks = stacks || !thread.frames.empty();
            }
        }
    }
    std::vector<std::string> sources;
    if (wrappers) sources.emplace_back("wrappers");
    if (profiler) sources.emplace_back("profiler");
    if (logs) sources.emplace_back("logs");
    if (stacks) sources.emplace_back("stacks");
    return sources;
}

}  // namespace nccl_diag
