#include "agent/local_evidence.h"

#include <fmt/core.h>

#include <algorithm>
#include <system_error>

#include "debug_log/debug_log.h"
#include "store/saved.h"
#include "store/step_folder.h"
#include "util/files.h"

namespace nccl_diag {
namespace {

constexpr Seconds stall_to_save = 10;
constexpr int max_doublings = 5;

StepFolder step_folder_of(const AgentOptions& options) {
    return {options.dir, options.step, options.key};
}

/// Such a process, if it is stalled, either waits in NCCL or may be the one that is waited for.
bool has_open_communicator(const Process& process) {
    return !process.exit && std::ranges::any_of(process.communicators, [](const Communicator& one) {
        return one.state == CommunicatorState::initialising || one.state == CommunicatorState::ready ||
               one.state == CommunicatorState::closing;
    });
}

}  // namespace

void save_in_step_folder(const AgentOptions& options, const std::string& name, std::string_view content) {
    replace_file(step_folder_of(options).claim() + "/" + name, content);
}

bool LocalSaver::begins_stall(const ProcessTree& tree, Moment resumed_at, bool has_collector, Moment now) {
    poll_writer();
    const auto any_stalled = [&](Seconds duration, Moment since) {
        return std::ranges::any_of(tree.processes(), [&](const WatchedProcess& watched) {
            return now - std::max(watched.process.advanced_at, since) >= duration &&
                   has_open_communicator(watched.process);
        });
    };
    if (state_ == State::stall_saved && !any_stalled(stall_to_save, {})) state_ = State::no_stall;
    // An earlier stall may have been only a checkpoint, so the next must last twice as long to be saved.
    const Seconds duration = stall_to_save * (1 << std::min(stalls_saved_, max_doublings));
    if (state_ != State::no_stall || has_collector || !any_stalled(duration, resumed_at)) return false;
    state_ = State::awaiting_stacks;
    return true;
}

void LocalSaver::save_stall(const Evidence& evidence) {
    start_writer(evidence, 10);
    state_ = State::stall_saved;
    stall_is_on_disk_ = false;
    ++stalls_saved_;
}

void LocalSaver::save_last(const Evidence& evidence, bool cancelled) {
    poll_writer();
    // A cancelled task would look healthy now, while the saved stall shows why it was cancelled.
    if (state_ == State::stall_saved && stall_is_on_disk_ && cancelled) return;
    writer_.reset();
    start_writer(evidence, 1);
    const std::string problem = writer_->wait().value_or(options_.dir + " did not answer");
    if (!problem.empty())
        std::fprintf(stderr, "nccl-diag: task %d's evidence was not saved: %s\n", options_.task,
                     problem.c_str());
}

/// The child's result is the reason why it could not write, or empty.
void LocalSaver::start_writer(const Evidence& evidence, Seconds timeout) {
    debug_log("saving the task's evidence under {}, for lack of a collector", options_.dir);
    const auto is_free = [&](const std::string& folder) {
        return claim_file(fmt::format("{}/.task-{}", folder, options_.task), agent_id_);
    };
    writer_ = std::make_unique<Child>(timeout, [&]() -> std::string {
        try {
            replace_file(
                fmt::format("{}/task-{}.json", step_folder_of(options_).claim(is_free), options_.task),
                to_saved(evidence));
            return {};
        } catch (const std::system_error& error) {
            return error.what();
        }
    });
}

void LocalSaver::poll_writer() {
    if (writer_ && writer_->finished()) stall_is_on_disk_ = std::exchange(writer_, nullptr)->result() == "";
}

}  // namespace nccl_diag
