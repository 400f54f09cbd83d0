#include "agent/own_evidence.h"

#include <fmt/core.h>

#include <algorithm>
#include <system_error>

#include "evidence/saved.h"
#include "evidence/step_folder.h"
#include "posix/files.h"

namespace nccl_diag {

bool has_open_communicator(const Process& process) {
    return !process.exit && std::ranges::any_of(process.communicators, [](const Communicator& one) {
        return one.state == CommunicatorState::initialising || one.state == CommunicatorState::ready ||
               one.state == CommunicatorState::closing;
    });
}

void save_in_step_folder(const AgentOptions& options, const std::string& name, std::string_view content) {
    replace_file(make_step_folder(options.dir, options.step) + "/" + name, content);
}

std::unique_ptr<Child> start_saving(const AgentOptions& options, const Evidence& evidence, Seconds allowed) {
    return std::make_unique<Child>(allowed, [&]() -> std::string {
        try {
            save_in_step_folder(options, fmt::format("task-{}.json", options.task), to_saved(evidence));
            return {};
        } catch (const std::system_error& error) {
            return error.what();
        }
    });
}

}  // namespace nccl_diag
