#include "agent/local_evidence.h"

#include <fmt/core.h>

#include <algorithm>
#include <system_error>

#include "store/saved.h"
#include "store/step_folder.h"
#include "util/clock.h"
#include "util/files.h"

namespace nccl_diag {
namespace {

StepFolder step_folder_of(const AgentOptions& options) {
    return {options.dir, options.step, options.key};
}

/// Tells this agent from the same task's agent in another run of a script, which has the same key.
const std::string& agent_id() {
    static const std::string id = fmt::format("{} {:.6f}", getpid(), monotonic_seconds());
    return id;
}

}  // namespace

bool has_open_communicator(const Process& process) {
    return !process.exit && std::ranges::any_of(process.communicators, [](const Communicator& one) {
        return one.state == CommunicatorState::initialising || one.state == CommunicatorState::ready ||
               one.state == CommunicatorState::closing;
    });
}

void save_in_step_folder(const AgentOptions& options, const std::string& name, std::string_view content) {
    replace_file(step_folder_of(options).claim() + "/" + name, content);
}

std::unique_ptr<Child> start_saving(const AgentOptions& options, const Evidence& evidence, Seconds timeout) {
    const std::string& owner = agent_id();
    const auto is_free = [&](const std::string& folder) {
        return claim_file(fmt::format("{}/.task-{}", folder, options.task), owner);
    };
    return std::make_unique<Child>(timeout, [&]() -> std::string {
        try {
            replace_file(fmt::format("{}/task-{}.json", step_folder_of(options).claim(is_free), options.task),
                         to_saved(evidence));
            return {};
        } catch (const std::system_error& error) {
            return error.what();
        }
    });
}

}  // namespace nccl_diag
